//! Copies between rows and memory, a group of threads at a time where their addresses allow.

#![expect(clippy::needless_range_loop, reason = "loops over constant ranges unroll and vectorize")]

use std::ops::Range;

use super::offsets::{GROUP, GROUPS, Offsets};
use super::threads::Threads;
use crate::lanes::{Mask, Row, Rows, WARP_SIZE, join, lanes};
use crate::memory::Span;
use crate::simd::Simd;

const WHOLE_GROUP: Mask = (1 << GROUP) - 1;
const FIRST_LANES: [usize; GROUPS] = [0, GROUP, 2 * GROUP, 3 * GROUP];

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
    /// What is known of `low`, if it is a register's offsets.
    pub offsets: Option<&'a Offsets>,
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

    /// The offsets, if adding them to the base gives each address as it is, aligned to `size`.
    #[inline(always)]
    fn plain_offsets(&self, size: usize) -> Option<&Offsets> {
        self.offsets.filter(|offsets| {
            let is_aligned = (self.base | u64::from(offsets.any_bits)) & (size as u64 - 1) == 0;
            is_aligned
                && self.base.checked_add(offsets.max.into()).is_some_and(|end| end <= self.mask)
        })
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
        let even = self.plain_offsets(1).and_then(|offsets| match offsets.step? as usize {
            0 => Some((offsets, size)),
            step => (step == size).then_some((offsets, GROUP * size)),
        });
        for warp in warps {
            if let Some((offsets, len)) = even.filter(|_| threads.0[warp] == Mask::MAX) {
                offsets.starts[warp]
                    .iter()
                    .for_each(|&start| add(self.base + u64::from(start), len));
                continue;
            }
            let addresses = self.of(warp);
            for first in FIRST_LANES {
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
        if let Some(step) = self.all.offsets.and_then(|offsets| offsets.step) {
            return Some(step);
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

/// The words of a group whose threads lie side by side in `bytes`, or all share them.
#[inline(always)]
fn group_of<const SIZE: usize, const WORDS: usize>(
    bytes: &[u8],
    is_shared: bool,
) -> [[u32; GROUP]; WORDS] {
    let mut group = [[0; GROUP]; WORDS];
    for thread in 0..GROUP {
        for nth in 0..WORDS {
            group[nth][thread] = word::<SIZE>(bytes, if is_shared { 0 } else { thread }, nth);
        }
    }
    group
}

#[inline(always)]
fn side_by_side<const SIZE: usize, const WORDS: usize>(
    simd: Simd,
    bytes: &[u8],
) -> [[u32; GROUP]; WORDS] {
    if WORDS != 4 {
        return group_of::<SIZE, WORDS>(bytes, false);
    }
    let words = simd.transpose(bytemuck::pod_read_unaligned(bytes));
    std::array::from_fn(|nth| words[nth])
}

/// Reads the whole groups of `rest` for which `read` gives words, by warp and group.
#[inline(always)]
fn gather_groups<const WORDS: usize>(
    rest: &mut Threads,
    warps: Range<usize>,
    words: &mut [&mut [Row]; WORDS],
    read: impl Fn(usize, usize) -> Option<[[u32; GROUP]; WORDS]>,
) {
    for warp in warps {
        let mut left = rest.0[warp];
        for group in 0..GROUPS {
            let first = group * GROUP;
            if left >> first & WHOLE_GROUP == WHOLE_GROUP
                && let Some(read) = read(warp, group)
            {
                for nth in 0..WORDS {
                    words[nth][warp].0[first..][..GROUP].copy_from_slice(&read[nth]);
                }
                left ^= WHOLE_GROUP << first;
            }
        }
        rest.0[warp] = left;
    }
}

/// Reads the whole warps of `rest`, each of whose threads lie side by side from `start` of the warp.
#[inline(always)]
fn gather_warps<const SIZE: usize, const WORDS: usize>(
    (simd, span): (Simd, &Span<'_>),
    (rest, warps): (&mut Threads, Range<usize>),
    words: &mut [&mut [Row]; WORDS],
    start: impl Fn(usize) -> u64,
    ahead: u64,
) {
    for warp in warps {
        if rest.0[warp] == Mask::MAX
            && let Some(bytes) = span.get(start(warp), WARP_SIZE * SIZE)
        {
            span.prefetch(start(warp).wrapping_add(ahead), WARP_SIZE * SIZE);
            for first in FIRST_LANES {
                let read =
                    side_by_side::<SIZE, WORDS>(simd, &bytes[first * SIZE..][..GROUP * SIZE]);
                for nth in 0..WORDS {
                    words[nth][warp].0[first..][..GROUP].copy_from_slice(&read[nth]);
                }
            }
            rest.0[warp] = 0;
        }
    }
}

#[inline(never)]
fn gather_sized<const SIZE: usize, const WORDS: usize>(
    span: &Span<'_>,
    addresses: &Addresses<'_>,
    rest: &mut Threads,
    mut warps: Range<usize>,
    words: &mut [&mut [Row]],
) {
    let Some(words) = words.first_chunk_mut::<WORDS>() else { return };
    if let Some((simd, offsets)) = Simd::detect().zip(addresses.plain_offsets(SIZE)) {
        // Warps that read the same bytes, such as a vector that every row multiplies, read them once.
        let (first, wanted) = (warps.start, rest.0[warps.start]);
        let repeats = offsets.repeats && rest.0[warps.clone()].iter().all(|&mask| mask == wanted);
        let distinct = if repeats { first..first + 1 } else { warps.clone() };
        simd.run(
            #[inline(always)]
            || {
                let (span, base, starts) = (span.reborrow(), addresses.base, &*offsets.starts);
                let (words, rest) = (&mut words.each_mut().map(|rows| &mut **rows), &mut *rest);
                let at = |warp: usize, group: usize| base + u64::from(starts[warp][group]);
                // Kernels mostly go on to the bytes after those of all their threads.
                let ahead = u64::from(offsets.max) + SIZE as u64;
                if offsets.step == Some(SIZE as u32) && offsets.steps_through_warps {
                    let (threads, start) = ((&mut *rest, distinct.clone()), |warp| at(warp, 0));
                    gather_warps::<SIZE, WORDS>((simd, &span), threads, words, start, ahead);
                }
                match offsets.step {
                    _ if rest.is_empty() => {}
                    Some(0) => gather_groups(
                        rest,
                        distinct,
                        words,
                        #[inline(always)]
                        |warp, group| {
                            Some(group_of::<SIZE, WORDS>(span.get(at(warp, group), SIZE)?, true))
                        },
                    ),
                    Some(step) if step as usize == SIZE => gather_groups(
                        rest,
                        distinct,
                        words,
                        #[inline(always)]
                        |warp, group| {
                            span.prefetch(at(warp, group).wrapping_add(ahead), GROUP * SIZE);
                            Some(side_by_side::<SIZE, WORDS>(
                                simd,
                                span.get(at(warp, group), GROUP * SIZE)?,
                            ))
                        },
                    ),
                    _ => gather_groups(
                        rest,
                        distinct,
                        words,
                        #[inline(always)]
                        |warp, group| {
                            let mut bytes = [[0; SIZE]; GROUP];
                            for (thread, bytes) in bytes.iter_mut().enumerate() {
                                let offset = offsets.rows[warp].0[group * GROUP + thread];
                                bytes.copy_from_slice(span.get(base + u64::from(offset), SIZE)?);
                            }
                            Some(side_by_side::<SIZE, WORDS>(simd, bytes.as_flattened()))
                        },
                    ),
                }
                if repeats && rest.0[first] == 0 {
                    for rows in words {
                        let row = rows[first];
                        rows[warps.clone()].fill(row);
                    }
                    rest.0[warps.clone()].fill(0);
                }
            },
        );
        if rest.is_empty() {
            return;
        }
    }
    while let Some(warp) = warps.find(|&warp| rest.0[warp] != 0) {
        let addresses = addresses.of(warp);
        gather_groups(rest, warp..warp + 1, words, |_, group| {
            let address = aligned::<SIZE>(addresses.at(group * GROUP))?;
            match addresses.step(group * GROUP)? as usize {
                0 => Some(group_of::<SIZE, WORDS>(span.get(address, SIZE)?, true)),
                step if step == SIZE => {
                    Some(group_of::<SIZE, WORDS>(span.get(address, GROUP * SIZE)?, false))
                }
                _ => None,
            }
        });
        for lane in lanes(rest.0[warp]) {
            let address = aligned::<SIZE>(addresses.at(lane));
            if let Some(bytes) = address.and_then(|address| span.get(address, SIZE)) {
                for (nth, rows) in words.iter_mut().enumerate() {
                    rows[warp].0[lane] = word::<SIZE>(bytes, 0, nth);
                }
                rest.0[warp] ^= 1 << lane;
            }
        }
    }
}

#[inline(always)]
fn bytes_of<const SIZE: usize, const WORDS: usize>(
    rows: &[&Row; WORDS],
    lane: usize,
) -> [u8; SIZE] {
    let mut bytes = [0; SIZE];
    for nth in 0..WORDS {
        bytes[4 * nth..][..SIZE.min(4)]
            .copy_from_slice(&rows[nth].0[lane].to_le_bytes()[..SIZE.min(4)]);
    }
    bytes
}

/// Puts the group that starts at lane `first` side by side at the start of `bytes`.
#[inline(always)]
fn write_group<const SIZE: usize, const WORDS: usize>(
    rows: &[&Row; WORDS],
    first: usize,
    bytes: &mut [u8],
) {
    let mut group = [[0; SIZE]; GROUP];
    for thread in 0..GROUP {
        group[thread] = bytes_of(rows, first + thread);
    }
    bytes[..GROUP * SIZE].copy_from_slice(group.as_flattened());
}

#[inline(never)]
fn scatter_sized<const SIZE: usize, const WORDS: usize>(
    span: &mut Span<'_>,
    addresses: &Addresses<'_>,
    rest: &mut Threads,
    mut warps: Range<usize>,
    words: &[Rows<'_>],
) {
    let Some(&words) = words.first_chunk::<WORDS>() else { return };
    let adjacent =
        addresses.plain_offsets(SIZE).filter(|offsets| offsets.step == Some(SIZE as u32));
    if let Some((simd, offsets)) = Simd::detect().zip(adjacent) {
        simd.run(
            #[inline(always)]
            || {
                let (mut span, base, starts) =
                    (span.reborrow_mut(), addresses.base, &*offsets.starts);
                for warp in warps.clone() {
                    let (rows, mut left) = (words.map(|rows| rows.of(warp)), rest.0[warp]);
                    if left == Mask::MAX
                        && offsets.steps_through_warps
                        && let Some(bytes) =
                            span.get_mut(base + u64::from(starts[warp][0]), WARP_SIZE * SIZE)
                    {
                        for first in FIRST_LANES {
                            write_group::<SIZE, WORDS>(&rows, first, &mut bytes[first * SIZE..]);
                        }
                        rest.0[warp] = 0;
                        continue;
                    }
                    for nth in 0..GROUPS {
                        let (first, address) = (nth * GROUP, base + u64::from(starts[warp][nth]));
                        if left >> first & WHOLE_GROUP == WHOLE_GROUP
                            && let Some(bytes) = span.get_mut(address, GROUP * SIZE)
                        {
                            write_group::<SIZE, WORDS>(&rows, first, bytes);
                            left ^= WHOLE_GROUP << first;
                        }
                    }
                    rest.0[warp] = left;
                }
            },
        );
        if rest.is_empty() {
            return;
        }
    }
    while let Some(warp) = warps.find(|&warp| rest.0[warp] != 0) {
        let (addresses, rows) = (addresses.of(warp), words.map(|rows| rows.of(warp)));
        for lane in lanes(rest.0[warp]) {
            let address = aligned::<SIZE>(addresses.at(lane));
            if let Some(bytes) = address.and_then(|address| span.get_mut(address, SIZE)) {
                bytes.copy_from_slice(&bytes_of::<SIZE, WORDS>(&rows, lane));
                rest.0[warp] ^= 1 << lane;
            }
        }
    }
}
