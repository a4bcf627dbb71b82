//! What the tests of `xla-service` and of the crates above it share.

#![allow(missing_docs, missing_debug_implementations, clippy::missing_errors_doc)]

mod checks;
mod executables;
mod site;
mod values;

pub use self::checks::*;
pub use self::executables::*;
pub use self::site::*;
pub use self::values::*;
