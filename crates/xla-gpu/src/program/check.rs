//! Turning drafts into thunks, and refusing those with a mistake.

use std::collections::BTreeMap;

use se_memory::{DeviceAddress, Kernel, LaunchDims, Platform};
use se_platform::{Access, RawArguments};

use super::builder::{Declared, Vars};
use super::operands::Operand;
use super::steps::Draft;
use super::thunk::{Action, Argument, Array, ArrayKind, Binding, Loop, Thunk};
use crate::{Error, Result};

/// What is known of an array at one point of the program.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Contents {
    Unwritten,
    /// Written only in a loop that may run zero times.
    Doubtful,
    Written,
}

pub(super) struct Checker<'a> {
    vars: &'a Vars,
    arrays: &'a [Array],
    contents: Vec<Contents>,
}

impl<'a> Checker<'a> {
    pub(super) fn check(
        vars: &'a Vars,
        arrays: &'a [Array],
        drafts: Vec<Draft>,
    ) -> Result<Vec<Thunk>> {
        let at_start = |array: &Array| match array.kind {
            ArrayKind::Result | ArrayKind::Temporary if array.bytes > 0 => Contents::Unwritten,
            _ => Contents::Written,
        };
        let mut checker = Self { vars, arrays, contents: arrays.iter().map(at_start).collect() };
        let thunks = checker.check_block(drafts, "")?;
        for array in (0..arrays.len()).filter(|&array| arrays[array].kind == ArrayKind::Result) {
            checker.check_written(array, "the program returns")?;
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
        let arguments = self.bind(operands).map_err(|error| error.context(&label))?;
        let mut thunk = Thunk {
            label,
            action,
            arguments,
            body: Vec::new(),
            releases: Vec::new(),
            is_joined: false,
        };
        check_action(&thunk).map_err(|error| error.context(&thunk.label))?;

        let may_be_skipped = matches!(
            thunk.action,
            Action::Loop(Loop::Repeat(0) | Loop::WhileTrue | Loop::ForEachInfeed)
        );
        let before = may_be_skipped.then(|| self.contents.clone());
        thunk.accesses().for_each(|(array, _)| self.contents[array] = Contents::Written);
        // Checking the first iteration is enough, since no step makes anything unwritten.
        thunk.body = self.check_block(body, &format!("{number}."))?;
        for (now, before) in self.contents.iter_mut().zip(before.into_iter().flatten()) {
            if *now != before {
                *now = Contents::Doubtful;
            }
        }
        Ok(thunk)
    }

    fn bind(&self, operands: Vec<Operand>) -> Result<Vec<Argument>> {
        let mut accesses = BTreeMap::new();
        let bind = |(index, operand)| match operand {
            Operand::Value(bytes) => Ok(Argument::Value(bytes)),
            Operand::Buffer { id, access, as_table } => {
                let in_operand = |error: Error| error.context(format_args!("operand {index}"));
                let Declared { shape, arrays } = self.vars.get(id).map_err(in_operand)?.clone();
                for &array in &arrays {
                    self.check_access(array, access, accesses.insert(array, access))?;
                }
                Ok(Argument::Buffer(Binding { shape, arrays, access, as_table }))
            }
        };
        operands.into_iter().enumerate().map(bind).collect()
    }

    fn check_access(&self, array: usize, access: Access, earlier: Option<Access>) -> Result<()> {
        let Array { label, kind, .. } = &self.arrays[array];
        let writes = access != Access::Read;
        if writes && *kind == ArrayKind::ReadOnly {
            return Err(Error::invalid(format_args!("it writes {label}, which is read-only")));
        }
        if earlier.is_some_and(|earlier| writes || earlier != Access::Read) {
            return Err(Error::invalid(format_args!("it writes {label}, which it is given twice")));
        }
        if access == Access::Overwrite {
            return Ok(());
        }
        self.check_written(array, "it reads")
    }

    fn check_written(&self, array: usize, doing: &str) -> Result<()> {
        let why = match self.contents[array] {
            Contents::Written => return Ok(()),
            Contents::Unwritten => "no earlier step has written",
            Contents::Doubtful => "is written only in a loop that may run zero times",
        };
        Err(Error::invalid(format_args!("{doing} {}, which {why}", self.arrays[array].label)))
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
            Err(Error::invalid("it takes only buffers, and no number, struct or table"))
        }
        Action::Copy if thunk.binding(0).shape != thunk.binding(1).shape => {
            let (from, to) = (&thunk.binding(0).shape, &thunk.binding(1).shape);
            Err(Error::invalid(format_args!("it copies {from} to {to}")))
        }
        Action::Loop(Loop::WhileTrue) if thunk.binding(0).shape.leaf_bytes() != 1 => {
            let shape = &thunk.binding(0).shape;
            Err(Error::invalid(format_args!("the predicate is {shape}, but must have one element")))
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
            return Err(Error::invalid(format_args!(
                "an empty grid cannot write the output {shape}"
            )));
        }
        if !as_table {
            let sizes = shape.leaves().map(|leaf| leaf.byte_size());
            sizes.for_each(|bytes| raw.push_memory(DeviceAddress::NULL, bytes, *access));
            continue;
        }
        let Some(elements) = shape.as_tuple() else {
            return Err(Error::invalid(format_args!("{shape} is not a tuple, so it has no table")));
        };
        if is_output && !is_vouched_for {
            return Err(Error::invalid(
                "an output that is reached through a table needs an unsafe step",
            ));
        }
        let bytes = elements.len() * size_of::<DeviceAddress>();
        raw.push_memory(DeviceAddress::NULL, bytes, Access::Read);
    }
    Ok(raw)
}

fn check_kernels(kernels: &[Kernel], dims: &LaunchDims, arguments: &RawArguments) -> Result<()> {
    if kernels.is_empty() {
        return Err(Error::invalid("it needs a kernel for at least one device"));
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
            return Err(Error::invalid(format_args!("it has two kernels for {executor}")));
        }
        served.push(executor);
    }
    Ok(())
}
