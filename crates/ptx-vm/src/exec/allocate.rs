//! Memory that a kernel allocates as it runs: on its stack, and from the embedder's heap.
//!
//! The threads of a strand have one stack pointer, so each gets as much as the one that asks for most.

use super::offsets::Value;
use super::step::Runner;
use super::strand::Strand;
use super::threads::Active;
use super::{Outcome, stop};
use crate::ir::{Call, Reg, Src};
use crate::{FaultKind, limits};

impl Runner<'_, '_> {
    fn greatest(&self, strand: &Strand, src: Src) -> u64 {
        strand.threads.iter().map(|thread| self.operand(src, thread)).max().unwrap_or(0)
    }

    pub fn grow_stack(
        &mut self,
        strand: &mut Strand,
        dst: Reg,
        bytes: Src,
        align: usize,
        active: &Active,
    ) -> Outcome {
        let start = strand.frame.local_end.next_multiple_of(align) as u64;
        let (end, limit) =
            (start.saturating_add(self.greatest(strand, bytes)), limits::LOCAL_BYTES);
        if end > limit as u64 {
            let message = format!("{end} bytes of stack exceed the limit of {limit}");
            return Err(stop(FaultKind::StackOverflow, strand.threads.first(), message));
        }
        strand.frame.local_end = end as usize;
        // Any other thread may join the strand later, and take on its stack pointer.
        self.block.reserve(self.workspace, strand.frame, &self.workspace.all_threads);
        self.set(dst, Value::uniform(start), active);
        strand.pc += 1;
        Ok(())
    }

    pub fn restore_stack(&mut self, strand: &mut Strand, pointer: Src) -> Outcome {
        let (end, frame) = (self.greatest(strand, pointer), strand.frame);
        let least = frame.local_start + self.machine.program.functions[frame.function].frame_bytes;
        if !(least as u64..=frame.local_end as u64).contains(&end) {
            let message = format!("{end:#x} is not a stack pointer that this call has saved");
            return Err(stop(FaultKind::IllegalInstruction, strand.threads.first(), message));
        }
        strand.frame.local_end = end as usize;
        strand.pc += 1;
        Ok(())
    }

    pub fn malloc(&mut self, strand: &mut Strand, call: &Call) -> Outcome {
        for thread in strand.threads.iter() {
            let bytes = self.argument(strand.frame, thread, call.arguments[0]);
            let address = self.machine.memory.lock().malloc(bytes).ok_or_else(|| {
                stop(FaultKind::Unsupported, thread, "`malloc` is not supported in this memory")
            })?;
            let result = strand.frame.local_start + call.results[0].offset;
            self.block.stacks[thread][result..][..8].copy_from_slice(&address.to_le_bytes());
        }
        strand.pc += 1;
        Ok(())
    }

    pub fn free(&mut self, strand: &mut Strand, call: &Call) -> Outcome {
        for thread in strand.threads.iter() {
            let address = self.argument(strand.frame, thread, call.arguments[0]);
            if address != 0 && !self.machine.memory.lock().free(address) {
                let message = format!("`free` of {address:#x}, which is not a live allocation");
                return Err(stop(FaultKind::IllegalAddress, thread, message).at(address));
            }
        }
        // A later access then has to ask for its region again, and is refused.
        *self.regions = super::access::Regions::new(self.machine);
        strand.pc += 1;
        Ok(())
    }
}
