//! Which thread last wrote and read each word of a block's shared memory, and what orders them.
//!
//! Order is followed between warps. Any exchange within a warp orders all of its lanes, and a fence
//! orders a warp before whichever later uses the result of an atomic or volatile read.

use std::ops::Range;

use super::Touch;
use crate::exec::threads::WARPS;
use crate::lanes::{WARP_SIZE, lanes};

/// One access. A time of zero stands for none.
#[derive(Clone, Copy, Default)]
pub struct Stamp {
    time: u64,
    pub pc: u32,
    pub thread: u16,
    pub touch: Touch,
}

impl Stamp {
    #[inline]
    pub fn by(self, thread: usize) -> Self {
        Self { thread: thread as u16, ..self }
    }

    #[inline]
    fn warp(self) -> usize {
        usize::from(self.thread) / WARP_SIZE % WARPS
    }
}

#[derive(Clone, Copy, Default)]
struct Cell {
    /// The time of the last access.
    latest: u64,
    /// The last plain write, and the last atomic one.
    writes: [Stamp; 2],
    /// The last, and one by another thread: of another warp, if there was one.
    reads: [Stamp; 2],
    /// What the last write stored, if it was a store.
    value: u32,
}

/// For each warp, the time up to which its accesses are known to have happened.
type Times = [u64; WARPS];

pub struct SharedShadow {
    cells: Vec<Cell>,
    /// The bytes of a cell: 4, until the kernel makes a smaller access.
    cell_bytes: usize,
    /// A bit for each byte.
    written: Vec<u64>,
    now: u64,
    /// Everything up to this time precedes every thread.
    settled: u64,
    /// For each warp.
    known: Box<[Times; WARPS]>,
    fenced: Times,
    /// When each warp last polled, which puts it after the atomics until then.
    polled: Times,
    /// What the warps that have arrived at each barrier bring to it.
    arrived: Vec<(u32, Times)>,
}

impl SharedShadow {
    pub fn new(bytes: usize) -> Self {
        Self {
            cells: vec![Cell::default(); bytes.div_ceil(4)],
            cell_bytes: 4,
            written: vec![0; bytes.div_ceil(64)],
            now: 1,
            settled: 0,
            known: Box::default(),
            fenced: Times::default(),
            polled: Times::default(),
            arrived: Vec::new(),
        }
    }

    pub fn footprint(&self) -> usize {
        size_of_val(&*self.cells)
    }

    pub fn start_block(&mut self) {
        self.written.fill(0);
        self.arrived.clear();
        self.sync_block();
    }

    fn tick(&mut self) -> u64 {
        self.now += 1;
        self.now - 1
    }

    pub fn sync_block(&mut self) {
        self.settled = self.tick();
    }

    pub fn sync_warps(&mut self, warps: u32) {
        let time = self.tick();
        lanes(warps).for_each(|warp| self.known[warp][warp] = time);
    }

    /// Adds what `warps` have done and know to `times`.
    fn publish(&mut self, warps: u32, mut times: Times) -> Times {
        let time = self.tick();
        for warp in lanes(warps) {
            merge(&mut times, &self.known[warp]);
            times[warp] = time;
        }
        times
    }

    pub fn arrive(&mut self, barrier: u32, warps: u32) {
        let times = self.take_arrivals(barrier);
        let times = self.publish(warps, times);
        self.arrived.push((barrier, times));
    }

    fn take_arrivals(&mut self, barrier: u32) -> Times {
        let position = self.arrived.iter().position(|&(id, _)| id == barrier);
        position.map_or_else(Times::default, |position| self.arrived.swap_remove(position).1)
    }

    /// Lets the `warps` that waited at a barrier go on.
    pub fn open(&mut self, barrier: u32, warps: u32) {
        let times = self.take_arrivals(barrier);
        lanes(warps).for_each(|warp| merge(&mut self.known[warp], &times));
    }

