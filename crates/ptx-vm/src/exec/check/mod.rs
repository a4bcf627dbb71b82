//! The checker: a mode of the executor in which it is told of each access and each synchronization.
//!
//! It goes by the order that the kernel establishes, not by the order in which threads happened to run.

mod divergence;
mod global;
mod shared;

use divergence::{Overtaker, Reachability};
use global::{Clock, Conflict, GlobalShadow};
use shared::{SharedShadow, Stamp};

use super::Machine;
use super::access::{Verb, addresses, locate};
use super::block::Block;
use super::offsets::Value;
use super::step::Runner;
use super::strand::{State, Strand};
use super::threads::{Active, Threads};
use crate::ir::{Access, Place, Program, Space, Src, window};
use crate::{Fault, Hazard, HazardKind, Report, Site, Stats};

const MOST_HAZARDS: usize = 16;
const MOST_POSTPONED_READS: usize = 1024;

/// A kind of access.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Touch {
    #[default]
    Read,
    Write,
    AtomicRead,
    AtomicWrite,
    Update,
    CompareAndSwap,
}

impl Touch {
    const ALL: [Self; 6] = [
        Self::Read,
        Self::Write,
        Self::AtomicRead,
        Self::AtomicWrite,
        Self::Update,
        Self::CompareAndSwap,
    ];

    fn of(verb: Verb, access: Access) -> Self {
        match (verb, access) {
            (Verb::Read, Access::Plain) => Self::Read,
            (Verb::Write, Access::Plain) => Self::Write,
            (Verb::Read, _) => Self::AtomicRead,
            (Verb::Write, _) => Self::AtomicWrite,
            (Verb::Update, Access::CompareAndSwap) => Self::CompareAndSwap,
            (Verb::Update, _) => Self::Update,
        }
    }

    #[inline]
    fn stores(self) -> bool {
        matches!(self, Self::Write | Self::AtomicWrite)
    }

    #[inline]
    fn reads(self) -> bool {
        !self.stores()
    }

    #[inline]
    fn writes(self) -> bool {
        !matches!(self, Self::Read | Self::AtomicRead)
    }

    /// A plain read does not race with a compare-and-swap: it is the usual first guess of its loop.
    #[inline]
    fn races_with(self, other: Self) -> bool {
        let one_way = |a, b| {
            a == Self::Write || a == Self::Read && matches!(b, Self::AtomicWrite | Self::Update)
        };
        one_way(self, other) || one_way(other, self)
    }

    fn action(self) -> &'static str {
        match self {
            Self::Read => "reads",
            Self::Write => "writes",
            Self::AtomicRead => "reads atomically",
            Self::AtomicWrite => "writes atomically",
            Self::Update | Self::CompareAndSwap => "updates atomically",
        }
    }
}

/// The checker's state for a launch.
#[derive(Default)]
pub struct Checker {
    global: GlobalShadow,
    reachability: Reachability,
    /// Each with the source lines, or else the PTX lines, that tell it from others.
    hazards: Vec<([u32; 2], Hazard)>,
}

/// The checker's state for a block.
pub struct BlockChecker {
    shared: SharedShadow,
    clock: Clock,
    /// Reads of shared memory matter only to a write before the next barrier, and most have none. So
    /// they wait here, until such a write makes this `None`.
    postponed: Option<Vec<PostponedRead>>,
    overtakers: Vec<Overtaker>,
}

struct PostponedRead {
    stamp: Stamp,
    /// Into shared memory.
    offsets: Value,
    size: usize,
    threads: Threads,
}

impl BlockChecker {
    pub(super) fn footprint(&self) -> usize {
        self.shared.footprint()
    }

    fn sync_block(&mut self) {
        self.shared.sync_block();
        self.postponed.get_or_insert_default().clear();
    }
}

impl Checker {
    pub(super) fn start(&mut self, block: &mut Block) {
        let checker = block.checker.get_or_insert_with(|| {
            let (shared, clock) = (SharedShadow::new(block.shared.len()), Clock::default());
            Box::new(BlockChecker { shared, clock, postponed: None, overtakers: Vec::new() })
        });
        checker.shared.start_block();
        checker.sync_block();
        checker.clock = Clock::default();
        checker.overtakers.clear();
    }

    pub fn finish(self, program: &Program, outcome: Result<Stats, Fault>) -> Report {
        let hazards = self.hazards.into_iter().map(|(_, hazard)| hazard).collect();
        Report { outcome, hazards, footprint: self.global.footprint(program) }
    }

    fn is_news(&self, machine: &Machine<'_>, kind: HazardKind, pcs: [usize; 2]) -> bool {
        let lines = machine.lines(pcs);
        self.hazards.len() < MOST_HAZARDS
            && !self.hazards.iter().any(|(known, hazard)| (*known, hazard.kind) == (lines, kind))
    }

