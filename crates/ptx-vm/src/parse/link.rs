//! Works out what each kernel can reach: its shared memory, and anything that keeps it from running.

use std::collections::{BTreeSet, HashSet};

use super::{Linked, Parser};
use crate::declared::Entry;
use crate::error::Parsed;
use crate::ir::Body;
use crate::{ParseError, limits};

impl Parser<'_> {
    pub(super) fn link(mut self, target: u32) -> Parsed<Linked> {
        let mut entries = std::mem::take(&mut self.entries);
        let mut steps = 0;
        for entry in &mut entries {
            let shared = self.explore(entry, &mut steps);
            self.lexer.limit("steps to follow every kernel's calls", steps, limits::LINK_STEPS)?;
            self.lay_out_shared(entry, &shared)?;
        }
        self.program.variable_count = self.variables.len();
        let Self { version, program, variables, .. } = self;
        Ok(Linked { version, target, program, entries, variables })
    }

    /// Notes why `entry` cannot run, if so, and returns the shared variables that it can reach.
    fn explore(&self, entry: &mut Entry, steps: &mut usize) -> BTreeSet<usize> {
        let mut shared = BTreeSet::new();
        let mut seen = HashSet::from([entry.function]);
        let mut pending = vec![entry.function];
        let mut pointers_followed = false;
        while let Some(index) = pending.pop() {
            let uses = &self.uses[index];
            *steps += 1 + uses.callees.len() + uses.shared.len();
            shared.extend(&uses.shared);
            if entry.unsupported.is_none() {
                entry.unsupported.clone_from(&uses.unsupported);
            }
            for &(callee, line) in &uses.callees {
                let function = &self.program.functions[callee];
                if function.body == Body::Missing && entry.unsupported.is_none() {
                    let what = format!("a call to the external function `{:.200}`", function.name);
                    entry.unsupported = Some(ParseError::unsupported(line, what));
                }
                pending.extend(seen.insert(callee).then_some(callee));
            }
            if uses.calls_pointers && !std::mem::replace(&mut pointers_followed, true) {
                *steps += self.address_taken.len();
                pending.extend(self.address_taken.iter().filter(|&&callee| seen.insert(callee)));
            }
        }
        shared
    }

    /// Static variables come first. Every dynamic one starts where they end.
    fn lay_out_shared(&self, entry: &mut Entry, variables: &BTreeSet<usize>) -> Parsed<()> {
        let (dynamic, fixed): (Vec<usize>, _) =
            variables.iter().partition(|&&index| self.shared[index].size == 0);
        let mut end = 0usize;
        for index in fixed {
            let offset = end.next_multiple_of(self.shared[index].align);
            end = offset + self.shared[index].size;
            entry.shared_offsets.push((index, offset));
            if end > limits::STATIC_SHARED_BYTES {
                let line = self.program.functions[entry.function].line;
                let what = "bytes of static shared memory";
                return Err(ParseError::over_limit(line, what, end, limits::STATIC_SHARED_BYTES));
            }
        }
        entry.static_shared_bytes = end;
        // Programs cast the dynamic array to wider types, counting on 16 bytes of alignment.
        let align = dynamic.iter().map(|&index| self.shared[index].align.max(16)).max();
        entry.dynamic_shared_start = end.next_multiple_of(align.unwrap_or(1));
        let start = entry.dynamic_shared_start;
        entry.shared_offsets.extend(dynamic.into_iter().map(|index| (index, start)));
        entry.shared_offsets.sort_unstable();
        Ok(())
    }
}
