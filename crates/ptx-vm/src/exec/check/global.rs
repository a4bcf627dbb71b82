//! Which bytes of global memory each block has touched, and how.
//!
//! A page has one list of [records](super::records) for as long as it is touched in whole lines, as
//! when a kernel streams through it. After that each of its lines has a list.
//!
//! Blocks order themselves with a fence and then an atomic. The checker does not follow which atomic:
//! what a block did before a fence, or atomically, counts as visible to any block that later uses the result of an
//! atomic or volatile read. So it can miss a race in such a kernel, but does not invent one.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::Touch;
use super::records::{List, Record, Records};
use crate::ir::Program;
use crate::{Footprint, LineExtent};

/// The bytes of a line, and the lines of a page.
const UNITS: u64 = 64;
const PAGE: u64 = UNITS * UNITS;
const RECENT_PAGES: usize = 1024;
/// A page with a longer list is split too.
const MOST_RECORDS_OF_A_PAGE: usize = 24;

struct Page {
    number: u64,
    whole: List,
    /// If present, `whole` no longer counts.
    lines: Option<Box<[List; UNITS as usize]>>,
}

impl Page {
    #[inline]
    fn split(&mut self, records: &mut Records) -> &mut [List; UNITS as usize] {
        self.lines.get_or_insert_with(|| {
            let mut lines = Box::new([List::default(); _]);
            for mut record in records.of(self.whole).collect::<Vec<_>>() {
                let touched = record.units;
                record.units = u64::MAX;
                runs(touched)
                    .flatten()
                    .for_each(|nth| records.push(&mut lines[nth as usize], record));
            }
            runs(self.whole.inputs).flatten().for_each(|nth| lines[nth as usize].inputs = u64::MAX);
            lines
        })
    }
}

/// A block's run from its start or a fence to its next fence.
struct Interval {
    block: u64,
    /// The number of the fence that ended it.
    ended: Option<u64>,
}

/// Where a block stands among the others.
#[derive(Default)]
pub struct Clock {
    interval: Option<u32>,
    /// Once it has polled, it comes after this many of the launch's fences, and after any atomic.
    fences_seen: Option<u64>,
}

/// An earlier access that an instruction of `later_block` races with.
pub struct Conflict {
    pub range: Range<u64>,
    pub later_block: u64,
    pub block: u64,
    pub pc: usize,
    pub touch: Touch,
}

pub struct GlobalShadow {
    pages: Vec<Page>,
    by_number: HashMap<u64, u32>,
    /// A guess at each page's position, by a hash of its number.
    recent: Box<[u32; RECENT_PAGES]>,
    records: Records,
    intervals: Vec<Interval>,
    fences: u64,
}

impl Default for GlobalShadow {
    fn default() -> Self {
        Self {
            pages: Vec::new(),
            by_number: HashMap::new(),
            recent: Box::new([0; _]),
            records: Records::default(),
            intervals: Vec::new(),
            fences: 0,
        }
    }
}

impl GlobalShadow {
    pub fn fence(&mut self, clock: &mut Clock) {
        if let Some(interval) = clock.interval.take() {
            self.fences += 1;
            self.intervals[interval as usize].ended = Some(self.fences);
        }
    }

    pub fn poll(&self, clock: &mut Clock) {
        clock.fences_seen = Some(self.fences);
    }

