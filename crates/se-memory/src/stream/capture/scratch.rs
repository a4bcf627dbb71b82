//! The memory for what captures allocate, which all the graphs of one stream share.
//!
//! Nothing in it outlives a replay, so each graph lays itself out over the whole area and replays take
//! turns. The area grows in place, which leaves the earlier graphs' addresses good.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::{Arc, Weak};

use se_base::sync::{Mutex, MutexGuard};
use se_platform::{Code, Result};

use super::layout::{Layout, Piece, Segment, hull};
use crate::Device;
use crate::allocator::Reservation;
use crate::order::{Fence, Fences};
use crate::storage::SharedMemory;

const LABEL: &str = "graph scratch";

/// The first so many bytes are ordinary blocks, so that a small graph does not take a whole page.
const SMALL_BYTES: u64 = 64 << 10;

pub(crate) struct Scratch {
    device: Device,
    /// The last replay on it. Held while the next one is queued, and taken before `area`.
    last_replay: Mutex<Option<Fence>>,
    area: Mutex<Area>,
}

#[derive(Default)]
struct Area {
    /// Each lives as long as a graph uses it.
    blocks: Vec<Weak<SharedMemory>>,
    pages: Option<Reservation>,
    /// The part of the pages that each graph or capture uses, by its id.
    claims: HashMap<u64, Range<u64>>,
    /// Both ends of each claim, with its id.
    ends: BTreeSet<(u64, u64)>,
    /// The part that has memory: all that is claimed, or nothing after it was given back.
    mapped: Range<u64>,
}

impl Area {
    fn claimed(&self) -> Range<u64> {
        self.ends.first().zip(self.ends.last()).map_or(0..0, |(first, last)| first.0..last.0)
    }

    fn claim(&mut self, id: u64, span: Range<u64>) {
        self.unclaim(id);
        self.ends.extend([(span.start, id), (span.end, id)]);
        self.claims.insert(id, span);
    }

    fn unclaim(&mut self, id: u64) {
        if let Some(span) = self.claims.remove(&id) {
            self.ends.remove(&(span.start, id));
            self.ends.remove(&(span.end, id));
        }
    }

    fn map(&mut self, device: &Device, span: Range<u64>) -> Result<()> {
        if let Some(pages) = self.pages.as_ref().filter(|_| self.mapped != span) {
            device.allocator().grow(pages, span.clone())?;
            self.mapped = span;
        }
        Ok(())
    }
}

impl Scratch {
    pub(crate) fn new(device: &Device) -> Arc<Self> {
        let (last_replay, area) = Default::default();
        Arc::new(Self { device: device.clone(), last_replay, area })
    }

    /// Waits for the last replay, and leaves the pages to the allocator.
    pub(crate) fn give_back(&self) -> Result<()> {
        let last = self.last_replay.lock();
        last.iter().try_for_each(|last| last.timeline.wait(last.number))?;
        let mut area = self.area.lock();
        area.pages.inspect(|pages| self.device.allocator().shrink(pages, 0..0, Fences::new()));
        area.mapped = 0..0;
        Ok(())
    }

    /// Maps the pages again if they were given back, and says whether they were.
    pub(crate) fn take_back(&self) -> Result<bool> {
        let mut area = self.area.lock();
        if !area.mapped.is_empty() {
            return Ok(false);
        }
        let claimed = area.claimed();
        area.map(&self.device, claimed).map(|()| true)
    }
}

/// What one graph uses of the scratch area.
pub(crate) struct Claim {
    scratch: Arc<Scratch>,
    id: u64,
    blocks: BTreeMap<usize, Arc<SharedMemory>>,
    page_bytes: usize,
    /// The graph's last replay, set just before this is dropped.
    last_replay: Option<Fence>,
}

impl Claim {
    pub(crate) fn bytes(&self) -> usize {
        self.page_bytes + self.blocks.values().map(|block| block.bytes).sum::<usize>()
    }

    /// Keeps other replays off the area, and gives the last one, which the caller comes after and
    /// replaces. It is `None` for a graph that allocated nothing.
    pub(crate) fn take_turn(&self) -> Result<Option<MutexGuard<'_, Option<Fence>>>> {
        if self.page_bytes == 0 && self.blocks.is_empty() {
            return Ok(None);
        }
        let turn = self.scratch.last_replay.lock();
        if self.page_bytes > 0 {
            self.scratch.take_back()?;
        }
        Ok(Some(turn))
    }

    /// Gives it up, once the graph's last replay has stopped.
    pub(crate) fn release_after(mut self, last_replay: Option<Fence>) {
        self.last_replay = last_replay;
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let (device, fences) = (&self.scratch.device, Fences::from_iter(self.last_replay.take()));
        if !device.prepare_to_free(&fences) {
            return;
        }
        self.blocks.values().for_each(|block| block.outlive(fences.clone()));
        if self.page_bytes == 0 {
            return;
        }
        let mut area = self.scratch.area.lock();
        area.unclaim(self.id);
        if !area.mapped.is_empty() {
            area.mapped = area.claimed();
        }
        match area.pages {
            Some(pages) if area.claims.is_empty() => {
                area.pages = None;
                device.allocator().close(pages, fences);
            }
            Some(pages) => device.allocator().shrink(&pages, area.mapped.clone(), fences),
            None => {}
        }
    }
}

