//! How urgent a stream is.

/// How urgent a stream's kernels are. It is a hint that orders nothing, and the host ignores it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// The device's default, which on CUDA is also its lowest.
    #[default]
    Normal,
    /// Halfway between the two.
    High,
    /// The most urgent that the device has.
    Highest,
}
