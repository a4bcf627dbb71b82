//! Bounds on shapes and files. Input past one is refused before memory is taken for it.

/// The most dimensions an array may have. NumPy has the same limit.
pub(crate) const MAX_RANK: usize = 64;

/// How deeply tuples may nest. A tuple of arrays has depth 1.
pub(crate) const MAX_DEPTH: usize = 64;

/// The most arrays, tokens and inner tuples that one tuple may hold, at all depths together.
pub(crate) const MAX_NODES: usize = 1 << 18;

/// The longest header of a `.npy` file, in bytes.
pub(crate) const MAX_NPY_HEADER_BYTES: usize = 1 << 16;

/// The longest header of a safetensors file, in bytes. The format's own library has the same limit.
pub(crate) const MAX_SAFETENSORS_HEADER_BYTES: usize = 100_000_000;

/// The longest protobuf message, in bytes. XLA has the same limit.
pub(crate) const MAX_PROTO_BYTES: usize = i32::MAX as usize;

/// By default, any `.npz` archive may expand to this many bytes, and a pipe may deliver as many.
pub(crate) const DEFAULT_EXPANDED_BYTES: u64 = 1 << 30;

/// By default, an archive may also expand to this many times its own size.
pub(crate) const DEFAULT_EXPANSION_RATIO: u64 = 32;