    pub fn fence(&mut self, warps: u32) {
        self.fenced = self.publish(warps, self.fenced);
    }

    pub fn poll(&mut self, warps: u32) {
        let time = self.tick();
        for warp in lanes(warps) {
            merge(&mut self.known[warp], &self.fenced);
            self.polled[warp] = time;
        }
    }

    pub fn stamp(&self, pc: usize, touch: Touch) -> Stamp {
        Stamp { time: self.now, pc: pc as u32, thread: 0, touch }
    }

    pub fn is_written(&self, range: Range<u64>) -> bool {
        let mut at = range.start;
        while at < range.end {
            let count = (64 - at % 64).min(range.end - at);
            let bytes = u64::MAX >> (64 - count) << (at % 64);
            if self.written.get((at / 64) as usize).is_none_or(|word| word & bytes != bytes) {
                return false;
            }
            at += count;
        }
        true
    }

    /// Notes an aligned access of `size` bytes within bounds. `word` gives each 4 bytes of a write.
    ///
    /// Returns whether any of the bytes had been written, and an access that this one races with.
    #[inline(always)]
    pub fn note(
        &mut self,
        access: Stamp,
        offset: usize,
        size: usize,
        word: impl Fn(usize) -> u32,
    ) -> (bool, Option<Stamp>) {
        if size < self.cell_bytes {
            self.split_cells();
        }
        let (written, bytes) =
            (&mut self.written[offset / 64], u64::MAX >> (64 - size) << (offset % 64));
        let was_written = *written & bytes != 0;
        *written |= if access.touch.writes() { bytes } else { 0 };

        let (settled, known) = (self.settled, &self.known[access.warp()]);
        let races = |earlier: &Stamp| {
            earlier.time > settled
                && earlier.thread != access.thread
                && access.touch.races_with(earlier.touch)
                && earlier.time > known[earlier.warp()]
                && !(earlier.touch.is_atomic() && earlier.time <= self.polled[access.warp()])
        };
        let (shift, mut conflict) = (self.cell_bytes.trailing_zeros(), None);
        for (nth, cell) in self.cells[offset >> shift..][..size >> shift].iter_mut().enumerate() {
            // Accesses before the last barrier of the whole block race with nothing.
            let is_recent = cell.latest > settled;
            cell.latest = cell.latest.max(access.time);
            if !access.touch.writes() {
                if is_recent && let Some(write) = cell.writes.iter().find(|it| races(it)) {
                    conflict = Some(*write);
                }
                let [last, other] = &cell.reads;
                let keeps_other = last.thread == access.thread
                    || last.warp() == access.warp()
                        && other.warp() != access.warp()
                        && other.time > settled;
                if !keeps_other {
                    cell.reads[1] = cell.reads[0];
                }
                cell.reads[0] = access;
                continue;
            }
            let at = nth << shift;
            let value = if shift == 0 { word(at / 4) >> (at % 4 * 8) & 0xff } else { word(nth) };
            // Threads that store the same value agree on the result.
            let agrees = |write: &Stamp| {
                access.touch.stores() && write.touch.stores() && value == cell.value
            };
            let writes = cell.writes.iter().filter(|write| !agrees(write));
            if is_recent && let Some(earlier) = writes.chain(&cell.reads).find(|it| races(it)) {
                conflict = Some(*earlier);
            }
            (cell.writes[usize::from(access.touch != Touch::Write)], cell.value) = (access, value);
        }
        (was_written, conflict)
    }

    #[cold]
    fn split_cells(&mut self) {
        let bytes =
            |cell: &Cell| cell.value.to_le_bytes().map(|it| Cell { value: it.into(), ..*cell });
        (self.cells, self.cell_bytes) = (self.cells.iter().flat_map(bytes).collect(), 1);
    }
}

fn merge(times: &mut Times, other: &Times) {
    times.iter_mut().zip(other).for_each(|(time, other)| *time = (*time).max(*other));
}
