//! Loads, stores and atomics: finding the memory that each thread's address means.

use std::sync::atomic::AtomicU64;

use super::offsets::{OffsetTable, Value};
use super::registers::{Registers, Scope};
use super::step::Runner;
use super::strand::Strand;
use super::threads::{Active, Owns, Threads};
use super::transfer::{Addresses, from_bytes, gather, scatter};
use super::workspace::MOST_OPERANDS;
use super::{Machine, Memory, Outcome, Stop, stop};
use crate::bits::ones;
use crate::ir::{Access, AtomicFn, Place, Reg, Space, Src, window};
use crate::lanes::{Row, Rows, WARP_SIZE, join};
use crate::memory::Span;
use crate::{FaultKind, Region};

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Read,
    Write,
    Update,
}

/// The regions of global memory that one host thread has been given during a launch.
pub struct Regions<'m> {
    memory: &'m Memory<'m>,
    grid_barrier: &'m AtomicU64,
    /// For reading and for writing, each sorted by address.
    known: [Vec<Region>; 2],
}

impl<'m> Regions<'m> {
    pub fn new(machine: &Machine<'m>) -> Self {
        Self {
            memory: machine.memory,
            grid_barrier: machine.grid_barrier,
            known: Default::default(),
        }
    }

    #[inline]
    pub fn find(&mut self, address: u64, len: usize, writes: bool) -> Option<Span<'m>> {
        // SAFETY: each region is an answer of `memory` to a request with this `writes`, or is
        // the barrier's word, which is borrowed for as long.
        let span = |region| unsafe { Span::global(region, writes) };
        let known = &mut self.known[usize::from(writes)];
        let before = known[..known.partition_point(|region| region.start <= address)].last();
        if let Some(span) = before.copied().map(span).filter(|span| span.holds(address, len)) {
            return Some(span);
        }
        let region = if address < window::FIRST {
            self.memory.lock().region(address, len, writes)?
        } else {
            Region::new(window::GRID_BARRIER, self.grid_barrier.as_ptr().cast(), 8)
        };
        match known.binary_search_by_key(&region.start, |region| region.start) {
            Ok(position) => known[position] = region,
            Err(position) => known.insert(position, region),
        }
        Some(span(region))
    }
}

/// The space that an address lies in, and the address at which that space starts.
#[inline]
pub fn locate(space: Space, address: u64) -> (Space, u64) {
    let (space, start) = match (space, window::of(address)) {
        (Space::Generic, window::SHARED) => (Space::Shared, window::SHARED),
        (Space::Generic, window::LOCAL) => (Space::Local, window::LOCAL),
        (Space::Generic, window::PARAM) => (Space::Param, window::PARAM),
        (Space::Generic, _) => (Space::Global, 0),
        (space, _) => (space, 0),
    };
    match space {
        Space::Param if address - start < window::KERNEL_PARAMS => (Space::Local, start),
        Space::Param => (space, start + window::KERNEL_PARAMS),
        _ => (space, start),
    }
}

#[inline(always)]
pub fn addresses<'a>(
    place: &Place,
    registers: &'a Registers,
    scope: &Scope<'_>,
    table: &'a OffsetTable,
) -> Addresses<'a> {
    let (value, mask) = (registers.value(scope, place.base), place.address_mask);
    let base = value.base.wrapping_add(place.offset);
    match registers.dense(scope, place.base, value) {
        Some([low, high]) => Addresses { base, low, high: Some(high), mask, offsets: None },
        None => {
            let offsets = table.of(value);
            Addresses {
                base,
                low: Rows::each(&offsets.rows),
                high: None,
                mask,
                offsets: Some(offsets),
            }
        }
    }
}

/// Every memory that one instruction can reach.
struct Memories<'a, 'm> {
    place: &'a Place,
    verb: Verb,
    regions: &'a mut Regions<'m>,
    shared: &'a mut [u8],
    stacks: &'a mut [Vec<u8>],
    local_end: usize,
    params: &'a [u8],
}

/// Borrows them field by field, which leaves the registers free.
macro_rules! memories {
    ($runner:ident, $strand:ident, $place:ident, $verb:expr) => {
        Memories {
            place: $place,
            verb: $verb,
            regions: $runner.regions,
            shared: &mut $runner.block.shared,
            stacks: &mut $runner.block.stacks,
            local_end: $strand.frame.local_end,
            params: $runner.machine.launch.params,
        }
    };
}

