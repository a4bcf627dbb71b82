//! Pinned slots for small blocking reads, such as a sampled token or a loop's predicate.
//!
//! The reader waits for its copy, so it needs no block with a history from the download pool. A slot
//! belongs to one stream, whose order keeps each copy after the last, even one that nobody saw end.

use std::sync::Arc;

use se_base::sync::atomic::{AtomicBool, Ordering};
use se_base::sync::{Mutex, OnceLock};
use se_platform::{DeviceAddress, PinnedMemory, StreamExecutor};

/// The size and the alignment of a slot.
const SLOT_BYTES: usize = 256;
const SLOTS: usize = u64::BITS as usize;

/// Whether a slot can hold `len` elements, and so align them too.
#[inline]
pub(crate) fn fits<T>(len: usize) -> bool {
    (1..=SLOT_BYTES / size_of::<T>()).contains(&len)
}

/// A device's slots, which are pinned when the first is taken.
#[derive(Default)]
pub(crate) struct Slots {
    memory: OnceLock<PinnedMemory>,
    /// A bit for each slot.
    taken: Mutex<u64>,
}

/// A stream's slot. The stream keeps it until its work has stopped.
pub(crate) struct Slot {
    start: DeviceAddress,
    is_in_use: AtomicBool,
    index: usize,
    owner: Arc<Slots>,
}

/// One reader's sole use of a slot.
pub(crate) struct Turn<'a>(&'a Slot);

impl Slots {
    /// `None` if other streams have them all, or if the driver refuses to pin them.
    #[cold]
    pub(crate) fn take(self: &Arc<Self>, executor: &StreamExecutor) -> Option<Slot> {
        let memory = self.memory.get().or_else(|| {
            // Pinning may block, so it is done before the cell is locked.
            let memory = executor.allocate_pinned(SLOTS * SLOT_BYTES).ok()?;
            Some(self.memory.get_or_init(|| memory))
        })?;
        let mut taken = self.taken.lock();
        let index = Some(taken.trailing_ones() as usize).filter(|&index| index < SLOTS)?;
        *taken |= 1 << index;
        let start = memory.address().offset(index * SLOT_BYTES);
        Some(Slot { start, is_in_use: AtomicBool::new(false), index, owner: self.clone() })
    }
}

impl Slot {
    /// `None` while another thread has its turn. The caller holds the stream's lock, which saves a
    /// locked instruction here.
    #[inline]
    pub(crate) fn turn(&self) -> Option<Turn<'_>> {
        (!self.is_in_use.load(Ordering::Acquire)).then(|| {
            self.is_in_use.store(true, Ordering::Relaxed);
            Turn(self)
        })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        *self.owner.taken.lock() &= !(1 << self.index);
    }
}

impl Turn<'_> {
    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.0.start.as_ptr()
    }
}

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.is_in_use.store(false, Ordering::Release);
    }
}
