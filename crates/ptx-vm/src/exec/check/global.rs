//! Which bytes of global memory each block has touched, and how.
//!
//! Each line of 64 bytes has a short list of records. A byte needs at most one of each kind, since a
//! plain write replaces all earlier ones and a second reader adds nothing.
//!
//! Blocks order themselves with a fence and then an atomic. The checker does not follow which atomic:
//! what a block did before a fence counts as visible to any block that later uses the result of an
//! atomic or volatile read. So it can miss a race in such a kernel, but does not invent one.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::Touch;
use crate::ir::Program;
use crate::{Footprint, LineExtent};

const LINE: u64 = 64;
const LINES_PER_PAGE: usize = 64;
const PAGE: u64 = LINE * LINES_PER_PAGE as u64;
const RECENT_PAGES: usize = 1024;
/// Ends a list. Record 0 is never used.
const END: u32 = 0;

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Record {
    /// A bit for each byte of the line.
    bytes: u64,
    interval: u32,
    /// The instruction, above three bits for the kind.
    action: u32,
    next: u32,
}

impl Record {
    fn touch(self) -> Touch {
        Touch::ALL[self.action as usize % 8 % Touch::ALL.len()]
    }
}

struct Page {
    number: u64,
    first_records: [u32; LINES_PER_PAGE],
    /// The bytes that were read before any was written.
    inputs: [u64; LINES_PER_PAGE],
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
    /// It comes after this many of the launch's fences.
    fences_seen: u64,
}

/// An earlier access that an instruction races with.
pub struct Conflict {
    pub line: u64,
    pub bytes: u64,
    pub block: u64,
    pub pc: usize,
    pub touch: Touch,
}

pub struct GlobalShadow {
    pages: Vec<Page>,
    by_number: HashMap<u64, u32>,
    /// A guess at each page's position, by a hash of its number.
    recent: Box<[u32; RECENT_PAGES]>,
    records: Vec<Record>,
    first_free: u32,
    intervals: Vec<Interval>,
    fences: u64,
}

impl Default for GlobalShadow {
    fn default() -> Self {
        Self {
            pages: Vec::new(),
            by_number: HashMap::new(),
            recent: Box::new([0; _]),
            records: vec![Record { bytes: 0, interval: 0, action: 0, next: END }],
            first_free: END,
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
        clock.fences_seen = self.fences;
    }

    #[inline]
    fn page(&mut self, number: u64) -> usize {
        let hash = (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % RECENT_PAGES;
        if self.pages.get(self.recent[hash] as usize).is_none_or(|page| page.number != number) {
            self.recent[hash] = *self.by_number.entry(number).or_insert_with(|| {
                self.pages.push(Page { number, first_records: [END; _], inputs: [0; _] });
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
        let action = (pc as u32) << 3 | touch as u32;
        let mut at = range.start;
        while at < range.end {
            let count = (LINE - at % LINE).min(range.end - at);
            let (line, bytes) = (at - at % LINE, u64::MAX >> (LINE - count) << (at % LINE));
            let (page, nth) = (self.page(at / PAGE), (at % PAGE / LINE) as usize);
            let page = &mut self.pages[page];
            at += count;

            let (mut written, mut recorded, mut own) = (0, 0, END);
            let (mut previous, mut position) = (END, page.first_records[nth]);
            while position != END {
                let mut record = self.records[position as usize];
                let (earlier, overlap) = (record.touch(), record.bytes & bytes);
                if overlap != 0 && record.interval != interval && touch.races_with(earlier) {
                    let Interval { block: other, ended } = self.intervals[record.interval as usize];
                    if other != block && ended.is_none_or(|fence| fence > clock.fences_seen) {
                        let pc = record.action as usize >> 3;
                        conflicts.push(Conflict {
                            line,
                            bytes: overlap,
                            block: other,
                            pc,
                            touch: earlier,
                        });
                    }
                }
                written |= if earlier.writes() { overlap } else { 0 };
                if touch == Touch::Write {
                    record.bytes &= !bytes;
                    self.records[position as usize].bytes = record.bytes;
                } else if earlier == touch || earlier == Touch::Write && record.interval == interval
                {
                    recorded |= overlap;
                }
                if (record.interval, record.action) == (interval, action) {
                    own = position;
                } else if record.bytes == 0 {
                    *match previous {
                        END => &mut page.first_records[nth],
                        _ => &mut self.records[previous as usize].next,
                    } = record.next;
                    self.records[position as usize].next = self.first_free;
                    (self.first_free, position) = (position, record.next);
                    continue;
                }
                (previous, position) = (position, record.next);
            }

            if touch.reads() {
                page.inputs[nth] |= bytes & !written;
            }
            let bytes = bytes & !recorded;
            if own != END {
                self.records[own as usize].bytes |= bytes;
            } else if bytes != 0 {
                let record = Record { bytes, interval, action, next: page.first_records[nth] };
                page.first_records[nth] = match self.first_free {
                    END => {
                        self.records.push(record);
                        self.records.len() as u32 - 1
                    }
                    free => {
                        self.first_free =
                            std::mem::replace(&mut self.records[free as usize], record).next;
                        free
                    }
                };
            }
        }
    }

    pub fn footprint(self, program: &Program) -> Footprint {
        let mut pages: Vec<_> = self.pages.iter().collect();
        pages.sort_unstable_by_key(|page| page.number);
        let (mut footprint, mut extents) = (Footprint::default(), BTreeMap::new());
        for page in pages {
            for nth in 0..LINES_PER_PAGE {
                let (mut bytes, mut position) = ([0; Touch::ALL.len()], page.first_records[nth]);
                let line = page.number * PAGE + nth as u64 * LINE;
                while position != END {
                    let record = self.records[position as usize];
                    if !program.files.is_empty() {
                        let start = line + u64::from(record.bytes.trailing_zeros());
                        let end = line + LINE - u64::from(record.bytes.leading_zeros());
                        let key = (record.action as usize >> 3, record.touch().writes());
                        let extent = extents.entry(key).or_insert(start..end);
                        *extent = extent.start.min(start)..extent.end.max(end);
                    }
                    bytes[record.touch() as usize] |= record.bytes;
                    position = record.next;
                }
                let [read, written, polled, stored, updated, swapped] = bytes;
                append(&mut footprint.read, line, read);
                append(&mut footprint.written, line, written);
                append(&mut footprint.read_atomically, line, polled);
                append(&mut footprint.written_atomically, line, stored | updated | swapped);
                append(&mut footprint.inputs, line, page.inputs[nth]);
            }
        }
        let extent =
            |((pc, writes), range)| Some(LineExtent { source: program.source(pc)?, range, writes });
        footprint.lines = extents.into_iter().filter_map(extent).collect();
        footprint
    }
}

#[inline]
fn append(ranges: &mut Vec<Range<u64>>, line: u64, mut bytes: u64) {
    while bytes != 0 {
        let skip = u64::from(bytes.trailing_zeros());
        let count = u64::from((bytes >> skip).trailing_ones());
        bytes &= !(u64::MAX >> (LINE - count) << skip);
        match ranges.last_mut() {
            Some(last) if last.end == line + skip => last.end += count,
            _ => ranges.push(line + skip..line + skip + count),
        }
    }
}
