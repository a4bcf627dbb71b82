//! What the other crates of the runtime share. It knows nothing about devices.
//!
//! Programs get [`Error`], [`Code`] and [`Result`] through those crates. The rest is internal to the
//! runtime, and changes without notice.

#![forbid(unsafe_code)]

mod blocking;
pub mod completion_thread;
mod error;
pub mod sync;
pub mod unwind;
mod watched;

pub use self::blocking::{block_on, block_on_timeout};
pub use self::error::{Code, Error, Result};
pub use self::watched::{Watched, WatchedGuard};
