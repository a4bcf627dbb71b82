//! Streams, buffers, temporaries, graphs and allocators, on every platform.

mod allocator;
#[cfg(feature = "blas")]
mod blas;
mod buffers;
mod callbacks;
mod collectives;
mod device_loss;
#[cfg(feature = "cuda")]
mod driver_calls;
#[cfg(feature = "cuda")]
mod driver_failures;
mod exit;
mod failures;
mod foreign;
mod fork;
mod futures;
mod graphs;
mod growing;
mod heap;
mod interop;
mod kernels;
#[cfg(feature = "cuda")]
mod not_blocking;
mod ordering;
#[cfg(feature = "cuda")]
mod overruns;
mod pinned;
mod random;
mod recording;
mod stream_pool;
mod streams;
mod support;
mod temporaries;
mod transfers;
