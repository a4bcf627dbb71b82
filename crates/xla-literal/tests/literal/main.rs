//! Tests of the public API, one module per topic.

#[cfg(all(feature = "safetensors", unix))]
mod checkpoints;
mod dynamic;
mod fuzz;
#[cfg(all(feature = "npy", feature = "proto", feature = "safetensors"))]
mod interop;
mod literals;
#[cfg(all(feature = "npy", feature = "proto", feature = "safetensors"))]
mod memory;
#[cfg(feature = "ndarray")]
mod ndarray;
#[cfg(feature = "npy")]
mod npy;
#[cfg(feature = "npy")]
mod npz;
#[cfg(feature = "proto")]
mod proto;
#[cfg(all(feature = "npy", unix))]
mod publishing;
mod relayout;
#[cfg(feature = "safetensors")]
mod safetensors;
mod shapes;
// Which helpers are used depends on the features.
#[allow(dead_code)]
mod support;
#[cfg(all(feature = "npy", feature = "proto", feature = "safetensors"))]
mod unsupported;
#[cfg(all(feature = "npy", feature = "proto", feature = "safetensors"))]
mod wrong_format;
