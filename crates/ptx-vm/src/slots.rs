//! Works out, when a function first runs, which of its registers can share storage.
//!
//! Compilers give every intermediate value its own register. For a block that is kilobytes each, so
//! without sharing they would not stay in the CPU's cache.

use crate::ir::{
    Body, Compute, Control, Instruction, Late, Law, Op, Program, RegisterSlot, Slots, Space, Src,
};

impl Program {
    #[inline]
    pub fn slots(&self, function: usize) -> &Slots {
        let function = &self.functions[function];
        function.slots.get_or_init(|| match function.body {
            Body::Code { start, end } => assign(&self.code[start..end], function.registers),
            _ => assign(&[], 0),
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Read,
    Write,
    /// By a guarded instruction, which leaves the other threads' values.
    WriteSome,
    /// Read or written after other threads may have run.
    Deferred,
}

/// Visits an instruction's registers, the reads first.
fn visit(instruction: &Instruction, mut each: impl FnMut(u32, Use)) {
    let (mut reads, mut writes) = (Vec::new(), Vec::new());
    reads.extend(instruction.guard.map(|guard| Src::from(guard.predicate)));
    let mut uses =
        [Use::Read, if instruction.guard.is_some() { Use::WriteSome } else { Use::Write }];
    match &instruction.op {
        Op::Compute(compute) => {
            reads.extend(compute.inputs());
            writes.push(compute.dst);
        }
        Op::WarpWide(op) => {
            reads.extend(&op.inputs);
            writes.extend(&op.outputs);
        }
        Op::Fetch { dst, .. } => writes.push(*dst),
        Op::Load { place, dsts } => {
            reads.push(place.base);
            writes.extend(dsts);
        }
        Op::Store { place, values } => reads.extend(values.iter().chain([&place.base])),
        Op::Atomic { place, dst, inputs, .. } => {
            reads.extend(inputs.iter().chain([&place.base]));
            writes.push(*dst);
        }
        Op::Fence { .. } => {}
        Op::Control(Control::GrowStack { dst, bytes, .. }) => {
            reads.push(*bytes);
            writes.push(*dst);
        }
        Op::Control(Control::RestoreStack(pointer)) => reads.push(*pointer),
        Op::Control(Control::Collective(collective)) => {
            reads.extend(collective.inputs.iter().chain([&collective.members]));
            writes.extend(collective.outputs.iter().flatten());
            uses[1] = Use::Deferred;
        }
        // Threads that disagree on an operand of these run the instruction again, later.
        Op::Control(Control::Switch { index: operand, .. }) => {
            reads.push(*operand);
            uses[0] = Use::Deferred;
        }
        Op::Control(Control::Call(call)) => {
            reads.push(call.callee);
            uses[0] = Use::Deferred;
        }
        Op::Control(Control::Barrier(barrier)) => {
            reads.extend(barrier.threads.into_iter().chain([barrier.id]));
            reads.extend(barrier.reduction.map(|(_, vote, _)| vote));
            writes.extend(barrier.reduction.map(|(_, _, dst)| dst));
            uses = [Use::Deferred; 2];
        }
        Op::Control(
            Control::Branch(_) | Control::Return | Control::Exit | Control::Trap | Control::Sleep,
        ) => {}
    }
    for read in reads {
        if let Src::Reg(index) = read {
            each(index, uses[0]);
        }
    }
    writes.into_iter().for_each(|write| each(write.index, uses[1]));
}

#[derive(Clone, Copy, Default)]
struct Life {
    /// The basic block that used it last, counted from 1.
    block: usize,
    spans_blocks: bool,
    is_lasting: bool,
    is_read: bool,
    last_use: usize,
}

impl Life {
    fn shares(self) -> bool {
        !self.is_lasting && !self.spans_blocks
    }
}

fn assign(code: &[Instruction], registers: usize) -> Slots {
    let (mut lives, mut block) = (vec![Life::default(); registers], 1);
    for (at, instruction) in code.iter().enumerate() {
        block += usize::from(instruction.is_join);
        visit(instruction, |index, how| {
            let life = &mut lives[index as usize];
            let is_first = life.block != block;
            life.is_lasting |= how == Use::Deferred || is_first && how != Use::Write;
            life.spans_blocks |= is_first && life.block != 0;
            life.is_read |= matches!(how, Use::Read | Use::Deferred);
            (life.block, life.last_use) = (block, at);
        });
        block += usize::from(matches!(instruction.op, Op::Control(_)));
    }

    let (mut indices, mut free, mut count) = (vec![None; registers], Vec::new(), 0);
    let mut ending = Vec::new();
    for (at, instruction) in code.iter().enumerate() {
        // The copy of a value that is not used again takes over its storage, and so moves nothing.
        if let Op::Compute(Compute { law: Law::Copy, dst, inputs: [Src::Reg(src), ..], .. }) =
            instruction.op
            && let [from, to] = [src, dst.index].map(|index| index as usize)
            && lives[from].shares()
            && lives[from].last_use == at
            && lives[to].shares()
            && lives[to].last_use > at
            && indices[to].is_none()
        {
            indices[to] = indices[from];
            continue;
        }
        visit(instruction, |index, _| {
            let (life, shares) = (lives[index as usize], lives[index as usize].shares());
            let slot = *indices[index as usize].get_or_insert_with(|| {
                free.pop_if(|_| shares).unwrap_or_else(|| {
                    count += 1;
                    count - 1
                })
            });
            if shares && life.last_use == at && !ending.contains(&slot) {
                ending.push(slot);
            }
        });
        free.append(&mut ending);
    }
    let slot = |(life, index): (Life, Option<u32>)| RegisterSlot {
        index: index.unwrap_or(0),
        is_temporary: !life.is_lasting,
        is_read: life.is_read,
    };
    let needs_block = |instruction: &Instruction| match &instruction.op {
        Op::Control(control) => matches!(control, Control::Call(_) | Control::Barrier(_)),
        Op::Fetch { value, .. } => matches!(value, Late::SharedAddress(_)),
        Op::Load { place, .. } | Op::Store { place, .. } | Op::Atomic { place, .. } => {
            place.space == Space::Shared
        }
        _ => false,
    };
    let of = lives.into_iter().zip(indices).map(slot).collect();
    Slots { of, count: count as usize, ignores_blocks: !code.iter().any(needs_block) }
}
