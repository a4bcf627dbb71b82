//! Giving memory back.

use std::sync::Arc;

use super::world::State;
use crate::handle::Handle;
use crate::memory::{Class, Freed, Physical, Region};

impl State {
    /// Notes that the program gave a region up, and returns its bytes to the device or pool.
    pub fn refund(&mut self, region: &Region) {
        region.given_up.get_or_init(|| ());
        match region.class {
            Class::Device | Class::Variable => self.devices[region.device].free_bytes += region.len,
            Class::Pooled(pool) => {
                self.pools.entry(pool).and_modify(|pool| pool.used -= region.len);
                self.trim_pools(|_, _| None);
            }
            Class::Mapped(handle) => {
                self.memory.physical.entry(handle).and_modify(|physical| physical.mappings -= 1);
                self.drop_physical_if_unused(handle);
            }
            // Graph memory is charged only while it is allocated, and the rest lies on the host.
            _ => {}
        }
    }

    pub fn drop_physical_if_unused(&mut self, handle: Handle) {
        let is_unused = |_: &Handle, physical: &mut Physical| {
            physical.references == 0 && physical.mappings == 0
        };
        for (_, physical) in self.memory.physical.extract_if(handle..=handle, is_unused) {
            if physical.is_resident {
                self.devices[physical.device].free_bytes += physical.storage.len;
            }
            physical.storage.discard();
        }
    }

    /// Makes every use of a region from now on a use after free. With `needed_wait`, so are the
    /// uses that are already queued.
    pub fn bury(&mut self, region: &Arc<Region>, by: &'static str, needed_wait: bool) {
        let bytes = region.start..region.end();
        self.end_watches_of(&bytes);
        // An allocator's blocks outlast the mappings beneath them.
        if !matches!(region.class, Class::Mapped(_)) {
            self.blocks.forget(&bytes);
        }
        let freed = Freed { by, tick: self.scheduler.tick, needed_wait };
        self.memory.bury(region, freed, self.oldest_pending_tick());
    }
}
