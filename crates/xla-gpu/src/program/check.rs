//! Turning drafts into thunks, and refusing those with a mistake.

use std::collections::HashMap;

use se_memory::{DeviceAddress, Kernel, LaunchDims, Platform};
use se_platform::{Access, RawArguments};

use super::builder::{Declared, Vars};
use super::flow::Flow;
use super::operands::Operand;
use super::steps::Draft;
use super::thunk::{Action, Argument, Array, ArrayKind, Binding, Loop, SizeRule, Thunk};
use super::{Size, collective};
use crate::{Error, Result};

pub(super) struct Checker<'a> {
    vars: &'a Vars,
    arrays: &'a [Array],
    flow: Flow<'a>,
}

impl<'a> Checker<'a> {
    pub(super) fn check(
        vars: &'a Vars,
        arrays: &'a [Array],
        sizes: &'a [SizeRule],
        drafts: Vec<Draft>,
    ) -> Result<Vec<Thunk>> {
        let mut checker = Self { vars, arrays, flow: Flow::new(arrays, sizes)? };
        let thunks = checker.check_block(drafts, "")?;
        checker.flow.check_results().map(|()| thunks)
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
            changes: Vec::new(),
            resizes: Vec::new(),
            releases: Vec::new(),
            is_joined: false,
            stretch: None,
        };
        let planned = self.check_sizes(&thunk).and_then(|()| self.flow.plan_changes(&mut thunk));
        planned.map_err(|error| error.context(&thunk.label))?;
        self.flow.enter(&thunk)?;
        self.check_action(&thunk).map_err(|error| error.context(&thunk.label))?;
        thunk.body = self.check_block(body, &format!("{number}."))?;
        self.flow.leave(&thunk).map(|()| thunk)
    }

    fn bind(&self, operands: Vec<Operand>) -> Result<Vec<Argument>> {
        let mut accesses = HashMap::new();
        let bind = |(index, operand)| match operand {
            Operand::Value(bytes) => Ok(Argument::Value(bytes)),
            Operand::Dynamic(value) => Ok(Argument::Dynamic(value)),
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
        Ok(())
    }

    fn check_sizes(&self, thunk: &Thunk) -> Result<()> {
        if let Action::SetSize { size, .. } = thunk.action {
            self.vars.check_size(size)?;
        }
        thunk.sizes_used().try_for_each(|size| self.vars.check_size(size))
    }

    /// The checks that belong to one kind of step. Every size is taken at its bound.
    fn check_action(&self, thunk: &Thunk) -> Result<()> {
        let is_plain_buffer = |argument: &Argument| matches!(argument, Argument::Buffer(binding) if !binding.as_table);
        let check_single = |what: &str| {
            let shape = &thunk.binding(0).shape;
            match shape.as_array() {
                Some(array) if array.is_static() && array.element_count() == 1 => Ok(()),
                _ => Err(Error::invalid(format_args!(
                    "the {what} is {shape}, but must have one element"
                ))),
            }
        };
        match &thunk.action {
            Action::Kernel { kernels, grid, is_vouched_for } => {
                let arguments = placeholders(thunk, *is_vouched_for)?;
                let dims = grid.dims(Size::bound, &arguments)?;
                thunk.check_grid(&dims, |array| self.arrays[array].shape.byte_size())?;
                check_kernels(kernels, &dims, &arguments)
            }
            #[cfg(feature = "blas")]
            Action::Gemm { gemm, .. } => {
                let gemm = gemm.evaluate(Size::bound)?;
                if gemm.reads_c() && thunk.binding(2).access == Access::Overwrite {
                    return Err(Error::invalid(
                        "with a `beta` it reads `c`, so pass `c.updated()`",
                    ));
                }
                let len =
                    |operand| self.arrays[thunk.binding(operand).arrays[0]].shape.element_count();
                gemm.check_lengths([0, 1, 2].map(len))
            }
            Action::Collective(exchange) => collective::check(thunk, exchange),
            Action::LibraryCall { .. } if !thunk.arguments.iter().all(is_plain_buffer) => {
                Err(Error::invalid("it takes only buffers, and no number, struct or table"))
            }
            Action::Copy => {
                let (from, to) = (&thunk.binding(0).shape, &thunk.binding(1).shape);
                let refuse = |error: Error| error.context(format_args!("it copies {from} to {to}"));
                to.check_admits(from).map_err(refuse)
            }
            Action::SetSize { .. } => check_single("count"),
            Action::Loop(Loop::WhileTrue) => check_single("predicate"),
            _ => Ok(()),
        }
    }
}

/// The arguments as a launch will see them, but for their addresses.
fn placeholders(thunk: &Thunk, is_vouched_for: bool) -> Result<RawArguments> {
    let mut raw = RawArguments::new();
    for argument in &thunk.arguments {
        let Binding { shape, access, as_table, .. } = match argument {
            Argument::Buffer(binding) => binding,
            Argument::Value(bytes) => {
                raw.push_value(bytes);
                continue;
            }
            Argument::Dynamic(value) => {
                raw.push_value(&value.evaluate(Size::bound)?);
                continue;
            }
        };
        if !as_table {
            let sizes = shape.leaves().map(|leaf| leaf.byte_size());
            sizes.for_each(|bytes| raw.push_memory(DeviceAddress::NULL, bytes, *access));
            continue;
        }
        let Some(elements) = shape.as_tuple() else {
            return Err(Error::invalid(format_args!("{shape} is not a tuple, so it has no table")));
        };
        if *access == Access::Overwrite && shape.leaf_bytes() > 0 && !is_vouched_for {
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
