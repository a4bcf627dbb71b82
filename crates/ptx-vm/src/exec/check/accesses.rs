//! Checks each load, store and atomic against the shadows of global and shared memory.

use std::collections::HashMap;

use super::global::Conflict;
use super::shared::{SharedShadow, Stamp};
use super::{BlockChecker, PostponedRead, Touch};
use crate::HazardKind;
use crate::exec::access::{Verb, addresses, locate};
use crate::exec::offsets::Value;
use crate::exec::step::Runner;
use crate::exec::strand::Strand;
use crate::exec::threads::Active;
use crate::ir::{Place, Space, Src, window};

const MOST_POSTPONED_READS: usize = 1024;

/// One load, store or atomic.
#[derive(Clone, Copy)]
struct Request<'a> {
    pc: usize,
    place: &'a Place,
    touch: Touch,
    /// What a store writes.
    values: &'a [Src],
    active: &'a Active,
}

impl Runner<'_, '_> {
    /// Called before the access is made.
    #[inline(always)]
    pub fn note_access(
        &mut self,
        strand: &Strand,
        place: &Place,
        verb: Verb,
        values: &[Src],
        active: &Active,
    ) {
        if self.checker.is_some() && !matches!(place.space, Space::Param | Space::Local) {
            let touch = Touch::of(verb, place.access);
            self.check_access(strand, &Request { pc: strand.pc, place, touch, values, active });
        }
    }

    fn check_access(&mut self, strand: &Strand, request: &Request<'_>) {
        let Request { place, active, .. } = *request;
        let addresses =
            addresses(place, &self.block.registers, &self.scope, &self.workspace.offsets);
        let (mut global, mut shared) = (place.space == Space::Global, place.space == Space::Shared);
        if place.space == Space::Generic {
            addresses.ranges(&active.threads, active.warps.clone(), place.size, &mut |range| {
                global |= range.start < window::FIRST;
                shared |= window::of(range.start) == window::SHARED;
            });
        }
        if request.touch.writes() && (global || shared) {
            self.note_overtaking(strand, &active.threads);
        }
        if global {
            self.check_global(request);
        }
        if shared {
            self.check_shared(request);
        }
    }

    /// The `nth` 4 bytes that a thread stores.
    fn stored_word(&self, request: &Request<'_>, thread: usize, nth: usize) -> u32 {
        let is_wide = request.place.size == 8 * request.values.len();
        let (value, shift) = if is_wide { (nth / 2, nth % 2 * 32) } else { (nth, 0) };
        request.values.get(value).map_or(0, |&value| (self.operand(value, thread) >> shift) as u32)
    }

    fn check_global(&mut self, request: &Request<'_>) {
        let Request { pc, place, touch, active, .. } = *request;
        let (Some(checker), Some(own)) = (&mut self.checker, &mut self.block.checker) else {
            return;
        };
        let addresses =
            addresses(place, &self.block.registers, &self.scope, &self.workspace.offsets);
        let mut conflicts = Vec::new();
        for (nth, warps) in self.machine.blocks_of(active) {
            let block = (self.block.number + nth as u64, &mut own.clocks[nth]);
            addresses.ranges(&active.threads, warps, place.size, &mut |range| {
                if range.start < window::FIRST {
                    checker.global.note((block.0, block.1), (pc, touch), range, &mut conflicts);
                }
            });
        }
        conflicts.retain(|it| checker.is_news(self.machine, HazardKind::GlobalRace, [it.pc, pc]));
        if !conflicts.is_empty() {
            self.report_conflicts(request, &conflicts);
        }
    }

