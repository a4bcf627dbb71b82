//! A lease's unified address space: what lies at each device and pinned address.

mod intervals;
mod protection;
mod region;
mod rows;
mod segv;
mod storage;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

pub use intervals::Intervals;
pub use protection::{Guard, Lift, Trespass, overlap};
pub use region::{Class, Freed, Piece, Region, Span};
pub use rows::Rows;
pub use storage::{Storage, page_size};

use crate::code::{Code, Result};
use crate::handle::Handle;
use crate::log::describe;
use crate::{Kind, Leak};

/// Device addresses start above those of the host, which therefore cannot dereference one. Each
/// lease has this many bits of them.
const WINDOW_BITS: u32 = 49;
/// As many as keep addresses positive as signed numbers.
const WINDOWS: u64 = (1 << (63 - WINDOW_BITS)) - 1;
/// The unused addresses after each allocation, in which an overrun lands.
const GUARD: u64 = 1 << 20;
/// How many freed regions are remembered in order to name a use after free as such.
const GRAVES: usize = 256;

pub struct AddressSpace {
    /// By start address, with the recently freed.
    regions: BTreeMap<u64, Arc<Region>>,
    graves: VecDeque<Arc<Region>>,
    /// The lengths of the ranges from `cuMemAddressReserve`, by start address.
    pub reservations: BTreeMap<u64, u64>,
    pub physical: BTreeMap<Handle, Physical>,
    /// Device addresses that were never handed out.
    unused: Range<u64>,
}

/// An allocation from `cuMemCreate`. It lives until it is both released and unmapped.
pub struct Physical {
    pub storage: Arc<Storage>,
    pub device: usize,
    /// Handles that have not been released.
    pub references: usize,
    pub handle_types: u32,
    pub is_rdma_capable: bool,
    /// False if it was created on a full device, and so can never be made accessible.
    pub is_resident: bool,
    pub mappings: usize,
}

/// Why a range cannot be accessed.
pub struct Refusal {
    pub kind: Kind,
    pub range: Range<u64>,
    /// Completes "... reads 8 bytes at 0x100, ".
    pub reason: String,
}

/// The window in which a device address lies.
pub fn window_of(address: u64) -> Option<u64> {
    (address >> WINDOW_BITS).checked_sub(1)
}

/// Leases take the windows in turn, so a late call with an ended lease's address reaches no other.
pub fn window_of_lease(id: u64) -> u64 {
    (id - 1) % WINDOWS
}

impl AddressSpace {
    pub fn new(lease: u64) -> Self {
        let start = (window_of_lease(lease) + 1) << WINDOW_BITS;
        Self {
            regions: BTreeMap::new(),
            graves: VecDeque::new(),
            reservations: BTreeMap::new(),
            physical: BTreeMap::new(),
            unused: start + GUARD..start + (1 << WINDOW_BITS),
        }
    }

    /// Fresh device addresses, aligned to `align` and, to be strict, to nothing larger.
    pub fn addresses(&mut self, len: u64, align: u64) -> Result<u64> {
        let start = || {
            self.unused.start.checked_next_multiple_of(align.checked_mul(2)?)?.checked_add(align)
        };
        let start = start().ok_or(Code::OUT_OF_MEMORY)?;
        let end = start.saturating_add(len).saturating_add(GUARD);
        if end > self.unused.end {
            return Err(Code::OUT_OF_MEMORY);
        }
        self.unused.start = end;
        Ok(start)
    }

    /// Adds a region, in place of any freed ones at its addresses.
    pub fn insert(&mut self, region: Region) -> Arc<Region> {
        let buried: Vec<_> =
            self.overlapping(region.start..region.end()).map(|old| old.start).collect();
        for start in buried {
            self.regions.remove(&start);
        }
        let region = Arc::new(region);
        self.regions.insert(region.start, Arc::clone(&region));
        region
    }

