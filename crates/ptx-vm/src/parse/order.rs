//! Decides which of a block's diverged threads run first.
//!
//! Instructions are ranked in reverse postorder, which puts both sides of a branch before the place
//! where they join, wherever the compiler laid them out. Running the lowest rank first then brings
//! threads back together.

use crate::ir::Instruction;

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
                successors.extend(code[at].successors(start + at).map(|next| next - start));
                for &target in &successors[..code[at].targets().len()] {
                    code[target].is_join = true;
                }
                // The latest in the text is entered first, so a loop's exit ranks after its body.
                successors.sort_unstable();
                stack.extend(successors.drain(..).map(Visit::Enter));
            }
        }
    }
}
