//! Decides which of a warp's diverged lanes run first.
//!
//! Instructions are ranked in reverse postorder, which puts both sides of a branch before the place
//! where they join, wherever the compiler laid them out. Running the lowest rank first then brings
//! lanes back together.

use crate::ir::{Control, Instruction, Op};

/// Sets the rank and join flag of each instruction of the function at `start`, which ends in a return.
pub fn rank(code: &mut [Instruction], start: usize) {
    enum Visit {
        Enter(usize),
        Leave(usize),
    }
    let mut next_rank = (start + code.len()) as u32;
    let mut seen = vec![false; code.len()];
    let mut stack = vec![Visit::Enter(0)];
    let mut successors = Vec::new();
    while let Some(visit) = stack.pop() {
        match visit {
            Visit::Leave(at) => {
                next_rank -= 1;
                code[at].rank = next_rank;
            }
            Visit::Enter(at) if seen[at] => {}
            Visit::Enter(at) => {
                seen[at] = true;
                stack.push(Visit::Leave(at));
                let (targets, falls_through) = match &code[at].op {
                    Op::Control(Control::Branch(target)) => (std::slice::from_ref(target), false),
                    Op::Control(Control::Switch { targets, .. }) => (&**targets, false),
                    Op::Control(Control::Return | Control::Exit | Control::Trap) => {
                        (&[][..], false)
                    }
                    _ => (&[][..], true),
                };
                successors.extend(targets.iter().map(|target| target - start));
                for &target in &successors {
                    code[target].is_join = true;
                }
                if falls_through || code[at].guard.is_some() {
                    successors.push(at + 1);
                }
                // The latest in the text is entered first, so a loop's exit ranks after its body.
                successors.sort_unstable();
                stack.extend(successors.drain(..).map(Visit::Enter));
            }
        }
    }
}
