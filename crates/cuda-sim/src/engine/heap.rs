//! The heap behind `malloc` and `free` in a kernel. Each block is a region of its own.

use std::sync::Arc;

use super::View;
use crate::memory::{Class, Freed, Region, Storage};

/// The default of `CU_LIMIT_MALLOC_HEAP_SIZE`.
pub const HEAP_BYTES: usize = 8 << 20;
const ALIGNMENT: u64 = 16;

impl View {
    /// `None` if the context's heap has no room.
    pub(super) fn malloc(&self, bytes: u64) -> Option<u64> {
        let mut state = self.world.lock();
        let context = state.contexts.get(&self.context)?;
        let used = context.heap_used.checked_add(bytes.checked_next_multiple_of(ALIGNMENT)?)?;
        if bytes == 0 || used > context.heap_bytes {
            return None;
        }
        let storage = Arc::new(Storage::device(bytes).ok()?);
        let start = state.memory.addresses(bytes, ALIGNMENT).ok()?;
        let region = Region::new(start, storage, Class::Heap, "malloc");
        state.memory.insert(Region { context: self.context, device: self.device, ..region });
        state.contexts.get_mut(&self.context)?.heap_used = used;
        Some(start)
    }

    /// Gives a block's room back, unless `address` is not a live block. Its bytes stay until
    /// [`Self::bury_freed`], since the launch may still point to them.
    pub(super) fn free(&self, address: u64) -> Option<Arc<Region>> {
        let mut state = self.world.lock();
        let region = Arc::clone(state.memory.live_at(address)?);
        if (region.class, region.start) != (Class::Heap, address) {
            return None;
        }
        region.given_up.set(()).ok()?;
        state.contexts.get_mut(&region.context)?.heap_used -=
            region.len.next_multiple_of(ALIGNMENT);
        Some(region)
    }

    /// Makes a use of these blocks by any later operation a use after free.
    pub(super) fn bury_freed(&self, regions: Vec<Arc<Region>>) {
        for region in regions {
            let mut state = self.world.lock();
            let freed = Freed { by: "a kernel's free", tick: self.tick, needed_wait: false };
            let oldest_pending = state.oldest_pending_tick();
            state.memory.bury(&region, freed, oldest_pending);
        }
    }
}
