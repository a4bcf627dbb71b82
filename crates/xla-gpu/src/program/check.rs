//! Turning drafts into thunks, and refusing those with a mistake.

use std::collections::BTreeMap;

use se_memory::{DeviceAddress, Kernel, LaunchDims, Platform};
use se_platform::{Access, RawArguments};

use super::builder::Vars;
use super::invalid;
use super::operands::Operand;
use super::steps::Draft;
use super::thunk::{Action, Argument, Binding, Loop, Role, Slot, Thunk, Touch};
use crate::Result;

/// What is known of a slot at one point of the program.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Contents {
    Unwritten,
    /// Written only in a loop that may run zero times.
    Doubtful,
    Written,
}

pub(super) struct Checker<'a> {
    vars: &'a Vars,
    slots: &'a [Slot],
    contents: Vec<Contents>,
}

impl<'a> Checker<'a> {
    pub(super) fn check(
        vars: &'a Vars,
        slots: &'a [Slot],
        drafts: Vec<Draft>,
    ) -> Result<Vec<Thunk>> {
        let at_start = |slot: &Slot| match slot.role {
            Role::Result | Role::Temporary if slot.bytes > 0 => Contents::Unwritten,
            _ => Contents::Written,
        };
        let mut checker = Self { vars, slots, contents: slots.iter().map(at_start).collect() };
        let thunks = checker.check_block(drafts, "")?;
        for slot in (0..slots.len()).filter(|&slot| slots[slot].role == Role::Result) {
            checker.check_written(slot, "the program returns")?;
        }
        Ok(thunks)
    }

    fn check_block(&mut self, drafts: Vec<Draft>, outer: &str) -> Result<Vec<Thunk>> {
        let numbered = drafts.into_iter().zip(1..);
        numbered
            .map(|(draft, number)| self.check_step(draft, &format!("{outer}{number}")))
            .collect()
    }

    fn check_step(&mut self, draft: Draft, number: &str) -> Result<Thunk> {
        let Draft { name, action, operands, body } = draft;
        let name = name.map(|name| format!(" `{name}`")).unwrap_or_default();
        let label = format!("step {number}{name} ({})", action.describe());
        let (arguments, touches) = self.bind(operands).map_err(|error| error.context(&label))?;
        let mut thunk =
            Thunk { label, action, arguments, touches, body: Vec::new(), releases: Vec::new() };
        check_action(&thunk).map_err(|error| error.context(&thunk.label))?;

        let may_be_skipped = matches!(
            thunk.action,
            Action::Loop(Loop::Repeat(0) | Loop::WhileTrue | Loop::ForEachInfeed)
        );
        let before = may_be_skipped.then(|| self.contents.clone());
        thunk.touches.iter().for_each(|touch| self.contents[touch.slot] = Contents::Written);
        // Checking the first iteration is enough, since no step makes anything unwritten.
        thunk.body = self.check_block(body, &format!("{number}."))?;
        for (now, before) in self.contents.iter_mut().zip(before.into_iter().flatten()) {
            if *now != before {
                *now = Contents::Doubtful;
            }
        }
        Ok(thunk)
    }

    fn bind(&self, operands: Vec<Operand>) -> Result<(Vec<Argument>, Vec<Touch>)> {
        let mut accesses = BTreeMap::new();
        for (index, operand) in operands.iter().enumerate() {
            if let Operand::Buffer { id, access, .. } = *operand {
                let declared = self.vars.get(id);
                let declared =
                    declared.map_err(|error| error.context(format_args!("operand {index}")))?;
                for &slot in &declared.slots {
                    self.check_access(Touch { slot, access }, accesses.insert(slot, access))?;
                }
            }
        }
        let touches: Vec<_> =
            accesses.into_iter().map(|(slot, access)| Touch { slot, access }).collect();
        let place_of = |&slot: &usize| touches.partition_point(|touch| touch.slot < slot);
        let bind = |operand| match operand {
            Operand::Value(bytes) => Ok(Argument::Value(bytes)),
            Operand::Buffer { id, access, as_table } => self.vars.get(id).map(|declared| {
                let leaves = declared.slots.iter().map(place_of).collect();
                Argument::Buffer(Binding {
                    shape: declared.shape.clone(),
                    leaves,
                    access,
                    as_table,
                })
            }),
        };
        Ok((operands.into_iter().map(bind).collect::<Result<_>>()?, touches))
    }