impl Drop for Scratch {
    /// Only pages that no capture came to claim are left.
    fn drop(&mut self) {
        if let Some(pages) = self.area.get_mut().pages.filter(|_| self.device.prepare_to_free(&[]))
        {
            self.device.allocator().close(pages, Fences::new());
        }
    }
}

/// Allocates for one capture.
pub(super) struct ScratchAllocator {
    layout: Layout,
    /// What [`Segment::Block`] counts. The claim keeps only those that are used.
    blocks: Vec<Arc<SharedMemory>>,
    block_bytes: u64,
    claim: Claim,
}

impl ScratchAllocator {
    pub(super) fn new(scratch: &Arc<Scratch>, id: u64) -> Self {
        let (scratch, blocks) = (scratch.clone(), BTreeMap::new());
        let claim =
            Claim { scratch: scratch.clone(), id, blocks, page_bytes: 0, last_replay: None };
        let mut new = Self { layout: Layout::default(), blocks: Vec::new(), block_bytes: 0, claim };
        let mut area = scratch.area.lock();
        area.blocks.retain(|block| block.strong_count() > 0);
        area.blocks.iter().filter_map(Weak::upgrade).for_each(|block| new.add_block(block));
        new
    }

    /// `bytes` is a multiple of the alignment of blocks.
    pub(super) fn allocate(&mut self, bytes: u64) -> Result<Piece> {
        let piece = match self.layout.take_hole(bytes) {
            Some(piece) => piece,
            None if self.block_bytes.saturating_add(bytes) <= SMALL_BYTES => {
                self.new_block(bytes)?
            }
            None => match self.extend_pages(bytes) {
                Ok(Some(piece)) => piece,
                Err(error) if error.code() != Code::ResourceExhausted => return Err(error),
                // A block may fit where a whole page does not.
                _ => self.new_block(bytes)?,
            },
        };
        if let Segment::Block(index) = piece.segment {
            self.claim.blocks.entry(index).or_insert_with(|| self.blocks[index].clone());
        }
        Ok(piece)
    }

    pub(super) fn free(&mut self, piece: Piece) {
        self.layout.free(piece);
    }

    pub(super) fn finish(self) -> Claim {
        self.claim
    }

    fn add_block(&mut self, block: Arc<SharedMemory>) {
        let addresses = block.address.get()..block.address.offset(block.bytes).get();
        self.layout.free(Piece { segment: Segment::Block(self.blocks.len()), addresses });
        self.block_bytes += block.bytes as u64;
        self.blocks.push(block);
    }

    fn new_block(&mut self, bytes: u64) -> Result<Piece> {
        let scratch = &self.claim.scratch;
        let block = SharedMemory::allocate(&scratch.device, bytes as usize, LABEL)?;
        scratch.area.lock().blocks.push(Arc::downgrade(&block));
        self.add_block(block);
        Ok(self.layout.take_hole(bytes).expect("the block that was just added"))
    }

    /// `None` if the allocator has no pages, or no such run of them.
    fn extend_pages(&mut self, bytes: u64) -> Result<Option<Piece>> {
        let Scratch { device, area, .. } = &*self.claim.scratch;
        let mut area = area.lock();
        if area.pages.is_none() {
            // Room for all of the memory on either side of the middle, where the first graph starts.
            let addresses = device.allocator().ceiling().next_power_of_two().saturating_mul(2);
            area.pages = device.allocator().reserve(addresses as usize)?;
            area.pages.inspect(|pages| device.allocator().label_reservation(pages, LABEL));
        }
        let Some(pages) = area.pages else { return Ok(None) };
        let shared = if area.mapped.is_empty() { area.claimed() } else { area.mapped.clone() };
        let Some(place) = self.layout.place_at_an_end(bytes, &shared, &pages.addresses()) else {
            return Ok(None);
        };
        area.map(device, hull(&shared, &place))?;
        let (piece, reach) = (self.layout.take_end(place), self.layout.reach());
        area.claim(self.claim.id, reach.clone());
        self.claim.page_bytes = (reach.end - reach.start) as usize;
        Ok(Some(piece))
    }
}
