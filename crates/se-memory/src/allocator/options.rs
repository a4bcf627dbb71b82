//! Settings of an allocator.

use std::time::Duration;

/// How an allocator gets more memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Growth {
    /// One range of addresses, backed page by page, so that all free memory can serve any request.
    ///
    /// It becomes [`Self::Regions`] if the source has no pages or refuses them after all, and
    /// [`Self::Arena`] if the limit is under 32 pages and not a whole number of them.
    #[default]
    Paged,
    /// Separate regions, taken as needed. Free memory in two of them never joins.
    Regions,
    /// One region as large as the limit, taken at the first request and kept.
    Arena,
}

/// Settings for [`BfcAllocator::new`](super::BfcAllocator::new).
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct AllocatorOptions {
    pub(super) limit: Option<usize>,
    pub(super) growth: Growth,
    pub(super) release_after: Option<Duration>,
    pub(super) release_before_growing: bool,
}

impl Default for AllocatorOptions {
    fn default() -> Self {
        Self {
            limit: None,
            growth: Growth::Paged,
            release_after: Some(Duration::from_secs(1)),
            release_before_growing: true,
        }
    }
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

    /// How long cached memory must go unused before a thread gives it back to the source.
    ///
    /// The default is a second, and `None` is never. A cache of up to 16 MiB is left alone, as is
    /// what [`warm_up`](super::BfcAllocator::warm_up) asked for. The time doubles, to at most 64 times
    /// this, whenever what went back is soon needed again.
    pub fn release_after(mut self, unused: Option<Duration>) -> Self {
        self.release_after = unused;
        self
    }

    /// Whether a pool of 64 MiB or more gives back idle memory that does not fit a request, before it
    /// grows well past its peak of live bytes. It does by default.
    ///
    /// That saves memory and costs driver calls. The more of it a loop needs, the further the pool may
    /// grow instead, so the calls come to an end. Regions are traded only while their source
    /// [frees them at once](super::SubAllocator::frees_regions_at_once), which pinned memory never is.
    pub fn release_before_growing(mut self, is_wanted: bool) -> Self {
        self.release_before_growing = is_wanted;
        self
    }
}
