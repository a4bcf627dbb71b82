//! `mbarrier`, as atomic updates of its 64 bits. It does not count the bytes of bulk copies.

use super::Decoder;
use crate::bits::ones;
use crate::error::Parsed;
use crate::ir::{Access, Control, Op, Place, Reg, Space, Src};
use crate::types::Type;

/// From the lowest bit: the arrivals that the phase still needs, those that each phase starts with,
/// and the phase's parity.
const COUNT_BITS: u32 = 20;
const PARITY_BIT: u32 = 2 * COUNT_BITS;

fn pack(pending: u64, expected: u64, parity: u64) -> u64 {
    let count = |count: u64| count & ones(COUNT_BITS);
    parity << PARITY_BIT | count(expected) << COUNT_BITS | count(pending)
}

fn unpack(state: u64) -> [u64; 3] {
    [state & ones(COUNT_BITS), state >> COUNT_BITS & ones(COUNT_BITS), state >> PARITY_BIT & 1]
}

/// The state after `count` arrivals, of which `dropped` take no part in later phases.
fn after_arrivals(state: u64, count: u64, dropped: u64) -> u64 {
    let [pending, expected, parity] = unpack(state);
    match (pending.saturating_sub(count), expected.saturating_sub(dropped)) {
        (0, expected) => pack(expected, expected, parity ^ 1),
        (pending, expected) => pack(pending, expected, parity),
    }
}

impl Decoder<'_, '_> {
    pub(super) fn mbarrier(&mut self) -> Parsed<()> {
        let operation =
            self.one_of("init inval arrive arrive_drop test_wait try_wait pending_count")?;
        let (space, ty) = (self.space("shared shared::cta"), self.ty("b64")?);
        match operation {
            "init" => {
                let [address, count] = self.operands()?;
                let (count, state) = (self.src(&count, Type::B32)?, self.scratch(64));
                self.compute_rare(state, [count], |[count]| pack(count, count, 0));
                let place = self.place(&address, space, ty.bytes(), Access::Plain)?;
                self.emit(Op::Store { place, values: [state.into()].into() });
                Ok(())
            }
            "inval" => self.operands::<1>().map(drop),
            "pending_count" => self.map_rare(Type::B32, [ty], |[state]| unpack(state)[0]),
            "arrive" | "arrive_drop" => self.arrive(space, operation == "arrive_drop"),
            _ => self.test_phase(space),
        }
    }

    fn arrive(&mut self, space: Space, drops: bool) -> Parsed<()> {
        self.take("noComplete");
        let order = self.take("release relaxed").or(Some("release"));
        self.take("cta");
        let operands = self.operand_list()?;
        let (dst, address, count) = match &operands[..] {
            [dst, address] => (dst, address, self.parser.constant(1)),
            [dst, address, count] => (dst, address, self.src(count, Type::B32)?),
            _ => return Err(self.wrong_operand_count(operands.len())),
        };
        let place = self.place(address, space, 8, Access::Atomic)?;
        let dst = self.dst(dst, Type::B64)?;
        if order == Some("release") {
            self.emit(Op::Fence { beyond_block: false });
        }
        self.count_arrivals(dst, place, [count, if drops { count } else { Src::ZERO }]);
        Ok(())
    }

    /// Traps if the phase has room for fewer.
    fn count_arrivals(&mut self, dst: Reg, place: Place, inputs: [Src; 2]) {
        let f = Box::new(|old, [count, dropped]: [u64; 2], _| after_arrivals(old, count, dropped));
        self.emit(Op::Atomic { place, f, dst, inputs });
        let is_excess = self.scratch(1);
        self.compute_rare(is_excess, [dst.into(), inputs[0]], |[old, count]| {
            (count > unpack(old)[0]).into()
        });
        self.only_where(is_excess, |it| it.emit(Op::Control(Control::Trap)));
    }

    fn test_phase(&mut self, space: Space) -> Parsed<()> {
        let is_parity = self.flag("parity");
        self.take("acquire relaxed");
        self.take("cta");
        let operands = self.operand_list()?;
        // A fourth only suggests how long to sleep.
        let ([dst, address, phase] | [dst, address, phase, _]) = &operands[..] else {
            return Err(self.wrong_operand_count(operands.len()));
        };
        let (ty, bit) = if is_parity { (Type::B32, 0) } else { (Type::B64, PARITY_BIT) };
        let (phase, state) = (self.src(phase, ty)?, self.scratch(64));
        let place = self.place(address, space, 8, Access::Atomic)?;
        self.emit(Op::Load { place, dsts: [state].into() });
        let dst = self.dst(dst, Type::PRED)?;
        self.compute_rare(dst, [state.into(), phase], move |[state, phase]| {
            unpack(state)[2] ^ phase >> bit
        });
        Ok(())
    }

    /// `cp.async.mbarrier.arrive`. The copies are done already, so its arrival comes at once, and
    /// without `.noinc` it first raises the count by as much.
    pub(super) fn arrive_after_copies(&mut self) -> Parsed<()> {
        self.one_of("arrive")?;
        let (counts, space) = (self.flag("noinc"), self.space("shared shared::cta"));
        self.ty("b64")?;
        let [address] = self.operands()?;
        let place = self.place(&address, space, 8, Access::Atomic)?;
        self.emit(Op::Fence { beyond_block: false });
        if counts {
            let (old, one) = (self.scratch(64), self.parser.constant(1));
            self.count_arrivals(old, place, [one, Src::ZERO]);
        }
        Ok(())
    }
}
