//! Queueing thunks.

use std::fmt::Display;

use se_base::unwind::catch;
use se_memory::{ArgumentList, Indirect, Stream};
use se_platform::Access;
use smallvec::SmallVec;
use xla_literal::Literal;
use xla_service::{RunContext, TupleTables};

use super::frame::{Buffer, Frame, writable};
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
            // SAFETY: whoever added the step vouched for it with buffers of these shapes, or else it
            // is a host kernel, which sees only slices and was refused any indirect output.
            with_arguments(thunk, stream, frame, |list| unsafe {
                stream.launch(kernel, *dims, list)
            })
        }
        Action::LibraryCall(work) => with_arguments(thunk, stream, frame, |list| {
            // SAFETY: whoever added the step vouched for it with buffers of these shapes.
            catch("it", || unsafe { stream.foreign(list, work) })?
        }),
        Action::Copy => {
            let mut pairs = thunk.binding(0).arrays.iter().zip(&thunk.binding(1).arrays);
            pairs.try_for_each(|(&from, &to)| {
                let from = frame.get(from, stream)?.clone();
                stream.copy(&*from, writable(frame.get(to, stream)?))
            })
        }
        Action::Fill(fill) => {
            fill(stream, writable(frame.get(thunk.binding(0).arrays[0], stream)?).into())
        }
        Action::HostCallback(callback) => call_host(thunk, &**callback, context, frame),
        Action::Infeed => {
            let ended = || Error::new(Code::OutOfRange, "the infeed has ended");
            take_item(thunk, context, frame)?.then_some(()).ok_or_else(ended)
        }
        Action::Outfeed => {
            let value = thunk.binding(0);
            context.send_outfeed(&frame.share(&value.shape, &value.arrays, stream)?)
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
    stream.read(&**frame.get(thunk.binding(0).arrays[0], stream)?, &mut predicate)?;
    Ok(predicate != [0])
}

/// False once the feed has ended.
fn take_item(thunk: &Thunk, context: &RunContext<'_>, frame: &mut Frame) -> Result<bool> {
    let into = thunk.binding(0);
    let infeed = context.infeed()?.clone().expecting(into.shape.clone());
    let Some(item) = context.block_on(infeed.recv_async())? else { return Ok(false) };
    frame.put(&into.arrays, item.into_value().into_leaves());
    Ok(true)
}

fn call_host(
    thunk: &Thunk,
    callback: &Callback,
    context: &RunContext<'_>,
    frame: &mut Frame,
) -> Result<()> {
    let stream = context.stream();
    context.block_on(stream.done())?;
    let mut literals = Vec::new();
    for binding in thunk.bindings() {
        let mut literal = Literal::zeros(&binding.shape)?;
        if binding.access != Access::Overwrite {
            stream.read(&**frame.get(binding.arrays[0], stream)?, literal.as_bytes_mut()?)?;
        }
        literals.push(literal);
    }
    catch("it", || callback(context, &mut literals))??;
    for (binding, literal) in thunk.bindings().zip(&literals) {
        if binding.access != Access::Read {
            stream.write(literal.as_bytes()?, writable(frame.get(binding.arrays[0], stream)?))?;
        }
    }
    Ok(())
}

/// Gives `queue` the step's arguments. Those that it writes leave the frame meanwhile.
fn with_arguments(
    thunk: &Thunk,
    stream: &Stream,
    frame: &mut Frame,
    queue: impl FnOnce(ArgumentList<'_>) -> Result<()>,
) -> Result<()> {
    let (mut buffers, mut tables) = (SmallVec::<[Buffer; 16]>::new(), Vec::new());
    for binding in thunk.bindings() {
        let first = buffers.len();
        for &array in &binding.arrays {
            buffers.push(frame.get(array, stream)?.clone());
        }
        if binding.as_table {
            let addresses = buffers[first..].iter().map(|buffer| buffer.address());
            tables.push(TupleTables::write_addresses(stream, &binding.shape, addresses)?);
        }
    }
    thunk.bindings().for_each(|binding| frame.release(&binding.arrays));
    let outcome = queue(list_of(thunk, &mut buffers, &tables));
    let mut buffers = buffers.into_iter();
    thunk.bindings().for_each(|binding| frame.put(&binding.arrays, buffers.by_ref()));
    outcome
}

fn list_of<'a>(
    thunk: &Thunk,
    buffers: &'a mut [Buffer],
    tables: &'a [TupleTables],
) -> ArgumentList<'a> {
    let (mut list, mut buffers, mut tables) =
        (ArgumentList::new(), buffers.iter_mut(), tables.iter());
    let mut push_buffers = |list: &mut ArgumentList<'a>, binding: &Binding| {
        for buffer in buffers.by_ref().take(binding.arrays.len()) {
            match binding.access {
                Access::Read => list.push(&**buffer),
                Access::Overwrite => list.push(writable(buffer).as_output()),
                _ => list.push(writable(buffer)),
            };
        }
    };
    for argument in &thunk.arguments {
        match argument {
            Argument::Value(bytes) => _ = list.push_bytes(bytes),
            Argument::Buffer(binding) if binding.as_table => {
                let mut leaves = ArgumentList::new();
                push_buffers(&mut leaves, binding);
                list.push((tables.next().expect("each has a table").buffer(), Indirect(leaves)));
            }
            Argument::Buffer(binding) => push_buffers(&mut list, binding),
        }
    }
    list
}
