//! Ranges of addresses that one owner grows and shrinks, outside the heap's chunks.
//!
//! The pages that the owner uses are live. Those that it has let go of are *spare*: they stay mapped
//! like any other cached memory, until the owner grows again or they are given back to the source.

use std::ops::Range;

use rangemap::RangeSet;
use se_platform::DeviceAddress;

use super::window::overlap;
use super::{Heap, Request};
use crate::allocator::{AllocationInfo, BlockSnapshot, BlockState, SegmentSnapshot, TraceEvent};
use crate::order::{Fence, Fences, add_fence};

/// Reserved addresses. Whoever holds this closes it exactly once, with the allocator it came from.
#[derive(Clone, Copy, Debug)]
pub struct Reservation {
    pub(in crate::allocator) start: u64,
    pub(in crate::allocator) end: u64,
    pub(in crate::allocator) page_size: u64,
}

impl Reservation {
    pub(crate) fn addresses(&self) -> Range<u64> {
        self.start..self.end
    }

    /// The whole pages under `span`.
    pub(in crate::allocator) fn pages_under(&self, span: Range<u64>) -> Range<u64> {
        if span.is_empty() {
            return self.start..self.start;
        }
        span.start & !(self.page_size - 1)..span.end.next_multiple_of(self.page_size)
    }
}

pub(super) struct ReservedPages {
    reservation: Reservation,
    mapped: RangeSet<u64>,
    /// All of these are mapped.
    used: Range<u64>,
    /// The work that may still touch spare pages.
    fences: Fences,
    /// Whether pages became spare in the current period.
    pub(super) has_shrunk: bool,
    is_closed: bool,
    /// The used pages count as one allocation, and each change of them as a new one.
    id: u64,
    label: Option<&'static str>,
}

fn size(span: &Range<u64>) -> u64 {
    span.end - span.start
}

impl ReservedPages {
    fn spare(&self) -> impl DoubleEndedIterator<Item = Range<u64>> {
        let outside = [0..self.used.start, self.used.end..u64::MAX];
        self.mapped
            .iter()
            .flat_map(move |run| outside.clone().map(|it| overlap(run, &it)))
            .flatten()
    }

    fn unsettled(&self) -> impl Iterator<Item = &Fence> {
        self.fences.iter().filter(|fence| !fence.is_settled())
    }

    fn is_busy(&self) -> bool {
        self.unsettled().next().is_some()
    }

    fn spare_bytes(&self) -> u64 {
        self.spare().map(|run| size(&run)).sum()
    }

    fn info(&self) -> Option<AllocationInfo> {
        let (address, size) = (DeviceAddress::new(self.used.start), size(&self.used) as usize);
        let Self { id, label, .. } = *self;
        (size > 0).then_some(AllocationInfo { id, address, size, requested_size: size, label })
    }

    fn segment(&self) -> SegmentSnapshot {
        let Reservation { start, end, page_size } = self.reservation;
        let state = if self.is_busy() { BlockState::Pending } else { BlockState::Cached };
        let all = start..end;
        let unmapped = self.mapped.gaps(&all).map(|gap| (gap, BlockState::Unmapped));
        let free = self.spare().map(|run| (run, state)).chain(unmapped);
        let mut blocks: Vec<_> =
            free.map(|(span, state)| BlockSnapshot::new(span, state)).collect();
        blocks.extend(self.info().as_ref().map(BlockSnapshot::live));
        blocks.sort_unstable_by_key(|block| block.address);
        SegmentSnapshot { address: start, size: end - start, page_size: Some(page_size), blocks }
    }
}

impl Heap {
    pub fn add_reservation(&mut self, reservation: Reservation) {
        let pages = ReservedPages {
            reservation,
            mapped: RangeSet::new(),
            used: reservation.start..reservation.start,
            fences: Fences::new(),
            has_shrunk: false,
            is_closed: false,
            id: 0,
            label: None,
        };
        self.reservations.insert(reservation.start, pages);
    }

    fn pages_of(&mut self, reservation: &Reservation) -> &mut ReservedPages {
        self.reservations.get_mut(&reservation.start).expect("an open reservation")
    }

    fn pages_at(&mut self, address: u64) -> Option<&mut ReservedPages> {
        let (_, pages) = self.reservations.range_mut(..=address).next_back()?;
        (address < pages.reservation.end).then_some(pages)
    }

