//! Copies between rows and memory, a group of threads at a time where their addresses allow.

use std::ops::Range;

use super::offsets::GROUP;
use super::threads::Threads;
use crate::lanes::{Mask, Row, Rows, WARP_SIZE, join, lanes};
use crate::memory::Span;
use crate::simd::vectorized;

const WHOLE_GROUP: Mask = (1 << GROUP) - 1;

/// The little-endian number in up to 8 bytes.
#[inline(always)]
pub fn from_bytes(bytes: &[u8]) -> u64 {
    let mut number = [0; 8];
    number[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(number)
}

/// Each thread's address: `base` plus its words, in the bits of `mask`.
#[derive(Clone, Copy)]
pub struct Addresses<'a> {
    pub base: u64,
    pub low: Rows<'a>,
    pub high: Option<Rows<'a>>,
    pub mask: u64,
    /// The distance between neighbours in every group, if that is known.
    pub step: Option<u32>,
}

/// The addresses of one warp.
#[derive(Clone, Copy)]
struct WarpAddresses<'a> {
    all: &'a Addresses<'a>,
    low: &'a Row,
    high: &'a Row,
}

impl Addresses<'_> {
    #[inline(always)]
    pub fn at(&self, thread: usize) -> u64 {
        self.of(thread / WARP_SIZE).at(thread % WARP_SIZE)
    }

    #[inline(always)]
    fn of(&self, warp: usize) -> WarpAddresses<'_> {
        let high = self.high.map_or(&Row::ZERO, |high| high.of(warp));
        WarpAddresses { all: self, low: self.low.of(warp), high }
    }

    /// Visits the bytes that `threads` touch with `size` each, as few ranges as is cheap to find.
    pub fn ranges(
        &self,
        threads: &Threads,
        warps: Range<usize>,
        size: usize,
        visit: &mut dyn FnMut(Range<u64>),
    ) {
        let mut pending = 0..0;
        let mut add = |start: u64, len: usize| {
            let end = start.saturating_add(len as u64);
            if (pending.start..=pending.end).contains(&start) {
                pending.end = pending.end.max(end);
            } else if let done @ Range { end: 1.., .. } =
                std::mem::replace(&mut pending, start..end)
            {
                visit(done);
            }
        };
        for warp in warps {
            let addresses = self.of(warp);
            for first in (0..WARP_SIZE).step_by(GROUP) {
                let group = threads.0[warp] >> first & WHOLE_GROUP;
                match (group == WHOLE_GROUP).then(|| addresses.step(first)).flatten() {
                    Some(0) => add(addresses.at(first), size),
                    Some(step) if step as usize == size => add(addresses.at(first), GROUP * size),
                    _ => lanes(group << first).for_each(|lane| add(addresses.at(lane), size)),
                }
            }
        }
        if !pending.is_empty() {
            visit(pending);
        }
    }
}

impl WarpAddresses<'_> {
    #[inline(always)]
    fn at(&self, lane: usize) -> u64 {
        self.all.base.wrapping_add(join(self.low.0[lane], self.high.0[lane])) & self.all.mask
    }

    /// The distance between neighbours in the group that starts at lane `first`, if it is even.
    #[inline(always)]
    fn step(&self, first: usize) -> Option<u32> {
        if self.all.step.is_some() {
            return self.all.step;
        }
        let (low, high) = (&self.low.0[first..][..GROUP], &self.high.0[first..][..GROUP]);
        let (step, mut strays) = (low[1].wrapping_sub(low[0]), 0);
        for nth in 0..GROUP {
            strays |= low[nth] ^ low[0].wrapping_add(step.wrapping_mul(nth as u32));
            strays |= high[nth] ^ high[0];
        }
        (strays == 0 && low[0] <= low[GROUP - 1]).then_some(step)
    }
}

/// Calls a function that is generic over the bytes and the words that each thread moves.
macro_rules! for_size {
    ($size:expr, $function:ident($($argument:expr),*)) => {
        match $size {
            4 => $function::<4, 1>($($argument),*),
            8 => $function::<8, 2>($($argument),*),
            16 => $function::<16, 4>($($argument),*),
            2 => $function::<2, 1>($($argument),*),
            1 => $function::<1, 1>($($argument),*),
            _ => $function::<32, 8>($($argument),*),
        }
    };
}

/// Reads `size` bytes for each thread of `rest` whose address is aligned and in `span`, into one of
/// `words` for each 4 bytes, and takes those threads out of `rest`.
#[inline]
pub fn gather(
    size: usize,
    span: &Span<'_>,
    addresses: &Addresses<'_>,
    (rest, warps): (&mut Threads, Range<usize>),
    words: &mut [&mut [Row]],
) {
    for_size!(size, gather_sized(span, addresses, rest, warps, words));
}

