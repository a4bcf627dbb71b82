//! Bounds on shapes. Each file format keeps its own, and the crate page lists them all.

/// The most dimensions an array may have. NumPy has the same limit.
pub(crate) const MAX_RANK: usize = 64;

/// How deeply tuples may nest. A tuple of arrays has depth 1.
pub(crate) const MAX_DEPTH: usize = 64;

/// The most arrays, tokens and inner tuples that one tuple may hold, at all depths together.
pub(crate) const MAX_NODES: usize = 1 << 18;

/// The most bytes in which a file may give one array's type, dimensions and layout.
#[cfg(any(feature = "npy", feature = "proto", feature = "safetensors"))]
pub(crate) const MAX_DESCRIPTION_BYTES: u64 = 1 << 16;