    #[cold]
    fn report(
        &mut self,
        machine: &Machine<'_>,
        kind: HazardKind,
        pcs: [usize; 2],
        address: Option<u64>,
        sites: impl FnOnce() -> Vec<Site>,
    ) {
        if self.is_news(machine, kind, pcs) {
            self.hazards.push((machine.lines(pcs), Hazard { kind, sites: sites(), address }));
        }
    }
}

impl Machine<'_> {
    fn lines(&self, pcs: [usize; 2]) -> [u32; 2] {
        let [a, b] = pcs
            .map(|pc| &self.program.code[pc])
            .map(|it| it.source.map_or(it.line, |it| it.line.get()));
        [a.min(b), a.max(b)]
    }

    fn site(&self, action: &'static str, pc: usize, block: u64, thread: Option<usize>) -> Site {
        Site {
            action,
            block: self.block_index(block),
            thread: thread.map(|thread| self.thread_index(thread)),
            line: self.program.code[pc].line,
            source: self.program.source(pc),
        }
    }
}

/// One load, store or atomic.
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
        let (block, mut conflicts) = (self.block.number, Vec::new());
        addresses.ranges(&active.threads, active.warps.clone(), place.size, &mut |range| {
            if range.start < window::FIRST {
                checker.global.note((block, &mut own.clock), (pc, touch), range, &mut conflicts);
            }
        });
        conflicts.retain(|it| checker.is_news(self.machine, HazardKind::GlobalRace, [it.pc, pc]));
        for thread in active.threads.iter().take(if conflicts.is_empty() { 0 } else { usize::MAX })
        {
            let address = addresses.at(thread);
            let bytes = u64::MAX >> (64 - place.size) << (address % 64);
            let overlaps =
                |it: &&Conflict| it.line == address - address % 64 && it.bytes & bytes != 0;
            let Some(conflict) = conflicts.iter().find(overlaps) else { continue };
            // An access that is out of bounds is about to fault.
            let Some(span) = self.regions.find(address, place.size, false) else { continue };
            let stored = |nth| self.stored_word(request, thread, nth).to_le_bytes();
            let is_kept = |(nth, old): (usize, &[u8])| stored(nth).starts_with(old);
            let agrees = touch.stores()
                && conflict.touch.stores()
                && span
                    .get(address, place.size)
                    .is_some_and(|it| it.chunks(4).enumerate().all(is_kept));
            if let (false, Some(checker), machine) = (agrees, &mut self.checker, self.machine) {
                checker.report(
                    machine,
                    HazardKind::GlobalRace,
                    [conflict.pc, pc],
                    Some(address),
                    || {
                        vec![
                            machine.site(
                                conflict.touch.action(),
                                conflict.pc,
                                conflict.block,
                                None,
                            ),
                            machine.site(touch.action(), pc, block, Some(thread)),
                        ]
                    },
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
            race = race.or(conflict.map(|earlier| (earlier, thread, offset)));
            unwritten = unwritten.or((touch.reads() && !was_written).then_some((thread, offset)));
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

    pub fn note_fence(&mut self, beyond_block: bool, active: &Active) {
        if let (Some(checker), Some(own)) = (&mut self.checker, &mut self.block.checker) {
            own.shared.fence(active.threads.warps());
            if beyond_block {
                checker.global.fence(&mut own.clock);
            }
        }
    }

    /// The threads have read a value that another may have written to signal them.
    pub fn note_poll(&mut self, active: &Active) {
        if let (Some(checker), Some(own)) = (&self.checker, &mut self.block.checker) {
            own.shared.poll(active.threads.warps());
            checker.global.poll(&mut own.clock);
        }
    }

    pub fn note_warp_sync(&mut self, active: &Active) {
        if let Some(own) = &mut self.block.checker {
            own.shared.sync_warps(active.threads.warps());
        }
    }

    /// Every thread that has not exited passes one barrier together.
    #[inline]
    pub fn note_whole_barrier(&mut self) {
        if let Some(own) = &mut self.block.checker {
            own.sync_block();
        }
    }

    pub fn note_arrival(&mut self, id: u32, warps: u32) {
        if let Some(own) = &mut self.block.checker {
            own.shared.arrive(id, warps);
        }
    }

    /// Called before the threads that are held at barrier `id` go on.
    pub fn note_opening(&mut self, id: u32, is_for_whole_block: bool) {
        let Some(own) = &mut self.block.checker else { return };
        let held = self.block.strands.0.iter().filter(|strand| strand.state == State::Held { id });
        own.shared.open(id, held.fold(0, |warps, strand| warps | strand.threads.warps()));
        if is_for_whole_block {
            own.sync_block();
            self.check_convergence(id);
        }
    }
}
