//! The service on every platform. Executions that need a queue or a program are tested in `xla-gpu`.

mod chaining;
mod errors;
mod executions;
mod handles;
mod rank;
mod stored;
mod transfers;

mod support {
    pub use test_service::*;

    pub type Site = test_service::Site;
}