    /// Finds the threads behind races between blocks, and reports those that change what is there.
    #[cold]
    fn report_conflicts(&mut self, request: &Request<'_>, conflicts: &[Conflict]) {
        let (Request { pc, place, touch, active, .. }, machine) = (*request, self.machine);
        let addresses =
            addresses(place, &self.block.registers, &self.scope, &self.workspace.offsets);
        let block_of = |thread| self.block.number + machine.layout.split(thread).0 as u64;
        let mut first_threads = HashMap::new();
        for thread in active.threads.iter() {
            let (block, address) = (block_of(thread), addresses.at(thread));
            let first = *first_threads.entry(address).or_insert(thread);
            let overlaps = |it: &&Conflict| {
                it.later_block == block
                    && it.range.start < address.saturating_add(place.size as u64)
                    && address < it.range.end
            };
            let Some(conflict) = conflicts.iter().find(overlaps) else { continue };
            // An access that is out of bounds is about to fault.
            let Some(span) = self.regions.find(address, place.size, false) else { continue };
            // Another block of this batch has not made its store yet.
            let is_kept = |(nth, old): (usize, &[u8])| {
                let stored = |thread| self.stored_word(request, thread, nth).to_le_bytes();
                let earlier = stored(first);
                stored(thread).starts_with(if block_of(first) == block {
                    old
                } else {
                    &earlier[..old.len()]
                })
            };
            let old = span.get(address, place.size).unwrap_or_default();
            if touch.stores() && conflict.touch.stores() && old.chunks(4).enumerate().all(is_kept) {
                continue;
            }
            let earlier =
                || machine.site(conflict.touch.action(), conflict.pc, conflict.block, None);
            let sites = || vec![earlier(), machine.site(touch.action(), pc, block, Some(thread))];
            if let Some(checker) = &mut self.checker {
                checker.report(
                    machine,
                    HazardKind::GlobalRace,
                    [conflict.pc, pc],
                    Some(address),
                    sites,
                );
            }
        }
    }

    fn check_shared(&mut self, request: &Request<'_>) {
        let Some(mut own) = self.block.checker.take() else { return };
        if !self.postpone(&mut own, request) {
            for PostponedRead { stamp, offsets, size, threads } in
                own.postponed.take().into_iter().flatten()
            {
                for thread in threads.iter() {
                    let offset = self.workspace.offsets.at(offsets, thread) as usize;
                    own.shared.note(stamp.by(thread), offset & !(size - 1), size, |_| 0);
                }
            }
            self.check_each_thread(&mut own.shared, request);
        }
        self.block.checker = Some(own);
    }

    fn postpone(&self, own: &mut BlockChecker, request: &Request<'_>) -> bool {
        let Request { pc, place, touch, active, .. } = *request;
        let (Some(postponed), base) = (&mut own.postponed, self.value(place.base)) else {
            return false;
        };
        if touch.writes()
            || base.is_dense()
            || place.space != Space::Shared
            || postponed.len() == MOST_POSTPONED_READS
        {
            return false;
        }
        let offsets = Value { base: base.base.wrapping_add(place.offset), bits: 32, ..base };
        let addresses =
            addresses(place, &self.block.registers, &self.scope, &self.workspace.offsets);
        let mut is_written = true;
        addresses.ranges(&active.threads, active.warps.clone(), place.size, &mut |range| {
            is_written &= own.shared.is_written(range);
        });
        if is_written {
            let stamp = own.shared.stamp(pc, touch);
            postponed.push(PostponedRead {
                stamp,
                offsets,
                size: place.size,
                threads: active.threads,
            });
        }
        is_written
    }

    fn check_each_thread(&mut self, shadow: &mut SharedShadow, request: &Request<'_>) {
        let Request { pc, place, touch, active, .. } = *request;
        let addresses =
            addresses(place, &self.block.registers, &self.scope, &self.workspace.offsets);
        let (stamp, size) = (shadow.stamp(pc, touch), place.size as u64);
        let (mut race, mut unwritten) = (None, None);
        for thread in active.threads.iter() {
            let address = addresses.at(thread);
            let (space, start) = locate(place.space, address);
            let offset = address - start;
            if space != Space::Shared
                || offset & (size - 1) != 0
                || offset.saturating_add(size) > self.block.shared.len() as u64
            {
                continue;
            }
            let word = |nth| self.stored_word(request, thread, nth);
            let (was_written, conflict) =
                shadow.note(stamp.by(thread), offset as usize, place.size, word);
            if let Some(earlier) = conflict {
                race.get_or_insert((earlier, thread, offset));
            }
            if touch.reads() && !was_written {
                unwritten.get_or_insert((thread, offset));
            }
        }
        let (Some(checker), machine, block) = (&mut self.checker, self.machine, self.block.number)
        else {
            return;
        };
        let site = |thread| machine.site(touch.action(), pc, block, Some(thread));
        if let Some((Stamp { pc: theirs, thread: other, touch: earlier, .. }, thread, offset)) =
            race
        {
            let first =
                || machine.site(earlier.action(), theirs as usize, block, Some(other.into()));
            let sites = || vec![first(), site(thread)];
            checker.report(
                machine,
                HazardKind::SharedRace,
                [theirs as usize, pc],
                Some(offset),
                sites,
            );
        }
        if let Some((thread, offset)) = unwritten {
            checker.report(machine, HazardKind::UnwrittenShared, [pc; 2], Some(offset), || {
                vec![site(thread)]
            });
        }
    }
}
