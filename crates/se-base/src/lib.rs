//! What the other crates of the runtime share. It knows nothing about devices.
//!
//! Programs get [`Error`], [`Code`] and [`Result`] through those crates. The rest is internal to the
//! runtime, and changes without notice.

#![forbid(unsafe_code)]

mod blocking;
mod error;
mod failure;
pub mod runtime_thread;
pub mod sync;
pub mod unwind;
mod watched;

pub use self::blocking::{block_on, block_on_timeout};
pub use self::error::{Code, Error, Result};
pub use self::failure::Failure;
pub use self::watched::{Watched, WatchedGuard};