    fn check_access(&self, touch: Touch, earlier: Option<Access>) -> Result<()> {
        let Slot { label, role, .. } = &self.slots[touch.slot];
        let writes = touch.access != Access::Read;
        if writes && *role == Role::ReadOnly {
            return Err(invalid(format_args!("it writes {label}, which is read-only")));
        }
        if earlier.is_some_and(|earlier| writes || earlier != Access::Read) {
            return Err(invalid(format_args!("it writes {label}, which it is given twice")));
        }
        if touch.access == Access::Overwrite {
            return Ok(());
        }
        self.check_written(touch.slot, "it reads")
    }

    fn check_written(&self, slot: usize, doing: &str) -> Result<()> {
        let why = match self.contents[slot] {
            Contents::Written => return Ok(()),
            Contents::Unwritten => "no earlier step has written",
            Contents::Doubtful => "is written only in a loop that may run zero times",
        };
        Err(invalid(format_args!("{doing} {}, which {why}", self.slots[slot].label)))
    }
}

/// The checks that belong to one kind of step.
fn check_action(thunk: &Thunk) -> Result<()> {
    let is_plain_buffer =
        |argument: &Argument| matches!(argument, Argument::Buffer(binding) if !binding.as_table);
    match &thunk.action {
        Action::Kernel { kernels, dims, is_vouched_for } => {
            check_kernels(kernels, dims, &placeholders(thunk, dims, *is_vouched_for)?)
        }
        Action::LibraryCall(_) if !thunk.arguments.iter().all(is_plain_buffer) => {
            Err(invalid("it takes only buffers, and no number, struct or table"))
        }
        Action::Copy if thunk.binding(0).shape != thunk.binding(1).shape => {
            let (from, to) = (&thunk.binding(0).shape, &thunk.binding(1).shape);
            Err(invalid(format_args!("it copies {from} to {to}")))
        }
        Action::Loop(Loop::WhileTrue) if thunk.binding(0).shape.leaf_bytes() != 1 => {
            let shape = &thunk.binding(0).shape;
            Err(invalid(format_args!("the predicate is {shape}, but must have one element")))
        }
        _ => Ok(()),
    }
}

/// The arguments as a launch will see them, but for their addresses.
fn placeholders(thunk: &Thunk, dims: &LaunchDims, is_vouched_for: bool) -> Result<RawArguments> {
    let mut raw = RawArguments::new();
    for argument in &thunk.arguments {
        let Binding { shape, access, as_table, .. } = match argument {
            Argument::Buffer(binding) => binding,
            Argument::Value(bytes) => {
                raw.push_value(bytes);
                continue;
            }
        };
        let is_output = *access == Access::Overwrite && shape.leaf_bytes() > 0;
        if is_output && dims.is_empty() {
            return Err(invalid(format_args!("an empty grid cannot write the output {shape}")));
        }
        if !as_table {
            let sizes = shape.leaves().map(|leaf| leaf.byte_size());
            sizes.for_each(|bytes| raw.push_memory(DeviceAddress::NULL, bytes, *access));
            continue;
        }
        let Some(elements) = shape.as_tuple() else {
            return Err(invalid(format_args!("{shape} is not a tuple, so it has no table")));
        };
        if is_output && !is_vouched_for {
            return Err(invalid("an output that is reached through a table needs an unsafe step"));
        }
        let bytes = elements.len() * size_of::<DeviceAddress>();
        raw.push_memory(DeviceAddress::NULL, bytes, Access::Read);
    }
    Ok(raw)
}

fn check_kernels(kernels: &[Kernel], dims: &LaunchDims, arguments: &RawArguments) -> Result<()> {
    if kernels.is_empty() {
        return Err(invalid("it needs a kernel for at least one device"));
    }
    let mut served = Vec::new();
    for kernel in kernels {
        let executor = match kernel.module() {
            Some(module) => module.executor().clone(),
            None => Platform::host().executor(0)?,
        };
        kernel.check_launch(&executor, dims, arguments)?;
        // A list with an entry for each device names a host kernel once for each host device.
        if kernel.module().is_some() && served.contains(&executor) {
            return Err(invalid(format_args!("it has two kernels for {executor}")));
        }
        served.push(executor);
    }
    Ok(())
}