    #[inline]
    fn page(&mut self, number: u64) -> usize {
        let hash = (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % RECENT_PAGES;
        if self.pages.get(self.recent[hash] as usize).is_none_or(|page| page.number != number) {
            self.recent[hash] = *self.by_number.entry(number).or_insert_with(|| {
                self.pages.push(Page { number, whole: List::default(), lines: None });
                self.pages.len() as u32 - 1
            });
        }
        self.recent[hash] as usize
    }

    /// Notes that instruction `pc` of `block` touches `range`, and adds what it races with.
    pub fn note(
        &mut self,
        (block, clock): (u64, &mut Clock),
        (pc, touch): (usize, Touch),
        range: Range<u64>,
        conflicts: &mut Vec<Conflict>,
    ) {
        let interval = *clock.interval.get_or_insert_with(|| {
            self.intervals.push(Interval { block, ended: None });
            self.intervals.len() as u32 - 1
        });
        let mut at = range.start;
        while at < range.end {
            let position = self.page(at / PAGE);
            let (page, records) = (&mut self.pages[position], &mut self.records);
            let is_whole = page.lines.is_none() && (at | range.end).is_multiple_of(UNITS);
            let (list, unit) = match is_whole {
                true => (&mut page.whole, UNITS),
                false => (&mut page.split(records)[(at / UNITS % UNITS) as usize], 1),
            };
            let (start, shift) = (at & !(UNITS * unit - 1), unit.trailing_zeros());
            let end = range.end.min(start + UNITS * unit);
            let units = u64::MAX >> (UNITS - ((end - at) >> shift)) << ((at - start) >> shift);
            let passed = records.add(list, Record::new(units, interval, pc, touch), |earlier| {
                let Interval { block: other, ended } = self.intervals[earlier.interval as usize];
                let covers =
                    |seen| earlier.touch().is_atomic() || ended.is_some_and(|it| it <= seen);
                if other != block && !clock.fences_seen.is_some_and(covers) {
                    let (later_block, pc, touch) = (block, earlier.pc(), earlier.touch());
                    let conflict = |range| Conflict { range, later_block, block: other, pc, touch };
                    conflicts.extend(addresses(start, unit, earlier.units).map(conflict));
                }
            });
            if is_whole && passed > MOST_RECORDS_OF_A_PAGE {
                page.split(records);
            }
            at = end;
        }
    }

    pub fn footprint(mut self, program: &Program) -> Footprint {
        self.pages.sort_unstable_by_key(|page| page.number);
        let (mut footprint, mut extents) = (Footprint::default(), BTreeMap::new());
        for page in &self.pages {
            let (lists, unit) = match &page.lines {
                Some(lines) => (&lines[..], 1),
                None => (std::slice::from_ref(&page.whole), UNITS),
            };
            for (start, &list) in (page.number * PAGE..).step_by(UNITS as usize).zip(lists) {
                let [mut read, mut written, mut polled, mut updated] = [0; 4];
                for record in self.records.of(list) {
                    match record.touch() {
                        Touch::Read => read |= record.units,
                        Touch::Write => written |= record.units,
                        Touch::AtomicRead => polled |= record.units,
                        _ => updated |= record.units,
                    }
                    for range in
                        addresses(start, unit, record.units).filter(|_| !program.files.is_empty())
                    {
                        let extent = extents.entry((record.pc(), record.touch().writes()));
                        let extent = extent.or_insert_with(|| range.clone());
                        *extent = extent.start.min(range.start)..extent.end.max(range.end);
                    }
                }
                append(&mut footprint.read, addresses(start, unit, read));
                append(&mut footprint.written, addresses(start, unit, written));
                append(&mut footprint.read_atomically, addresses(start, unit, polled));
                append(&mut footprint.written_atomically, addresses(start, unit, updated));
                append(&mut footprint.inputs, addresses(start, unit, list.inputs));
            }
        }
        let extent =
            |((pc, writes), range)| Some(LineExtent { source: program.source(pc)?, range, writes });
        footprint.lines = extents.into_iter().filter_map(extent).collect();
        footprint
    }
}

/// The positions of each run of set bits.
#[inline]
fn runs(mut bits: u64) -> impl Iterator<Item = Range<u64>> {
    std::iter::from_fn(move || {
        let skip = u64::from(bits.trailing_zeros());
        let count = u64::from(bits.checked_shr(skip as u32)?.trailing_ones());
        bits &= !(u64::MAX >> (UNITS - count) << skip);
        Some(skip..skip + count)
    })
}

/// The addresses of `units`, each of `unit` bytes, from `start`.
#[inline]
fn addresses(start: u64, unit: u64, units: u64) -> impl Iterator<Item = Range<u64>> {
    runs(units).map(move |run| start + run.start * unit..start + run.end * unit)
}

#[inline(always)]
fn append(ranges: &mut Vec<Range<u64>>, later: impl Iterator<Item = Range<u64>>) {
    for range in later {
        match ranges.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => ranges.push(range),
        }
    }
}
