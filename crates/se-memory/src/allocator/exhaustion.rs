//! Why a request could not be met.

use std::fmt;

use se_platform::Error;

use super::{AllocationInfo, AllocatorStats};

/// An allocator's account of a request that it could not meet.
///
/// Get it from a `ResourceExhausted` error with [`Error::detail`].
#[derive(Clone, Debug)]
pub struct Exhaustion {
    pub(super) requested: usize,
    /// The limit or the source's capacity, whichever is less.
    pub(super) most_possible: usize,
    pub(super) stats: AllocatorStats,
    pub(super) largest: Vec<AllocationInfo>,
    pub(super) refusal: Option<Error>,
}

impl Exhaustion {
    pub(super) const ALLOCATIONS_NAMED: usize = 5;

    /// The bytes that were asked for.
    pub fn requested_bytes(&self) -> usize {
        self.requested
    }

    /// Whether the request is larger than the limit or the device, so that no free could help.
    ///
    /// Otherwise memory is full now, and the same request may succeed later.
    pub fn never_fits(&self) -> bool {
        self.requested > self.most_possible
    }

    /// The allocator's figures when it gave up.
    pub fn stats(&self) -> &AllocatorStats {
        &self.stats
    }

    /// The largest few live allocations, largest first.
    pub fn largest_allocations(&self) -> &[AllocationInfo] {
        &self.largest
    }

    /// The source's error, if it ran out below the limit, as when others share the device.
    pub fn refusal(&self) -> Option<&Error> {
        self.refusal.as_ref()
    }
}

impl fmt::Display for Exhaustion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (requested, stats) = (self.requested, &self.stats);
        if self.never_fits() {
            write!(f, "out of memory: {requested} bytes can never fit in {}", self.most_possible)?;
        } else {
            write!(f, "out of memory: {requested} bytes do not fit now")?;
        }
        write!(
            f,
            " (live {}, pending {}, cached {}, largest free {}, limit {})",
            stats.live_bytes,
            stats.pending_bytes,
            stats.cached_bytes,
            stats.largest_free_bytes,
            stats.limit
        )?;
        for (rank, info) in self.largest.iter().enumerate() {
            let lead = if rank == 0 { "; largest live:" } else { "," };
            match info.label {
                Some(label) => write!(f, "{lead} {} {label:?}", info.size)?,
                None => write!(f, "{lead} {} #{}", info.size, info.id)?,
            }
        }
        self.refusal.iter().try_for_each(|refusal| write!(f, "; the source refused: {refusal}"))
    }
}

impl std::error::Error for Exhaustion {}
