//! Where in the scratch area each allocation of one capture lies.
//!
//! The area is some blocks, and a run of pages that can grow at both ends. An allocation takes the
//! smallest hole that fits. Where none does, it goes to the end at which the run grows least. So
//! temporaries that each outgrow the last take turns at the two ends, and leave no holes behind.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// A part of the area within which holes join.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Segment {
    Block(usize),
    Pages,
}

#[derive(Clone, Debug)]
pub(super) struct Piece {
    pub(super) segment: Segment,
    pub(super) addresses: Range<u64>,
}

#[derive(Default)]
pub(super) struct Layout {
    /// The end of each hole, by its start.
    holes: BTreeMap<(Segment, u64), u64>,
    by_size: BTreeSet<(u64, Segment, u64)>,
    /// From the first to the last live allocation in the pages. Holes there lie within it.
    live: Range<u64>,
    /// All of the pages' addresses that have been used.
    reach: Range<u64>,
}

/// The smallest range that holds both.
pub(super) fn hull(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    match (one.is_empty(), other.is_empty()) {
        (true, _) => other.clone(),
        (_, true) => one.clone(),
        _ => one.start.min(other.start)..one.end.max(other.end),
    }
}

impl Layout {
    pub(super) fn reach(&self) -> &Range<u64> {
        &self.reach
    }

    pub(super) fn take_hole(&mut self, bytes: u64) -> Option<Piece> {
        let &(size, segment, start) = self.by_size.range((bytes, Segment::Block(0), 0)..).next()?;
        self.remove_hole(segment, start);
        if size > bytes {
            self.insert_hole(segment, start + bytes..start + size);
        }
        Some(Piece { segment, addresses: start..start + bytes })
    }

    /// The best place in the pages for what no hole holds. `shared` is what all graphs use of them,
    /// and `bounds` their addresses.
    pub(super) fn place_at_an_end(
        &self,
        bytes: u64,
        shared: &Range<u64>,
        bounds: &Range<u64>,
    ) -> Option<Range<u64>> {
        let start_of = |span: &Range<u64>| (!span.is_empty()).then_some(span.start);
        let starts = match self.live.is_empty() {
            true => [
                start_of(&self.reach).or(Some(bounds.start.midpoint(bounds.end))),
                start_of(shared),
            ],
            false => [Some(self.live.end), self.live.start.checked_sub(bytes)],
        };
        let places = starts.into_iter().flatten().map(|start| start..start.saturating_add(bytes));
        let size_with =
            |span: &Range<u64>, place: &Range<u64>| hull(span, place).end - hull(span, place).start;
        places
            .filter(|place| bounds.start <= place.start && place.end <= bounds.end)
            .map(|place| ((size_with(shared, &place), size_with(&self.reach, &place)), place))
            .min_by_key(|&(sizes, _)| sizes)
            .map(|(_, place)| place)
    }

    /// Takes what [`Self::place_at_an_end`] gave.
    pub(super) fn take_end(&mut self, addresses: Range<u64>) -> Piece {
        (self.live, self.reach) = (hull(&self.live, &addresses), hull(&self.reach, &addresses));
        Piece { segment: Segment::Pages, addresses }
    }

    /// Frees what was taken, or adds a block.
    pub(super) fn free(&mut self, Piece { segment, addresses: mut hole }: Piece) {
        if let Some(end) = self.remove_hole(segment, hole.end) {
            hole.end = end;
        }
        let below = self.holes.range((segment, 0)..(segment, hole.start)).next_back();
        if let Some((&(_, start), _)) = below.filter(|&(_, &end)| end == hole.start) {
            self.remove_hole(segment, start);
            hole.start = start;
        }
        match segment {
            Segment::Pages if hole.start == self.live.start => self.live.start = hole.end,
            Segment::Pages if hole.end == self.live.end => self.live.end = hole.start,
            _ => self.insert_hole(segment, hole),
        }
    }

    fn insert_hole(&mut self, segment: Segment, hole: Range<u64>) {
        self.holes.insert((segment, hole.start), hole.end);
        self.by_size.insert((hole.end - hole.start, segment, hole.start));
    }

    fn remove_hole(&mut self, segment: Segment, start: u64) -> Option<u64> {
        let end = self.holes.remove(&(segment, start))?;
        self.by_size.remove(&(end - start, segment, start));
        Some(end)
    }
}
