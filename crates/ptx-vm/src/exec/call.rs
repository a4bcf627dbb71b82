//! Calls to device functions, and to the two that the driver supplies.

use super::step::Runner;
use super::warp::{Frame, Strand};
use super::{Outcome, printf, stop};
use crate::ir::{Body, Call, Control, Mask, Op, Row, Slot, lanes, window};
use crate::{FaultKind, limits};

impl Runner<'_, '_> {
    pub fn call(&mut self, strand: &mut Strand, call: &Call) -> Outcome {
        let address = self.agree_on(strand, call.callee);
        let (lane, caller) = (strand.first_lane(), strand.frame);
        let functions = &self.machine.program.functions;
        let index = usize::try_from(address.wrapping_sub(window::FUNCTIONS)).unwrap_or(usize::MAX);
        let Some(function) = functions.get(index) else {
            let message = format!("a call to {address:#x}, which is not a function");
            return Err(stop(FaultKind::IllegalAddress, lane, message).at(address));
        };
        if !call.suits(function) {
            let message = format!("the call's arguments do not match `{}`", function.name);
            return Err(stop(FaultKind::IllegalInstruction, lane, message));
        }
        let start = match function.body {
            Body::Code { start } if function.is_callable => start,
            Body::Printf => return self.print(strand, call),
            Body::AssertFail => return self.fail_assertion(strand, call),
            _ => {
                let message = format!("a call to `{}` is not supported", function.name);
                return Err(stop(FaultKind::Unsupported, lane, message));
            }
        };

        let local_start = caller.local_end.next_multiple_of(function.frame_align);
        let frame = Frame {
            function: index,
            first_register: caller.first_register + functions[caller.function].registers,
            local_start,
            local_end: local_start + function.frame_bytes,
        };
        for (what, used, limit) in [
            ("nested calls", strand.callers.len() + 1, limits::CALL_DEPTH),
            ("bytes of stack", frame.local_end, limits::LOCAL_BYTES),
            (
                "registers on the stack",
                frame.first_register + function.registers,
                limits::STACK_REGISTERS,
            ),
        ] {
            if used > limit {
                let message = format!("{used} {what} exceed the limit of {limit}");
                return Err(stop(FaultKind::StackOverflow, lane, message));
            }
        }
        self.warp.reserve(frame, function, strand.mask);
        self.pass(strand.mask, (caller, &call.arguments), (frame, &function.params));
        strand.callers.push((strand.pc, caller));
        (strand.pc, strand.frame) = (start, frame);
        Ok(())
    }

    pub fn return_to_caller(&mut self, strand: &mut Strand) {
        let Some((pc, caller)) = strand.callers.pop() else { return };
        let program = self.machine.program;
        if let Op::Control(Control::Call(call)) = &program.code[pc].op {
            let results = &program.functions[strand.frame.function].results;
            self.pass(strand.mask, (strand.frame, results), (caller, &call.results));
        }
        (strand.pc, strand.frame) = (pc + 1, caller);
    }

    /// Copies arguments or results from one frame to another.
    fn pass(&mut self, mask: Mask, from: (Frame, &[Slot]), to: (Frame, &[Slot])) {
        for (source, target) in from.1.iter().zip(to.1) {
            let start = from.0.local_start + source.offset;
            self.machine.executed += (source.size / size_of::<Row>()) as u64;
            for lane in lanes(mask) {
                self.warp.stacks[lane]
                    .copy_within(start..start + source.size, to.0.local_start + target.offset);
            }
        }
    }

    fn argument(&self, frame: Frame, lane: usize, slot: Slot) -> u64 {
        super::access::from_bytes(
            &self.warp.stacks[lane][frame.local_start + slot.offset..][..slot.size],
        )
    }

    fn print(&mut self, strand: &mut Strand, call: &Call) -> Outcome {
        let frame = strand.frame;
        for lane in lanes(strand.mask) {
            let [format, arguments] =
                [0, 1].map(|nth| self.argument(frame, lane, call.arguments[nth]));
            let mut read = |address, size| self.read_scalar(frame, lane, address, size);
            let (text, count) = printf::format(&mut read, format, arguments, lane)?;
            self.machine.executed += text.len() as u64;
            self.machine.memory.print(&text);
            let result = frame.local_start + call.results[0].offset;
            self.warp.stacks[lane][result..][..4].copy_from_slice(&count.to_le_bytes());
        }
        strand.pc += 1;
        Ok(())
    }

    fn fail_assertion(&mut self, strand: &Strand, call: &Call) -> Outcome {
        let (frame, lane) = (strand.frame, strand.first_lane());
        let [condition, file, line, function] =
            [0, 1, 2, 3].map(|nth| self.argument(frame, lane, call.arguments[nth]));
        let [condition, file, function] = [condition, file, function].map(|address| {
            let mut read = |address, size| self.read_scalar(frame, lane, address, size);
            let bytes =
                printf::string(&mut read, address, usize::MAX).unwrap_or_else(|_| b"?".to_vec());
            String::from_utf8_lossy(&bytes).into_owned()
        });
        let message = format!("assertion `{condition}` failed at {file}:{line}, in {function}");
        Err(stop(FaultKind::Assert, lane, message))
    }
}
