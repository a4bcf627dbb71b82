//! What needs no device. The tests that run executions are in `xla-gpu`, beside its queues.

mod errors;
mod rank;
mod stored;
