//! The service on every platform. Executions that need a queue or a program are tested in `xla-gpu`.

mod chaining;
mod collecting;
mod errors;
mod executions;
mod forks;
mod handles;
mod rank;
mod self_waits;
mod sharing;
mod stopping;
mod stored;
mod transfers;
#[cfg(feature = "safetensors")]
mod weights;

mod support {
    pub use test_service::*;

    pub type Site = test_service::Site;
}
