//! The blocks into which an allocator has cut its memory, and work that strays from one into another.
//!
//! Blocks may touch, so an address alone says nothing. An operation may use the blocks that its
//! pointers lay in when it was submitted. A kernel that loads further pointers is not checked in the
//! memory that those point at.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeSet;

use super::Work;
use super::world::State;
use crate::Kind;
use crate::checker::{Access, Actor};
use crate::log::describe;
use crate::memory::{AddressSpace, Piece, Span};

/// Each block's end, by its start.
#[derive(Default)]
pub struct Blocks(BTreeMap<u64, u64>);

/// What the pointers of one operation give it.
#[derive(Default)]
pub struct Bounds {
    blocks: Vec<Range<u64>>,
    /// For a pointer into no block, all that lies between the blocks on either side.
    gaps: Vec<Range<u64>>,
}

impl Blocks {
    /// Adds a block in place of those that it overlaps.
    pub fn insert(&mut self, block: Range<u64>) {
        if !block.is_empty() {
            self.forget(&block);
            self.0.insert(block.start, block.end);
        }
    }

    /// Forgets the blocks that overlap `bytes`.
    pub fn forget(&mut self, bytes: &Range<u64>) {
        while let Some((&start, _)) =
            self.0.range(..bytes.end).next_back().filter(|&(_, &end)| end > bytes.start)
        {
            self.0.remove(&start);
        }
    }

    pub(super) fn bounds_of(&self, work: &Work, memory: &AddressSpace) -> Bounds {
        let mut bounds = Bounds::default();
        let mut add = |pointer: u64| {
            let before =
                self.0.range(..=pointer).next_back().map_or(0..0, |(&start, &end)| start..end);
            if before.contains(&pointer) {
                bounds.blocks.push(before);
            } else if memory.at(pointer).is_some() {
                let next = self.0.range(pointer..).next().map_or(u64::MAX, |(&start, _)| start);
                bounds.gaps.push(before.end..next);
            }
        };
        let start = |span: &Span| span.0.first().map(|piece| piece.range.start);
        match work {
            _ if self.0.is_empty() => {}
            Work::Kernel(launch) => launch.possible_pointers().for_each(add),
            Work::Copy(copy) => [&copy.from, &copy.to].into_iter().filter_map(start).for_each(add),
            Work::Fill(span, _) => start(span).into_iter().for_each(&mut add),
            _ => {}
        }
        bounds
    }
}

impl State {
    /// Reports the first access that left `bounds` for other memory of the same allocation.
    pub(super) fn check_bounds(
        &mut self,
        actor: &Actor,
        work: &Work,
        bounds: &Bounds,
        touches: &[(Piece, Access)],
    ) {
        if bounds.blocks.is_empty() {
            return;
        }
        let allowed: RangeSet<_> = bounds.blocks.iter().chain(&bounds.gaps).cloned().collect();
        let mut unchecked = Vec::new();
        for (piece, access) in touches {
            let pool = piece.region.start..piece.region.end();
            let Some(stray) =
                allowed.gaps(&piece.range).next().filter(|_| !unchecked.contains(&pool))
            else {
                continue;
            };
            // A pool that is mapped piece by piece goes on where one mapping ends.
            let neighbours =
                bounds.blocks.iter().filter(|it| it.start <= pool.end && pool.start <= it.end);
            let distance = |block: &&Range<u64>| match stray.start.checked_sub(block.end) {
                Some(past) => past,
                None => block.start.saturating_sub(stray.start),
            };
            let Some(block) = neighbours.min_by_key(distance) else { continue };
            let leads_there =
                |pointer: u64| !allowed.contains(&pointer) && self.leads_into(pointer, &pool);
            if matches!(work, Work::Kernel(_)) && loaded_any(touches, leads_there) {
                unchecked.push(pool);
                continue;
            }
            let side = if stray.start < block.start { "before the start" } else { "past the end" };
            let message = format!(
                "{} {} {}, {side} of its block of {} in a pool",
                actor.operation(),
                access.verb(),
                describe(&stray),
                describe(block),
            );
            let culprit = actor.accessing(*access, stray.start);
            return self.log.report(Kind::OutOfBounds, message, vec![culprit], Some(stray));
        }
    }

    /// Whether a pointer is into `pool`, or into a block that may reach it from an earlier mapping.
    fn leads_into(&self, pointer: u64, pool: &Range<u64>) -> bool {
        let mut reservations = self.memory.reservations.range(..=pool.start);
        let reserved = reservations.next_back().map(|(&start, &len)| start..start + len);
        reserved.filter(|it| it.contains(&pool.start)).unwrap_or(pool.clone()).contains(&pointer)
    }
}

/// Whether any aligned word that was read is one that `matches`.
fn loaded_any(touches: &[(Piece, Access)], matches: impl Fn(u64) -> bool) -> bool {
    touches.iter().filter(|(_, access)| *access != Access::Write).any(|(piece, _)| {
        let words =
            (piece.range.start.next_multiple_of(8)..piece.range.end.saturating_sub(7)).step_by(8);
        let word =
            |address: u64| piece.pointer().wrapping_add((address - piece.range.start) as usize);
        // Freed memory no longer says what it held.
        // SAFETY: each word lies within the piece, which is still there and open.
        piece.region.freed.get().is_some()
            || words.map(word).any(|word| matches(unsafe { word.cast::<u64>().read_unaligned() }))
    })
}