impl Memories<'_, '_> {
    /// The memory that holds a thread's bytes, and its space.
    #[inline(always)]
    fn find(&mut self, thread: usize, address: u64) -> Outcome<(Span<'_>, Space)> {
        let (place, verb) = (self.place, self.verb);
        let refuse = |kind, reason| refusal(place, verb, kind, thread, address, reason);
        if address & (place.size as u64 - 1) != 0 {
            return Err(refuse(FaultKind::MisalignedAddress, "is misaligned"));
        }
        let (space, start) = locate(place.space, address);
        let span = match (space, verb) {
            (Space::Shared, _) => Some(Span::of(start, self.shared)),
            (Space::Param, Verb::Read) => Some(Span::read_only(start, self.params)),
            (Space::Local, Verb::Read | Verb::Write) => {
                let stack = self.stacks.get_mut(thread);
                stack.and_then(|it| it.get_mut(..self.local_end)).map(|it| Span::of(start, it))
            }
            (Space::Local | Space::Param, _) => {
                return Err(refuse(FaultKind::IllegalAddress, "is not allowed in that memory"));
            }
            _ => self.regions.find(address, place.size, verb != Verb::Read),
        };
        match span.filter(|span| span.holds(address, place.size)) {
            Some(span) => Ok((span, space)),
            None => Err(refuse(FaultKind::IllegalAddress, "is out of bounds")),
        }
    }

    /// Replaces the `nth` number of up to 8 bytes in a thread's access with what `change` makes of
    /// it and its space, if anything. Gives the old one.
    #[inline]
    fn update(
        &mut self,
        thread: usize,
        address: u64,
        nth: usize,
        change: impl Fn(u64, Space) -> Option<u64>,
    ) -> Outcome<u64> {
        let (place, verb) = (self.place, self.verb);
        let (mut span, space) = self.find(thread, address)?;
        let (at, len) = (address + 8 * nth as u64, place.size.min(8));
        let old = if space == Space::Global && place.access != Access::Plain {
            span.update(at, len, |old| change(old, space))
        } else {
            let old = span.get(at, len).map(from_bytes);
            if let Some(new) = old.and_then(|old| change(old, space))
                && let Some(bytes) = span.get_mut(at, len)
            {
                bytes.copy_from_slice(&new.to_le_bytes()[..len]);
            }
            old
        };
        let reason = "is misaligned in the host's memory";
        old.ok_or_else(|| {
            refusal(place, verb, FaultKind::MisalignedAddress, thread, address, reason)
        })
    }
}

#[cold]
fn refusal(
    place: &Place,
    verb: Verb,
    kind: FaultKind,
    thread: usize,
    address: u64,
    reason: &str,
) -> Box<Stop> {
    let verb = match verb {
        Verb::Read => "a read",
        Verb::Write => "a write",
        Verb::Update => "an atomic update",
    };
    let (size, space) = (place.size, format!("{:?}", place.space).to_lowercase());
    stop(kind, thread, format!("{verb} of {size} bytes at {space} address {address:#x} {reason}"))
        .at(address)
}

/// Whether the threads whose addresses lie in one span of `space` can be served together.
fn is_bulk(place: &Place, space: Space) -> bool {
    space != Space::Local && (space != Space::Global || place.access == Access::Plain)
}

