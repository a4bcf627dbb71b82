//! An allocator's figures.

/// An allocator's figures at one moment.
///
/// Byte figures count whole blocks, which are multiples of 256. `reserved_bytes` is the sum of the
/// live, pending and cached bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct AllocatorStats {
    /// Successful allocations ever, not counting empty ones.
    pub allocations: u64,
    /// Allocations that have not been freed.
    pub live_allocations: usize,
    /// Bytes in use.
    pub live_bytes: usize,
    /// The most bytes ever in use. While several threads allocate at once, it may count up to 4 MiB for
    /// each stream that had just been freed.
    pub peak_live_bytes: usize,
    /// The largest block ever handed out.
    pub largest_allocation: usize,
    /// Free bytes that are kept for a stream until its queued work is known to have finished.
    pub pending_bytes: usize,
    /// Free bytes that anyone may have at once.
    pub cached_bytes: usize,
    /// The largest free block, pending or cached.
    pub largest_free_bytes: usize,
    /// Bytes held from the source.
    pub reserved_bytes: usize,
    /// The most bytes ever held from the source.
    pub peak_reserved_bytes: usize,
    /// The most bytes that may be held from the source.
    pub limit: usize,
    /// Pages and regions ever taken from the source.
    pub maps: u64,
    /// Pages and regions ever given back.
    pub unmaps: u64,
}

impl super::BfcAllocator {
    /// The bytes that are live and those reserved, without the cost of [`Self::stats`].
    pub(crate) fn usage(&self) -> [u64; 2] {
        let heap = self.shared.heap.lock();
        [heap.live_bytes(), heap.reserved_bytes()]
    }
}

impl AllocatorStats {
    /// The share of free bytes that lie outside the largest free block, from 0 to 1.
    pub fn fragmentation(&self) -> f64 {
        match self.pending_bytes.saturating_add(self.cached_bytes) {
            0 => 0.0,
            free => free.saturating_sub(self.largest_free_bytes) as f64 / free as f64,
        }
    }
}