    /// The regions, freed or not, that have an address in `range`, last first.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = &Arc<Region>> {
        let before_end = self.regions.range(..range.end).rev().map(|(_, region)| region);
        before_end.take_while(move |region| region.end() > range.start)
    }

    /// The region, freed or not, at `address`.
    pub fn at(&self, address: u64) -> Option<&Arc<Region>> {
        self.overlapping(address..address.saturating_add(1)).next()
    }

    /// Whether the program has any memory in which it can see the device work.
    pub fn has_host_memory(&self) -> bool {
        self.overlapping(0..1 << WINDOW_BITS).any(|region| region.is_live())
    }

    pub fn live_at(&self, address: u64) -> Option<&Arc<Region>> {
        self.at(address).filter(|region| region.is_live())
    }

    pub fn owned_by(&self, context: Handle) -> impl Iterator<Item = &Arc<Region>> {
        self.regions.values().filter(move |region| region.context == context && region.is_live())
    }

    pub fn leaks_outside_contexts(&self) -> impl Iterator<Item = Leak> {
        let reservations = self.reservations.iter().map(|(&handle, &bytes)| Leak {
            made_by: "cuMemAddressReserve",
            handle,
            bytes,
        });
        let physical = self.physical.iter().filter(|(_, physical)| physical.references > 0).map(
            |(handle, physical)| Leak {
                made_by: "cuMemCreate",
                handle: handle.0,
                bytes: physical.storage.len,
            },
        );
        self.owned_by(Handle::NULL)
            .filter(|region| region.class != Class::Graph && !region.is_variable())
            .map(|region| region.as_leak())
            .chain(reservations)
            .chain(physical)
    }

    /// Finds `len` bytes for an operation that was submitted at `tick`. `denies` says why a region
    /// is closed to it, if it is.
    ///
    /// Memory freed since then is still found: the use is reported when it has happened.
    pub fn resolve(
        &self,
        address: u64,
        len: u64,
        tick: u64,
        denies: impl Fn(&Region) -> Option<&'static str>,
    ) -> std::result::Result<Span, Refusal> {
        let range = address..address.saturating_add(len);
        let refuse = |kind, reason| Err(Refusal { kind, range: range.clone(), reason });
        let (mut span, mut next) = (Span::default(), address);
        while next - address < len {
            let Some(region) = self.at(next) else {
                return refuse(Kind::OutOfBounds, self.describe_miss(next));
            };
            let is_pooled = matches!(region.class, Class::Pooled(_));
            if let Some(freed) = region.freed.get().filter(|freed| freed.tick < tick && !is_pooled)
            {
                return refuse(Kind::UseAfterFree, format!("which {} had freed", freed.by));
            }
            if let Some(reason) = denies(region) {
                return refuse(Kind::OutOfBounds, reason.to_owned());
            }
            let end = region.end().min(range.end);
            span.0.push(Piece { region: Arc::clone(region), range: next..end });
            next = end;
        }
        Ok(span)
    }

    /// The same addresses, on the mappings that have taken the place of those that are gone.
    pub fn remapped(&self, span: &Span) -> Span {
        let mut now = Span::default();
        for Piece { region: old, range } in &span.0 {
            let is_gone = matches!(old.class, Class::Mapped(_)) && !old.is_live();
            let mut next = range.start;
            while next < range.end {
                let region = is_gone.then(|| self.live_at(next)).flatten().unwrap_or(old);
                let end = region.end().min(range.end);
                now.0.push(Piece { region: Arc::clone(region), range: next..end });
                next = end;
            }
        }
        now
    }

    fn describe_miss(&self, address: u64) -> String {
        let near = address.saturating_sub(GUARD / 2)..address.saturating_add(GUARD / 2);
        let distance = |region: &&Arc<Region>| {
            region.start.abs_diff(address).min(region.end().abs_diff(address))
        };
        match self.overlapping(near).min_by_key(distance) {
            Some(region) => {
                let side = if region.start > address { "before the start" } else { "past the end" };
                let whole = describe(&(region.start..region.end()));
                format!("{side} of the {whole} from {}", region.made_by)
            }
            None => "outside every allocation".to_owned(),
        }
    }

    /// Lets go of freed regions, except those that operations from tick `oldest` on may still use.
    pub fn clear_graves(&mut self, oldest: u64) {
        let is_unused =
            |region: &Arc<Region>| region.freed.get().is_some_and(|freed| freed.tick < oldest);
        while self.graves.len() > GRAVES && self.graves.front().is_some_and(is_unused) {
            if let Some(region) = self.graves.pop_front()
                && self.regions.get(&region.start).is_some_and(|there| Arc::ptr_eq(there, &region))
            {
                self.regions.remove(&region.start);
            }
        }
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.regions.len() + self.graves.len()
    }

    /// Keeps a freed region for as long as work from the tick `oldest_pending` on may name it.
    pub fn bury(&mut self, region: &Arc<Region>, freed: Freed, oldest_pending: u64) {
        region.freed.get_or_init(|| freed);
        if region.class == Class::Registered {
            // It is ordinary pageable memory again.
            self.regions.remove(&region.start);
            return;
        }
        // Queued work may go on using variables and graph memory, and mappings share their storage.
        if !region.is_variable() && !matches!(region.class, Class::Graph | Class::Mapped(_)) {
            region.storage.discard();
        }
        self.graves.push_back(Arc::clone(region));
        self.clear_graves(oldest_pending);
    }
}
