//! Moving the data of a collective whose ranks all share this process's memory.

use bytemuck::Zeroable;

use crate::communicator::arithmetic::{Number, Wide, with_number};
use crate::{CollectiveKind, DeviceAddress, RawCollective, Reduction};

/// Elements are reduced this many at a time, so that the totals stay in the cache.
const CHUNK: usize = 1024;

/// Carries out a collective, given every rank's part in order, or a send and its receive.
///
/// # Safety
/// The parts agree, and their memory is lent.
pub(super) unsafe fn run(parts: &[RawCollective]) {
    let signature = parts[0].signature;
    let (count, bytes) = (signature.count, signature.count * signature.element.size());
    if bytes == 0 {
        return;
    }
    // SAFETY: each call stays within the pieces that the kind gives a rank. Only a broadcast in place
    // has a source that is also a target.
    unsafe {
        let copy = |from: DeviceAddress, to: DeviceAddress| {
            if from != to {
                from.as_ptr().copy_to_nonoverlapping(to.as_ptr(), bytes);
            }
        };
        let pairs = || (0..parts.len()).flat_map(|from| (0..parts.len()).map(move |to| (from, to)));
        match signature.kind {
            CollectiveKind::AllReduce(by) => {
                with_number!(signature.element, T => reduce::<T>(parts, 0, parts, count, by));
            }
            CollectiveKind::ReduceScatter(by) => {
                for (rank, target) in parts.chunks(1).enumerate() {
                    let skip = rank * count;
                    with_number!(signature.element, T => reduce::<T>(parts, skip, target, count, by));
                }
            }
            CollectiveKind::AllGather => {
                pairs().for_each(|(a, b)| copy(parts[a].from, parts[b].to.offset(a * bytes)));
            }
            CollectiveKind::AllToAll => pairs().for_each(|(a, b)| {
                copy(parts[a].from.offset(b * bytes), parts[b].to.offset(a * bytes));
            }),
            CollectiveKind::Broadcast(root) => {
                parts.iter().for_each(|part| copy(parts[root].from, part.to));
            }
            CollectiveKind::Send(_) => copy(parts[0].from, parts[1].to),
            CollectiveKind::Receive(_) => copy(parts[1].from, parts[0].to),
        }
    }
}

/// Reduces in order of rank, so that a result does not depend on who arrived first.
///
/// # Safety
/// Each source has `skip + count` elements, and each target room for `count`.
unsafe fn reduce<T: Number>(
    sources: &[RawCollective],
    skip: usize,
    targets: &[RawCollective],
    count: usize,
    reduction: Reduction,
) {
    let (mut totals, mut results) = ([T::Wide::zeroed(); CHUNK], [T::zeroed(); CHUNK]);
    for start in (0..count).step_by(CHUNK) {
        let len = CHUNK.min(count - start);
        let values = |source: &RawCollective| {
            // SAFETY: the caller's contract. The slice is gone before a target is written.
            let values = unsafe {
                std::slice::from_raw_parts(source.from.as_ptr().cast::<T>().add(skip + start), len)
            };
            values.iter().map(|value| value.widen())
        };
        totals.iter_mut().zip(values(&sources[0])).for_each(|(total, value)| *total = value);
        for source in &sources[1..] {
            Wide::combine(&mut totals, values(source), reduction);
        }
        for (result, total) in results.iter_mut().zip(&totals[..len]) {
            *result = T::finish(*total, reduction, sources.len());
        }
        for target in targets {
            // SAFETY: the caller's contract.
            unsafe {
                let to = target.to.as_ptr().cast::<T>().add(start);
                to.copy_from_nonoverlapping(results.as_ptr(), len);
            }
        }
    }
}
