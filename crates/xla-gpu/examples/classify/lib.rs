//! The classifier without its command line, for other programs to depend on.

pub mod dense;
pub mod model;
pub mod pipeline;