impl Runner<'_, '_> {
    pub fn load(
        &mut self,
        strand: &Strand,
        place: &Place,
        dsts: &[Reg],
        active: &Active,
    ) -> Outcome {
        self.note_access(strand, place, Verb::Read, &[], active);
        let base = self.value(place.base);
        let mut memories = memories!(self, strand, place, Verb::Read);
        let address = base.base.wrapping_add(place.offset) & place.address_mask;
        if base.is_uniform() && locate(place.space, address).0 != Space::Local {
            let (mut numbers, bytes) = ([0; 4], place.size / dsts.len());
            let first = active.threads.0[active.warps.start].trailing_zeros() as usize;
            let thread = active.warps.start * WARP_SIZE + first;
            for (nth, number) in numbers.iter_mut().enumerate().take(place.size.div_ceil(8)) {
                *number = memories.update(thread, address, nth, |_, _| None)?;
            }
            for (nth, &dst) in dsts.iter().enumerate() {
                let number = numbers[nth * bytes / 8] >> (nth * bytes % 8 * 8);
                self.set(dst, Value::uniform(number & ones(8 * bytes as u32)), active);
            }
            return Ok(());
        }

        let workspace = &mut *self.workspace;
        let addresses = addresses(place, &self.block.registers, &self.scope, &workspace.offsets);
        let (mut words, is_wide): ([&mut [Row]; MOST_OPERANDS], _) =
            (Default::default(), place.size == 8 * dsts.len());
        for (nth, results) in workspace.results.iter_mut().take(dsts.len()).enumerate() {
            if is_wide {
                [words[2 * nth], words[2 * nth + 1]] = results.halves(workspace.warps);
            } else {
                words[nth] = results.half(0, workspace.warps);
            }
        }
        let (words, mut rest) = (&mut words[..place.size.div_ceil(4)], active.threads);
        'warps: for warp in active.warps.clone() {
            while rest.0[warp] != 0 {
                let lane = rest.0[warp].trailing_zeros() as usize;
                let thread = warp * WARP_SIZE + lane;
                let address = addresses.at(thread);
                let (span, space) = memories.find(thread, address)?;
                if is_bulk(place, space) {
                    gather(
                        place.size,
                        &span,
                        &addresses,
                        (&mut rest, warp..active.warps.end),
                        words,
                    );
                    if rest.is_empty() {
                        break 'warps;
                    }
                    continue;
                }
                for (nth, pair) in words.chunks_mut(2).enumerate() {
                    let number = memories.update(thread, address, nth, |_, _| None)?;
                    for (rows, word) in pair.iter_mut().zip([number, number >> 32]) {
                        rows[warp].0[lane] = word as u32;
                    }
                }
                rest.0[warp] &= !(1 << lane);
            }
        }
        for (nth, &dst) in dsts.iter().enumerate() {
            if dst.bits > 32 && !is_wide {
                self.workspace.results[nth].half(1, self.workspace.warps).fill(Row::ZERO);
            }
            self.commit(dst, nth, active);
        }
        Ok(())
    }

    pub fn store(
        &mut self,
        strand: &Strand,
        place: &Place,
        values: &[Src],
        active: &Active,
    ) -> Outcome {
        self.note_access(strand, place, Verb::Write, values, active);
        let mut memories = memories!(self, strand, place, Verb::Write);
        let (workspace, registers) = (&mut *self.workspace, &self.block.registers);
        let addresses = addresses(place, registers, &self.scope, &workspace.offsets);
        let (mut words, is_wide) = ([Rows::ZERO; MOST_OPERANDS], place.size == 8 * values.len());
        for (nth, (&value, spare)) in values.iter().zip(&mut workspace.operands).enumerate() {
            let both =
                registers.words(&self.scope, value, &workspace.offsets, &active.warps, spare);
            if is_wide {
                [words[2 * nth], words[2 * nth + 1]] = both;
            } else {
                words[nth] = both[0];
            }
        }
        let mut rest = active.threads;
        for warp in active.warps.clone() {
            while rest.0[warp] != 0 {
                let thread = warp * WARP_SIZE + rest.0[warp].trailing_zeros() as usize;
                let address = addresses.at(thread);
                let (mut span, space) = memories.find(thread, address)?;
                if is_bulk(place, space) {
                    let threads = (&mut rest, warp..active.warps.end);
                    scatter(place.size, &mut span, &addresses, threads, &words);
                    if rest.is_empty() {
                        return Ok(());
                    }
                    continue;
                }
                for (nth, pair) in words.chunks(2).take(place.size.div_ceil(8)).enumerate() {
                    let number = join(pair[0].at(thread), pair[1].at(thread));
                    memories.update(thread, address, nth, |_, _| Some(number))?;
                }
                rest.0[warp] &= rest.0[warp] - 1;
            }
        }
        Ok(())
    }

    pub fn atomic(
        &mut self,
        strand: &Strand,
        place: &Place,
        f: &AtomicFn,
        dst: Reg,
        inputs: [Src; 2],
        active: &Active,
    ) -> Outcome {
        self.note_access(strand, place, Verb::Update, &[], active);
        let mut memories = memories!(self, strand, place, Verb::Update);
        let (workspace, registers) = (&mut *self.workspace, &self.block.registers);
        let addresses = addresses(place, registers, &self.scope, &workspace.offsets);
        for thread in active.threads.iter() {
            let inputs =
                inputs.map(|src| registers.at(&self.scope, src, &workspace.offsets, thread));
            let change = |old, space| Some(f(old, inputs, space));
            let old = memories.update(thread, addresses.at(thread), 0, change)?;
            workspace.results[0].put(thread, old, workspace.warps);
        }
        self.commit(dst, 0, active);
        Ok(())
    }

    /// Reads one number from a generic address.
    pub fn read_scalar(
        &mut self,
        strand: &Strand,
        thread: usize,
        address: u64,
        size: usize,
    ) -> Outcome<u64> {
        let (space, access) = (Space::Generic, Access::Plain);
        let place = &Place {
            space,
            base: Src::ZERO,
            offset: address,
            address_mask: u64::MAX,
            size,
            access,
        };
        self.executed += 1;
        if self.checker.is_some() {
            let alone = Threads::first_n(thread + 1).without(&Threads::first_n(thread));
            self.note_access(strand, place, Verb::Read, &[], &Active::new(alone, Owns::Nothing));
        }
        memories!(self, strand, place, Verb::Read).update(thread, address, 0, |_, _| None)
    }
}
