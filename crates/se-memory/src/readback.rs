//! Pinned slots for small blocking reads, such as a sampled token or a loop's predicate.
//!
//! The reader waits for its copy, so it needs no block with a history from the download pool.

use se_platform::{PinnedMemory, StreamExecutor};

use crate::sync::{Mutex, MutexGuard, OnceLock};
use crate::timeline::Fence;

const SLOT_BYTES: usize = 1024;
const SLOT_ALIGNMENT: usize = 256;
const SLOTS: usize = 16;

/// A device's slots. A reader that finds its own taken goes to the pool instead.
#[derive(Default)]
pub(crate) struct Readback {
    /// The streams keep their device, and so this, until their work has stopped.
    memory: OnceLock<PinnedMemory>,
    /// For each slot, a copy to it whose end the driver refused to confirm.
    unconfirmed: [Mutex<Option<Fence>>; SLOTS],
}

/// Pinned memory that nobody else uses and no copy is under way to.
pub(crate) struct Slot<'a> {
    pub(crate) start: *mut u8,
    unconfirmed: MutexGuard<'a, Option<Fence>>,
}

impl Readback {
    /// A slot for `len` elements, picked by the number of the stream. The first call pins them all.
    #[inline]
    pub(crate) fn claim<T>(
        &self,
        executor: &StreamExecutor,
        stream: u64,
        len: usize,
    ) -> Option<Slot<'_>> {
        if len == 0 || len > SLOT_BYTES / size_of::<T>() || align_of::<T>() > SLOT_ALIGNMENT {
            return None;
        }
        let memory = self.memory.get().or_else(|| self.pin(executor))?;
        let index = stream as usize % SLOTS;
        let mut unconfirmed = self.unconfirmed[index].try_lock()?;
        if unconfirmed.is_some() {
            unconfirmed.take_if(|copy| copy.is_settled())?;
        }
        Some(Slot { start: memory.address().offset(index * SLOT_BYTES).as_ptr(), unconfirmed })
    }

    /// Pinning may block, so it is done before the cell is locked. If it fails, the pool serves.
    #[cold]
    fn pin(&self, executor: &StreamExecutor) -> Option<&PinnedMemory> {
        let memory = executor.allocate_pinned(SLOTS * SLOT_BYTES).ok()?;
        Some(self.memory.get_or_init(|| memory))
    }
}

impl Slot<'_> {
    /// Keeps the slot out of use until `copy` has settled.
    pub(crate) fn leave_to(mut self, copy: Fence) {
        *self.unconfirmed = Some(copy);
    }
}