/// The converse of [`gather`].
#[inline]
pub fn scatter(
    size: usize,
    span: &mut Span<'_>,
    addresses: &Addresses<'_>,
    (rest, warps): (&mut Threads, Range<usize>),
    words: &[Rows<'_>],
) {
    for_size!(size, scatter_sized(span, addresses, rest, warps, words));
}

#[inline(always)]
fn word<const SIZE: usize>(bytes: &[u8], thread: usize, nth: usize) -> u32 {
    from_bytes(&bytes[thread * SIZE + 4 * nth..][..SIZE.min(4)]) as u32
}

#[inline(always)]
fn aligned<const SIZE: usize>(address: u64) -> Option<u64> {
    address.is_multiple_of(SIZE as u64).then_some(address)
}

#[inline(never)]
fn gather_sized<const SIZE: usize, const WORDS: usize>(
    span: &Span<'_>,
    addresses: &Addresses<'_>,
    rest: &mut Threads,
    warps: Range<usize>,
    words: &mut [&mut [Row]],
) {
    let Some(words) = words.first_chunk_mut::<WORDS>() else { return };
    vectorized(
        #[inline(always)]
        move || {
            let (span, addresses) = (span.reborrow(), &{ *addresses });
            for warp in warps {
                let (addresses, mut left) = (addresses.of(warp), rest.0[warp]);
                let mut rows = words.each_mut().map(|rows| &mut rows[warp].0);
                for first in (0..WARP_SIZE).step_by(GROUP) {
                    if left >> first & WHOLE_GROUP != WHOLE_GROUP {
                        continue;
                    }
                    let Some(address) = aligned::<SIZE>(addresses.at(first)) else { continue };
                    let mut group = [[0; GROUP]; WORDS];
                    match addresses.step(first) {
                        Some(step) if step as usize == SIZE => {
                            let Some(bytes) = span.get(address, GROUP * SIZE) else { continue };
                            for thread in 0..GROUP {
                                for (nth, group) in group.iter_mut().enumerate() {
                                    group[thread] = word::<SIZE>(bytes, thread, nth);
                                }
                            }
                        }
                        Some(0) => {
                            let Some(bytes) = span.get(address, SIZE) else { continue };
                            for (nth, group) in group.iter_mut().enumerate() {
                                *group = [word::<SIZE>(bytes, 0, nth); GROUP];
                            }
                        }
                        _ => continue,
                    }
                    for nth in 0..WORDS {
                        rows[nth][first..][..GROUP].copy_from_slice(&group[nth]);
                    }
                    left &= !(WHOLE_GROUP << first);
                }
                for lane in lanes(left) {
                    let address = aligned::<SIZE>(addresses.at(lane));
                    if let Some(bytes) = address.and_then(|address| span.get(address, SIZE)) {
                        for (nth, row) in rows.iter_mut().enumerate() {
                            row[lane] = word::<SIZE>(bytes, 0, nth);
                        }
                        left &= !(1 << lane);
                    }
                }
                rest.0[warp] = left;
            }
        },
    );
}

#[inline(never)]
fn scatter_sized<const SIZE: usize, const WORDS: usize>(
    span: &mut Span<'_>,
    addresses: &Addresses<'_>,
    rest: &mut Threads,
    warps: Range<usize>,
    words: &[Rows<'_>],
) {
    let Some(&words) = words.first_chunk::<WORDS>() else { return };
    vectorized(
        #[inline(always)]
        move || {
            let (mut span, addresses) = (span.reborrow_mut(), &{ *addresses });
            for warp in warps {
                let (addresses, mut left) = (addresses.of(warp), rest.0[warp]);
                let rows = words.map(|rows| &rows.of(warp).0);
                let bytes_of = |lane: usize| {
                    let mut bytes = [0; SIZE];
                    for (part, row) in bytes.chunks_mut(4).zip(rows) {
                        part.copy_from_slice(&row[lane].to_le_bytes()[..SIZE.min(4)]);
                    }
                    bytes
                };
                for first in (0..WARP_SIZE).step_by(GROUP) {
                    if left >> first & WHOLE_GROUP == WHOLE_GROUP
                        && addresses.step(first) == Some(SIZE as u32)
                        && let Some(address) = aligned::<SIZE>(addresses.at(first))
                        && let Some(bytes) = span.get_mut(address, GROUP * SIZE)
                    {
                        let mut group = [[0; SIZE]; GROUP];
                        for (thread, group) in group.iter_mut().enumerate() {
                            *group = bytes_of(first + thread);
                        }
                        bytes.copy_from_slice(group.as_flattened());
                        left &= !(WHOLE_GROUP << first);
                    }
                }
                for lane in lanes(left) {
                    let address = aligned::<SIZE>(addresses.at(lane));
                    if let Some(bytes) = address.and_then(|address| span.get_mut(address, SIZE)) {
                        bytes.copy_from_slice(&bytes_of(lane));
                        left &= !(1 << lane);
                    }
                }
                rest.0[warp] = left;
            }
        },
    );
}
