//! Settings of an allocator.

/// How an allocator gets more memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Growth {
    /// One range of addresses, backed page by page, so that all free memory can serve any request.
    ///
    /// It becomes [`Self::Regions`] if the source has no pages or cannot reserve the addresses, and
    /// [`Self::Arena`] if the limit is under 32 pages and not a whole number of them.
    #[default]
    Paged,
    /// Separate regions, taken as needed. Free memory in two of them never joins.
    Regions,
    /// One region as large as the limit, taken at the first request.
    Arena,
}

/// Settings for [`BfcAllocator::new`](super::BfcAllocator::new).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct AllocatorOptions {
    pub(super) limit: Option<usize>,
    pub(super) growth: Growth,
}

impl AllocatorOptions {
    /// Paged growth, up to the source's own default limit.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most bytes that the allocator holds from its source, cached ones included.
    pub fn limit(mut self, bytes: usize) -> Self {
        self.limit = Some(bytes);
        self
    }

    /// How the allocator gets more memory.
    pub fn growth(mut self, growth: Growth) -> Self {
        self.growth = growth;
        self
    }
}
