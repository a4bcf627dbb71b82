//! The whole runtime, on every platform.

mod dynamic;
mod ending;
mod examples;
mod executions;
mod faults;
mod feeding;
mod futures;
mod infeed;
mod limits;
mod observing;
mod outfeed;
mod program;
mod replicas;
mod scale;
mod shortage;
mod staging;
mod support;
#[cfg(feature = "cuda")]
mod sweep;
mod transfers;
mod waiting;
