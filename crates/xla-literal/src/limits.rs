//! Bounds on shapes and files. Input past one is refused before memory is taken for it.

/// The most dimensions an array may have. NumPy has the same limit.
pub const MAX_RANK: usize = 64;

/// How deeply tuples may nest. A tuple of arrays has depth 1.
pub const MAX_DEPTH: usize = 64;

/// The most arrays, tokens and inner tuples that one tuple may hold, at all depths together.
pub const MAX_NODES: usize = 1 << 18;
