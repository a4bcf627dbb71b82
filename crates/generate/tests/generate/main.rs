//! The engine and the example, on generated checkpoints, against `llama-reference`.

mod batching;
mod checkpoints;
mod command;
mod costs;
mod hub;
mod support;
