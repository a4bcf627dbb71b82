//! Calls to device functions, and to those that the driver supplies.

use super::step::Runner;
use super::strand::{Frame, Strand};
use super::threads::Threads;
use super::{Outcome, printf, stop};
use crate::ir::{Body, Call, Control, Op, Slot, window};
use crate::{FaultKind, limits};

impl Runner<'_, '_> {
    pub fn call(&mut self, strand: &mut Strand, call: &Call) -> Outcome {
        let address = self.agree_on(strand, call.callee);
        let (thread, caller) = (strand.threads.first(), strand.frame);
        let functions = &self.machine.program.functions;
        let index = usize::try_from(address.wrapping_sub(window::FUNCTIONS)).unwrap_or(usize::MAX);
        let Some(function) = functions.get(index) else {
            let message = format!("a call to {address:#x}, which is not a function");
            return Err(stop(FaultKind::IllegalAddress, thread, message).at(address));
        };
        if !call.suits(function) {
            let message = format!("the call's arguments do not match `{}`", function.name);
            return Err(stop(FaultKind::IllegalInstruction, thread, message));
        }
        let start = match function.body {
            Body::Code { start, .. } if function.is_callable => start,
            Body::Printf => return self.print(strand, call),
            Body::Malloc => return self.malloc(strand, call),
            Body::Free => return self.free(strand, call),
            Body::AssertFail => return self.fail_assertion(strand, call),
            _ => {
                let message = format!("a call to `{}` is not supported", function.name);
                return Err(stop(FaultKind::Unsupported, thread, message));
            }
        };

        let frames = strand.callers.iter().map(|(_, frame)| frame).chain([&caller]);
        let depth = frames.filter(|frame| frame.function == index).count();
        let frame = self.workspace.frame(self.machine.program, index, depth, caller);
        for (what, used, limit) in [
            ("nested calls", strand.callers.len() + 1, limits::CALL_DEPTH),
            ("bytes of stack", frame.local_end, limits::LOCAL_BYTES),
            ("registers on the stack", frame.stacked_registers, limits::STACK_REGISTERS),
            ("registers in all calls so far", self.workspace.values, limits::CALLED_REGISTERS),
        ] {
            if used > limit {
                let message = format!("{used} {what} exceed the limit of {limit}");
                return Err(stop(FaultKind::StackOverflow, thread, message));
            }
        }
        self.block.reserve(self.workspace, frame, &strand.threads);
        self.pass(&strand.threads, (caller, &call.arguments), (frame, &function.params));
        strand.callers.push((strand.pc, caller));
        (strand.pc, strand.frame) = (start, frame);
        Ok(())
    }

    pub fn return_to_caller(&mut self, strand: &mut Strand) {
        let Some((pc, caller)) = strand.callers.pop() else { return };
        let program = self.machine.program;
        if let Op::Control(Control::Call(call)) = &program.code[pc].op {
            let results = &program.functions[strand.frame.function].results;
            self.pass(&strand.threads, (strand.frame, results), (caller, &call.results));
        }
        (strand.pc, strand.frame) = (pc + 1, caller);
    }

    /// Copies arguments or results from one frame to another.
    fn pass(&mut self, threads: &Threads, from: (Frame, &[Slot]), to: (Frame, &[Slot])) {
        for (source, target) in from.1.iter().zip(to.1) {
            let start = from.0.local_start + source.offset;
            self.executed += u64::from(threads.count()) * (source.size >> 10) as u64;
            for thread in threads.iter() {
                self.block.stacks[thread]
                    .copy_within(start..start + source.size, to.0.local_start + target.offset);
            }
        }
    }

    pub fn argument(&self, frame: Frame, thread: usize, slot: Slot) -> u64 {
        super::transfer::from_bytes(
            &self.block.stacks[thread][frame.local_start + slot.offset..][..slot.size],
        )
    }

    fn print(&mut self, strand: &mut Strand, call: &Call) -> Outcome {
        let frame = strand.frame;
        for thread in strand.threads.iter() {
            let [format, arguments] =
                [0, 1].map(|nth| self.argument(frame, thread, call.arguments[nth]));
            let mut read = |address, size| self.read_scalar(strand, thread, address, size);
            let (text, count) = printf::format(&mut read, format, arguments, thread)?;
            self.executed += text.len() as u64;
            self.machine.memory.lock().print(&text);
            let result = frame.local_start + call.results[0].offset;
            self.block.stacks[thread][result..][..4].copy_from_slice(&count.to_le_bytes());
        }
        strand.pc += 1;
        Ok(())
    }

    fn fail_assertion(&mut self, strand: &Strand, call: &Call) -> Outcome {
        let (frame, thread) = (strand.frame, strand.threads.first());
        let [condition, file, line, function] =
            [0, 1, 2, 3].map(|nth| self.argument(frame, thread, call.arguments[nth]));
        let [condition, file, function] = [condition, file, function].map(|address| {
            let mut read = |address, size| self.read_scalar(strand, thread, address, size);
            let bytes =
                printf::string(&mut read, address, usize::MAX).unwrap_or_else(|_| b"?".to_vec());
            String::from_utf8_lossy(&bytes).into_owned()
        });
        let message = format!("assertion `{condition}` failed at {file}:{line}, in {function}");
        Err(stop(FaultKind::Assert, thread, message))
    }
}
