//! Barriers, and the instructions through which the lanes of a warp exchange values.

use super::Decoder;
use crate::error::Parsed;
use crate::ir::{Barrier, Collective, Control, Exchange, Late, Op, Reduction, Shuffle, Src, Tally};
use crate::parse::operand::Operand;
use crate::types::Type;

const B32: Type = Type::B32;

impl<'a> Decoder<'_, 'a> {
    fn sync_lanes(&mut self, members: Src) {
        let (exchange, inputs, outputs) = (Exchange::Sync, [Src::ZERO; 3], [None; 2]);
        let sync = Collective { exchange, members, inputs, outputs };
        self.emit(Op::Control(Control::Collective(Box::new(sync))));
    }

    /// Waits for every lane of the warp.
    pub(super) fn gather_warp(&mut self) {
        let members = self.parser.constant(u32::MAX.into());
        self.sync_lanes(members);
    }

    /// The leader is the lowest lane that takes part.
    pub(super) fn elect(&mut self) -> Parsed<()> {
        self.one_of("sync")?;
        let [dsts, members] = self.operands()?;
        let (members, leader) = (self.src(&members, B32)?, self.scratch(32));
        let (dst, is_leader) = self.dst_and_predicate(&dsts, B32)?;
        let is_leader = is_leader.ok_or_else(|| self.malformed("`elect` writes `d|p`"))?;
        let lane = self.fetch(Late::Lane, 32);
        self.control(Control::Collective(Box::new(Collective {
            exchange: Exchange::Reduce(Reduction::Min { signed: false }),
            members,
            inputs: [lane, Src::ZERO, Src::ZERO],
            outputs: [Some(leader), None],
        })))?;
        self.copy(dst, leader.into());
        self.compute_rare(is_leader, [leader.into(), lane], |[a, b]| (a == b).into());
        Ok(())
    }

    pub(super) fn barrier(&mut self) -> Parsed<()> {
        if self.flag("warp") {
            self.one_of("sync")?;
            let [members] = self.operands()?;
            let members = self.src(&members, B32)?;
            self.sync_lanes(members);
            return Ok(());
        }
        self.take("cta");
        let is_aligned = self.flag("aligned") || self.opcode == "bar";
        let kind = self.one_of("sync arrive red")?;
        let tally = match kind {
            "red" => Some(match self.one_of("popc and or")? {
                "popc" => (Tally::Count, self.ty("u32")?),
                "and" => (Tally::All, self.ty("pred")?),
                _ => (Tally::Any, self.ty("pred")?),
            }),
            _ => None,
        };
        let operands = self.operand_list()?;
        let (reduction, rest) = match (tally, &operands[..]) {
            (Some((tally, ty)), [dst, rest @ .., vote]) => {
                (Some((tally, self.src(vote, Type::PRED)?, self.dst(dst, ty)?)), rest)
            }
            (Some(_), _) => return Err(self.wrong_operand_count(operands.len())),
            (None, rest) => (None, rest),
        };
        let (id, threads) = match rest {
            [id] if kind != "arrive" => (self.src(id, B32)?, None),
            [id, threads] => (self.src(id, B32)?, Some(self.src(threads, B32)?)),
            _ => return Err(self.wrong_operand_count(operands.len())),
        };
        self.control(Control::Barrier(Box::new(Barrier {
            id,
            threads,
            waits: kind != "arrive",
            is_aligned,
            reduction,
        })))
    }

    pub(super) fn active_mask(&mut self) -> Parsed<()> {
        let ty = self.ty("b32")?;
        let (dst, []) = self.signature(ty, [])?;
        self.emit(Op::Fetch { dst, value: Late::ActiveMask });
        Ok(())
    }

    /// Finishes an exchange that gives a `result` from inputs of the given `types`.
    fn collective(&mut self, exchange: Exchange, result: Type, types: &[Type]) -> Parsed<()> {
        let synchronizes = self.flag("sync");
        let operands = self.operand_list()?;
        if operands.len() != 1 + types.len() + usize::from(synchronizes) {
            return Err(self.wrong_operand_count(operands.len()));
        }
        let mut inputs = [Src::ZERO; 3];
        for ((input, operand), &ty) in inputs.iter_mut().zip(&operands[1..]).zip(types) {
            *input = self.src(operand, ty)?;
        }
        let members = match operands.get(1 + types.len()) {
            Some(members) => self.src(members, B32)?,
            // The forms from before `.sync` involve whichever lanes are running together.
            None => {
                let dst = self.scratch(32);
                self.emit(Op::Fetch { dst, value: Late::ActiveMask });
                dst.into()
            }
        };
        let has_predicate = matches!(exchange, Exchange::Shuffle(_) | Exchange::MatchAll);
        let (value, predicate) = match &operands[0] {
            pair @ Operand::Pair(..) if has_predicate => self.dst_and_predicate(pair, result)?,
            single => (self.dst(single, result)?, None),
        };
        let outputs = [Some(value), predicate];
        self.control(Control::Collective(Box::new(Collective {
            exchange,
            members,
            inputs,
            outputs,
        })))
    }

    pub(super) fn shuffle(&mut self) -> Parsed<()> {
        let shuffle = match self.one_of("up down bfly idx")? {
            "up" => Shuffle::Up,
            "down" => Shuffle::Down,
            "bfly" => Shuffle::Butterfly,
            _ => Shuffle::Index,
        };
        self.ty("b32")?;
        self.collective(Exchange::Shuffle(shuffle), B32, &[B32; 3])
    }

    pub(super) fn vote(&mut self) -> Parsed<()> {
        let (exchange, result, input) = match self.opcode {
            "vote" => {
                let (exchange, result) = match self.one_of("all any uni ballot")? {
                    "all" => (Exchange::Reduce(Reduction::And), "pred"),
                    "any" => (Exchange::Reduce(Reduction::Or), "pred"),
                    "uni" => (Exchange::Uniform, "pred"),
                    _ => (Exchange::Ballot, "b32"),
                };
                (exchange, self.ty(result)?, Type::PRED)
            }
            "match" => {
                let any = self.one_of("any all")? == "any";
                (
                    if any { Exchange::MatchAny } else { Exchange::MatchAll },
                    B32,
                    self.ty("b32 b64")?,
                )
            }
            _ => {
                let signed = self.ty("u32 s32 b32")?.is_signed();
                let reduction = match self.one_of("add and or xor min max")? {
                    "add" => Reduction::Add,
                    "and" => Reduction::And,
                    "or" => Reduction::Or,
                    "xor" => Reduction::Xor,
                    "min" => Reduction::Min { signed },
                    _ => Reduction::Max { signed },
                };
                (Exchange::Reduce(reduction), B32, B32)
            }
        };
        self.collective(exchange, result, &[input])
    }
}
