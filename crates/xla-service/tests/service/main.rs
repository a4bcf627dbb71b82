//! What needs no device. The tests that run executions are in `xla-gpu`, beside its queues.

mod rank;
mod stored;
