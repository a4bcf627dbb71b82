//! The classifier without its command line, for other programs to depend on.

#![allow(
    missing_docs,
    missing_debug_implementations,
    clippy::missing_errors_doc,
    reason = "an example"
)]

pub mod dense;
pub mod model;
pub mod pipeline;