    /// The runs among `pages` that have no memory.
    pub fn unmapped_pages(&self, reservation: &Reservation, pages: &Range<u64>) -> Vec<Range<u64>> {
        match pages.is_empty() {
            true => Vec::new(),
            false => self.reservations[&reservation.start].mapped.gaps(pages).collect(),
        }
    }

    /// Adds pages as spare. Says whether they lie in a reservation.
    pub fn add_spare_pages(&mut self, run: &Range<u64>) -> bool {
        let Some(pages) = self.pages_at(run.start) else { return false };
        pages.mapped.insert(run.clone());
        self.count_reserved(size(run));
        true
    }

    /// Makes just these pages live. They are mapped, and `fences` cover the work on all the others.
    pub fn use_pages(&mut self, reservation: &Reservation, used: Range<u64>, fences: Fences) {
        let pages = self.pages_of(reservation);
        pages.fences.retain(|fence| !fence.is_settled());
        fences.into_iter().for_each(|fence| add_fence(&mut pages.fences, fence));
        let (old, id) = (std::mem::replace(&mut pages.used, used.clone()), pages.id);
        if old == used {
            return;
        }
        pages.has_shrunk |= size(&used) < size(&old);
        self.changed_in_period = true;
        if !old.is_empty() {
            self.counts.live_allocations -= 1;
            self.counts.live_bytes -= size(&old) as usize;
            self.recording.iter_mut().for_each(|events| events.push(TraceEvent::Free { id }));
        }
        if !used.is_empty() {
            self.count_allocation(Request::new(size(&used) as usize, 1, None));
            self.pages_of(reservation).id = self.counts.allocations;
        }
    }

    /// Its addresses go back to the source once its pages have.
    pub fn close_reservation(&mut self, reservation: &Reservation, fences: Fences) {
        self.use_pages(reservation, reservation.pages_under(0..0), fences);
        self.pages_of(reservation).is_closed = true;
    }

    /// Forgets the closed reservations that have no pages left, and gives where each starts.
    pub fn take_closed_reservations(&mut self) -> Vec<u64> {
        let is_over =
            |_: &u64, pages: &mut ReservedPages| pages.is_closed && pages.mapped.is_empty();
        self.reservations.extract_if(.., is_over).map(|(start, _)| start).collect()
    }

    pub fn label_reservation(&mut self, reservation: &Reservation, label: &'static str) {
        self.pages_of(reservation).label = Some(label);
    }

    /// About `most` bytes of the spare pages that no work touches, one by one, from the top down.
    pub(super) fn idle_spare_pages(
        &self,
        most: u64,
        may_go: impl Fn(&ReservedPages, &Range<u64>) -> bool,
    ) -> Vec<Range<u64>> {
        let (mut chosen, mut bytes) = (Vec::new(), 0);
        for pages in self.reservations.values().filter(|pages| !pages.is_busy()) {
            let page_size = pages.reservation.page_size;
            for run in pages.spare().rev() {
                let starts = (0..size(&run) / page_size).map(|index| run.start + index * page_size);
                for page in starts.rev().map(|start| start..start + page_size) {
                    if bytes < most && may_go(pages, &page) {
                        bytes += page_size;
                        chosen.push(page);
                    }
                }
            }
        }
        chosen
    }

    pub(super) fn remove_spare_pages(&mut self, spare: &[Range<u64>]) {
        for page in spare {
            self.pages_at(page.start).expect("a reservation's page").mapped.remove(page.clone());
            self.counts.reserved_bytes -= size(page) as usize;
            self.recent_peak = self.live_bytes();
        }
    }

    /// Each unsettled fence that spare pages wait for, and how many bytes those are.
    pub(super) fn spare_fences(&self) -> impl Iterator<Item = (Fence, u64)> {
        let with_size = self.reservations.values().map(|pages| (pages, pages.spare_bytes()));
        with_size
            .filter(|&(_, bytes)| bytes > 0)
            .flat_map(|(pages, bytes)| pages.unsettled().map(move |fence| (fence.clone(), bytes)))
    }

    pub(super) fn busy_spare_bytes(&self) -> u64 {
        let busy = self.reservations.values().filter(|pages| pages.is_busy());
        busy.map(ReservedPages::spare_bytes).sum()
    }

    pub(super) fn reserved_allocations(&self) -> impl Iterator<Item = AllocationInfo> {
        self.reservations.values().filter_map(ReservedPages::info)
    }

    pub(super) fn reserved_segments(&self) -> impl Iterator<Item = SegmentSnapshot> {
        self.reservations.values().map(ReservedPages::segment)
    }
}
