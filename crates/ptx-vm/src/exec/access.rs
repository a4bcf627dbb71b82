//! Loads, stores and atomics.
//!
//! Data passes through a staging buffer with a slot for each lane. Lanes that touch the same or
//! adjacent global bytes form a *run*, which costs one call to the embedder's memory.

use std::array;

use super::step::Runner;
use super::warp::Frame;
use super::{Outcome, Stop, stop};
use crate::bits::sign_extend;
use crate::ir::{
    AtomicFn, Mask, Place, Reg, Row, Space, Src, WARP_SIZE, lanes, lanes_where, window,
};
use crate::{Access, FaultKind, IllegalAddress};

/// The little-endian number in 1, 2, 4 or 8 bytes.
#[inline]
pub fn from_bytes(bytes: &[u8]) -> u64 {
    match *bytes {
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)),
    }
}

/// `copy_from_slice`, without a call for the usual sizes.
#[inline]
fn copy(to: &mut [u8], from: &[u8]) {
    match to.len() {
        4 => to.copy_from_slice(&from[..4]),
        8 => to.copy_from_slice(&from[..8]),
        len => to.copy_from_slice(&from[..len]),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Read,
    Write,
    Update,
}

/// What the lanes of a warp ask of memory with one instruction.
struct Request {
    verb: Verb,
    space: Space,
    access: Access,
    /// Bytes for each lane, a power of two.
    size: usize,
    addresses: Row,
    frame: Frame,
}

impl Request {
    /// The lanes of `mask` whose addresses are the embedder's.
    fn global_lanes(&self, mask: Mask) -> Mask {
        match self.space {
            Space::Global | Space::Generic => {
                // The windows lie at the top, so an ordinary address has some upper bit clear.
                let any_bits = self.addresses.iter().fold(0, |bits, address| bits | address);
                if any_bits < window::FIRST {
                    mask
                } else {
                    mask & lanes_where(|lane| self.addresses[lane] < window::FIRST)
                }
            }
            _ => 0,
        }
    }

    fn check_alignment(&self, mask: Mask) -> Outcome {
        let low_bits = self.size as u64 - 1;
        if self.addresses.iter().fold(0, |bits, address| bits | address) & low_bits == 0 {
            return Ok(());
        }
        match lanes(mask).find(|&lane| self.addresses[lane] & low_bits != 0) {
            Some(lane) => Err(self.refusal(FaultKind::MisalignedAddress, lane, "is misaligned")),
            None => Ok(()),
        }
    }

    #[cold]
    fn refusal(&self, kind: FaultKind, lane: usize, reason: &str) -> Box<Stop> {
        let verb = match self.verb {
            Verb::Read => "a read",
            Verb::Write => "a write",
            Verb::Update => "an atomic update",
        };
        let (size, address) = (self.size, self.addresses[lane]);
        let space = format!("{:?}", self.space).to_lowercase();
        stop(kind, lane, format!("{verb} of {size} bytes at {space} address {address:#x} {reason}"))
            .at(address)
    }

    #[cold]
    fn out_of_bounds(&self, lane: usize) -> Box<Stop> {
        self.refusal(FaultKind::IllegalAddress, lane, "is out of bounds")
    }

    /// The space and offset of an address that is not the embedder's.
    #[inline]
    fn locate(&self, lane: usize) -> (Space, usize) {
        let address = self.addresses[lane];
        let (space, offset) = match (self.space, window::of(address)) {
            (Space::Generic, window::SHARED) => (Space::Shared, address - window::SHARED),
            (Space::Generic, window::LOCAL) => (Space::Local, address - window::LOCAL),
            (Space::Generic, window::PARAM) => (Space::Param, address - window::PARAM),
            (space, _) => (space, address),
        };
        let (space, offset) = match (space, offset.checked_sub(window::KERNEL_PARAMS)) {
            (Space::Param, Some(offset)) => (space, offset),
            (Space::Param, None) => (Space::Local, offset),
            _ => (space, offset),
        };
        (space, usize::try_from(offset).unwrap_or(usize::MAX))
    }
}

/// Where in the staging buffer each lane's bytes lie.
type Slots = [usize; WARP_SIZE];

impl Runner<'_, '_> {
    #[inline]
    fn request(&self, verb: Verb, frame: Frame, place: &Place, elements: usize) -> Request {
        let bases = self.row(frame, place.base);
        let addresses =
            array::from_fn(|lane| bases[lane].wrapping_add(place.offset) & place.address_mask);
        let size = place.element_bytes * elements;
        Request { verb, space: place.space, access: place.access, size, addresses, frame }
    }

    pub fn load(
        &mut self,
        frame: Frame,
        mask: Mask,
        place: &Place,
        dsts: &[Reg],
        signed: bool,
    ) -> Outcome {
        let request = self.request(Verb::Read, frame, place, dsts.len());
        let mut slots = [0; WARP_SIZE];
        self.read(&request, mask, &mut slots)?;
        let (bytes, staging, registers) =
            (place.element_bytes, &self.machine.staging, &mut self.warp.registers);
        for (nth, &dst) in dsts.iter().enumerate() {
            let element =
                |lane: usize, len: usize| from_bytes(&staging[slots[lane] + nth * len..][..len]);
            match (bytes, signed && dst.bits > 8 * bytes as u32) {
                (4, false) => registers.set(frame, dst, mask, |lane| element(lane, 4)),
                (8, false) => registers.set(frame, dst, mask, |lane| element(lane, 8)),
                (_, false) => registers.set(frame, dst, mask, |lane| element(lane, bytes)),
                (_, true) => registers.set(frame, dst, mask, |lane| {
                    sign_extend(element(lane, bytes), 8 * bytes as u32) as u64
                }),
            }
        }
        Ok(())
    }

    /// Reads one number from a generic address.
    pub fn read_scalar(
        &mut self,
        frame: Frame,
        lane: usize,
        address: u64,
        size: usize,
    ) -> Outcome<u64> {
        let (space, access, addresses) = (Space::Generic, Access::Plain, [address; WARP_SIZE]);
        let request = Request { verb: Verb::Read, space, access, size, addresses, frame };
        self.machine.executed += 1;
        self.read(&request, 1 << lane, &mut [0; WARP_SIZE])?;
        Ok(from_bytes(&self.machine.staging[..size]))
    }

    /// Stages what each lane reads.
    fn read(&mut self, request: &Request, mask: Mask, slots: &mut Slots) -> Outcome {
        request.check_alignment(mask)?;
        let (size, global) = (request.size, request.global_lanes(mask));
        let (mut rest, mut used) = (global, 0);
        while rest != 0 {
            let run = Run::take(request, &mut rest, used, slots);
            let (memory, staging) = (&mut *self.machine.memory, &mut self.machine.staging);
            run.transfer(request, slots, |address, staged| {
                memory.read(address, &mut staging[staged], request.access)
            })?;
            used += run.len;
        }
        let mut previous = None;
        for lane in lanes(mask & !global) {
            let location @ (space, offset) = request.locate(lane);
            // Lanes often read the same shared word or kernel argument.
            if previous != Some(location) || space == Space::Local {
                let memory = match space {
                    Space::Shared => &*self.shared,
                    Space::Local => &self.warp.stacks[lane][..request.frame.local_end],
                    Space::Param => self.machine.launch.params,
                    Space::Global | Space::Generic => &[],
                };
                let bytes = memory.get(offset..).and_then(|rest| rest.get(..size));
                copy(
                    &mut self.machine.staging[used..][..size],
                    bytes.ok_or_else(|| request.out_of_bounds(lane))?,
                );
                (previous, used) = (Some(location), used + size);
            }
            slots[lane] = used - size;
        }
        Ok(())
    }

    pub fn store(&mut self, frame: Frame, mask: Mask, place: &Place, values: &[Src]) -> Outcome {
        let request = self.request(Verb::Write, frame, place, values.len());
        request.check_alignment(mask)?;
        let (program, bytes, global) =
            (self.machine.program, place.element_bytes, request.global_lanes(mask));
        let registers = &self.warp.registers;
        let fill = |lane: usize, to: &mut [u8]| {
            for (nth, &value) in values.iter().enumerate() {
                copy(
                    &mut to[nth * bytes..][..bytes],
                    &registers.row(program, frame, value)[lane].to_le_bytes(),
                );
            }
        };
        let (mut rest, mut slots) = (global, [0; WARP_SIZE]);
        while rest != 0 {
            let run = Run::take(&request, &mut rest, 0, &mut slots);
            let (memory, staging) = (&mut *self.machine.memory, &mut self.machine.staging);
            lanes(run.lanes).for_each(|lane| fill(lane, &mut staging[slots[lane]..]));
            run.transfer(&request, &slots, |address, staged| {
                memory.write(address, &staging[staged], request.access)
            })?;
        }
        for lane in lanes(mask & !global) {
            fill(lane, writable(&request, lane, self.shared, &mut self.warp.stacks[lane])?);
        }
        Ok(())
    }

    pub fn atomic(
        &mut self,
        frame: Frame,
        mask: Mask,
        place: &Place,
        f: &AtomicFn,
        dst: Reg,
        inputs: [Src; 2],
    ) -> Outcome {
        let request = self.request(Verb::Update, frame, place, 1);
        request.check_alignment(mask)?;
        let inputs = inputs.map(|src| self.warp.registers.row(self.machine.program, frame, src));
        let (global, mut olds, mut rest) = (request.global_lanes(mask), [0; WARP_SIZE], mask);
        while let Some(first) = lanes(rest).next() {
            let address = request.addresses[first];
            let together = rest & lanes_where(|lane| request.addresses[lane] == address);
            rest &= !together;
            let mut change = |bytes: &mut [u8], space| {
                for lane in lanes(together) {
                    olds[lane] = from_bytes(bytes);
                    copy(bytes, &f(olds[lane], inputs.map(|row| row[lane]), space).to_le_bytes());
                }
            };
            if global >> first & 1 != 0 {
                let updated = self
                    .machine
                    .memory
                    .update(address, request.size, &mut |bytes| change(bytes, Space::Global));
                updated.map_err(|IllegalAddress| request.out_of_bounds(first))?;
            } else {
                change(writable(&request, first, self.shared, &mut [])?, Space::Shared);
            }
        }
        self.warp.registers.set(frame, dst, mask, |lane| olds[lane]);
        Ok(())
    }
}

/// The shared or local bytes that `lane` is to change.
#[inline]
fn writable<'a>(
    request: &Request,
    lane: usize,
    shared: &'a mut [u8],
    stack: &'a mut [u8],
) -> Outcome<&'a mut [u8]> {
    let (space, offset) = request.locate(lane);
    let memory = match space {
        Space::Shared => shared,
        Space::Local if request.verb == Verb::Write => &mut stack[..request.frame.local_end],
        Space::Local | Space::Param => {
            return Err(request.refusal(
                FaultKind::IllegalAddress,
                lane,
                "is not allowed in that memory",
            ));
        }
        Space::Global | Space::Generic => &mut [],
    };
    memory
        .get_mut(offset..)
        .and_then(|rest| rest.get_mut(..request.size))
        .ok_or_else(|| request.out_of_bounds(lane))
}

