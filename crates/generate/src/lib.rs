//! Serves a Llama-architecture model on one device or several, with continuous batching.
//!
//! A [`Client`] sends prompts through an infeed. The [`Engine`] runs all requests together, one graph
//! replay for each step, and takes each step's tokens from an outfeed. Read the modules in this order:
//!
//! | Module | Holds |
//! |---|---|
//! | `config` | The checkpoint's settings, and what is refused |
//! | `weights` | Which slice of each tensor a device takes, and loading it |
//! | `kernels` | The declarations of `kernels.cu` |
//! | `model` | One device's buffers, and the forward pass |
//! | `shards` | The graphs of that pass, on every device |
//! | `cache` | Which blocks of the KV cache each request holds |
//! | `client` | Requests and replies |
//! | `engine` | The scheduler |

mod cache;
mod client;
mod config;
mod engine;
mod kernels;
mod model;
mod shards;
mod weights;

pub use self::client::{Client, Reply, Request};
pub use self::config::Config;
pub use self::engine::Engine;
pub use self::model::{Limits, MAX_ROWS};
