//! Llama checkpoints with random weights, and the tokens that they must give.
//!
//! It shares no code with the runtime or with `generate`. Files are written by the safetensors library,
//! and the forward pass is the textbook's, in `f64`, one token at a time.

#![forbid(unsafe_code)]

mod checkpoint;
mod forward;

pub use safetensors::Dtype;

pub use self::checkpoint::{Llama, smollm2_135m};