/// Consecutive lanes that between them touch one unbroken range.
struct Run {
    lanes: Mask,
    address: u64,
    len: usize,
    staged_at: usize,
}

impl Run {
    /// Takes the first run out of `rest`, and gives its lanes slots from `staged_at` on.
    #[inline]
    fn take(request: &Request, rest: &mut Mask, staged_at: usize, slots: &mut Slots) -> Self {
        let (before, size) = (*rest, request.size as u64);
        let address = request.addresses[rest.trailing_zeros() as usize % WARP_SIZE];
        let mut len = 0;
        for lane in lanes(before) {
            let offset = request.addresses[lane].wrapping_sub(address);
            if offset > len {
                break;
            }
            len = len.max(offset + size);
            slots[lane] = staged_at + offset as usize;
            *rest &= *rest - 1;
        }
        Self { lanes: before & !*rest, address, len: len as usize, staged_at }
    }

    /// Moves the run as a whole or, if that is refused, lane by lane to find the culprit.
    #[inline]
    fn transfer(
        &self,
        request: &Request,
        slots: &Slots,
        mut call: impl FnMut(u64, std::ops::Range<usize>) -> Result<(), IllegalAddress>,
    ) -> Outcome {
        if call(self.address, self.staged_at..self.staged_at + self.len).is_ok() {
            return Ok(());
        }
        let mut refused = |&lane: &usize| {
            self.len == request.size
                || call(request.addresses[lane], slots[lane]..slots[lane] + request.size).is_err()
        };
        lanes(self.lanes).find(&mut refused).map_or(Ok(()), |lane| Err(request.out_of_bounds(lane)))
    }
}
