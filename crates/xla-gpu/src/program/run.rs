//! Queueing thunks.

use std::fmt::Display;

use se_base::unwind::catch;
use se_memory::{ArgumentList, Arguments, Indirect, Stream};
use se_platform::Access;
use xla_literal::Literal;
use xla_service::{RunContext, TupleTables};

use super::frame::{Frame, Loans};
use super::thunk::{Action, Argument, Binding, Callback, Loop, Thunk, kernel_for};
use crate::{Code, Error, Queues, Result};

pub(super) fn run_all(thunks: &[Thunk], context: &RunContext<'_>, frame: &mut Frame) -> Result<()> {
    for thunk in thunks {
        run_one(thunk, context, frame).map_err(|error| blame(error, context, &thunk.label))?;
        frame.release(&thunk.releases);
    }
    Ok(())
}

/// Says where an error arose. A cancellation or a failure of earlier work only surfaced there, and
/// reaches every waiter as it is.
#[cold]
pub(super) fn blame(error: Error, context: &RunContext<'_>, place: impl Display) -> Error {
    let is_from_elsewhere =
        context.cancellation().check().is_err() || context.stream().health().is_err();
    if is_from_elsewhere { error } else { error.context(place) }
}

fn run_one(thunk: &Thunk, context: &RunContext<'_>, frame: &mut Frame) -> Result<()> {
    let stream = context.stream();
    match &thunk.action {
        Action::Kernel { kernels, dims, .. } => {
            let kernel = kernel_for(kernels, stream.device())?;
            let loans = frame.lend(&thunk.touches)?;
            let tables = write_tables(thunk, stream, &loans)?;
            // SAFETY: whoever added the step vouched for it with buffers of these shapes, or else it
            // is a host kernel, which sees only slices and was refused any indirect output.
            Ok(unsafe { stream.launch(kernel, *dims, Passed { thunk, loans, tables: &tables }) }?)
        }
        Action::LibraryCall(work) => {
            let buffers = Passed { thunk, loans: frame.lend(&thunk.touches)?, tables: &[] };
            // SAFETY: whoever added the step vouched for it with buffers of these shapes.
            catching(|| unsafe { stream.foreign(buffers, work) })
        }
        Action::Copy => {
            let mut loans = frame.lend(&thunk.touches)?;
            let mut pairs = thunk.binding(0).leaves.iter().zip(&thunk.binding(1).leaves);
            Ok(pairs.try_for_each(|(&from, &to)| stream.copy(loans.read(from), loans.write(to)))?)
        }
        Action::Fill(fill) => Ok(fill(stream, frame.lend(&thunk.touches)?.write(0).into())?),
        Action::HostCallback(callback) => {
            call_host(thunk, &**callback, context, frame.lend(&thunk.touches)?)
        }
        Action::Infeed => {
            let ended = || Error::new(Code::OutOfRange, "the infeed has ended");
            take_item(thunk, context, frame)?.then_some(()).ok_or_else(ended)
        }
        Action::Outfeed => {
            let value = thunk.binding(0);
            context.send_outfeed(&frame.share(&value.shape, thunk.slots_of(value))?)
        }
        Action::Loop(kind) => run_loop(thunk, *kind, context, frame),
    }
}

fn run_loop(thunk: &Thunk, kind: Loop, context: &RunContext<'_>, frame: &mut Frame) -> Result<()> {
    let most = if let Loop::Repeat(count) = kind { count } else { u64::MAX };
    for iteration in 1..=most {
        context.pace()?;
        let goes_on = match kind {
            Loop::Repeat(_) => true,
            Loop::WhileTrue => read_predicate(thunk, context.stream(), frame)?,
            Loop::ForEachInfeed => take_item(thunk, context, frame)?,
        };
        if !goes_on {
            break;
        }
        run_all(&thunk.body, context, frame)
            .map_err(|error| blame(error, context, format_args!("iteration {iteration}")))?;
    }
    Ok(())
}

/// Waits only for work that is already queued.
fn read_predicate(thunk: &Thunk, stream: &Stream, frame: &mut Frame) -> Result<bool> {
    let mut predicate = [0];
    stream.read(frame.lend(&thunk.touches)?.read(0), &mut predicate)?;
    Ok(predicate != [0])
}

/// False once the feed has ended.
fn take_item(thunk: &Thunk, context: &RunContext<'_>, frame: &mut Frame) -> Result<bool> {
    let into = thunk.binding(0);
    let infeed = context.infeed()?.clone().expecting(into.shape.clone());
    let Some(item) = context.block_on(infeed.recv_async())? else { return Ok(false) };
    frame.put(thunk.slots_of(into), item.into_value().into_leaves());
    Ok(true)
}

fn call_host(
    thunk: &Thunk,
    callback: &Callback,
    context: &RunContext<'_>,
    mut loans: Loans<'_>,
) -> Result<()> {
    let stream = context.stream();
    context.block_on(async { stream.done().await })?;
    let mut literals = Vec::new();
    for binding in thunk.bindings() {
        let mut literal = Literal::zeros(&binding.shape)?;
        if binding.access != Access::Overwrite {
            stream.read(loans.peek(binding.leaves[0]), literal.as_bytes_mut()?)?;
        }
        literals.push(literal);
    }
    catching(|| callback(context, &mut literals))?;
    for (binding, literal) in thunk.bindings().zip(&literals) {
        if binding.access != Access::Read {
            stream.write(literal.as_bytes()?, loans.write(binding.leaves[0]))?;
        }
    }
    Ok(())
}

/// Turns a panic in the user's code into an error, which can then name the step.
fn catching(call: impl FnOnce() -> Result<()>) -> Result<()> {
    catch("it", call)?
}

fn write_tables(thunk: &Thunk, stream: &Stream, loans: &Loans<'_>) -> Result<Vec<TupleTables>> {
    let mut tables = Vec::new();
    for tuple in thunk.bindings().filter(|binding| binding.as_table) {
        let addresses = tuple.leaves.iter().map(|&leaf| loans.peek(leaf).address());
        tables.push(TupleTables::write_addresses(stream, &tuple.shape, addresses)?);
    }
    Ok(tables)
}

/// A step's arguments, which go straight into the launch's own list.
struct Passed<'a, 'frame> {
    thunk: &'a Thunk,
    loans: Loans<'frame>,
    tables: &'a [TupleTables],
}

impl<'a, 'frame: 'a> Arguments<'a> for Passed<'a, 'frame> {
    #[inline]
    fn append_to(mut self, list: &mut ArgumentList<'a>) {
        let mut tables = self.tables.iter().map(TupleTables::buffer);
        for argument in &self.thunk.arguments {
            match argument {
                Argument::Value(bytes) => {
                    list.push_bytes(bytes);
                }
                Argument::Buffer(binding) if binding.as_table => {
                    let mut leaves = ArgumentList::new();
                    push_leaves(binding, &mut self.loans, &mut leaves);
                    list.push(tables.next().expect("each has a table")).push(Indirect(leaves));
                }
                Argument::Buffer(binding) => push_leaves(binding, &mut self.loans, list),
            }
        }
    }
}

#[inline]
fn push_leaves<'a, 'frame: 'a>(
    binding: &Binding,
    loans: &mut Loans<'frame>,
    list: &mut ArgumentList<'a>,
) {
    for &leaf in &binding.leaves {
        match binding.access {
            Access::Read => list.push(loans.read(leaf)),
            Access::Overwrite => list.push(loans.write(leaf).as_output()),
            _ => list.push(loans.write(leaf)),
        };
    }
}
