//! Queueing thunks.

use std::fmt::Display;
use std::pin::Pin;

use se_base::unwind::catch;
use se_memory::{ArgumentList, Indirect, Stream};
use se_platform::Access;
use smallvec::SmallVec;
use xla_literal::Literal;
use xla_service::{AsyncRunContext, RunContext, TupleTables};

use super::frame::{Buffer, Frame, writable};
use super::thunk::{Action, Argument, Binding, Callback, LibraryCall, Loop, Thunk, kernel_for};
use crate::queues::infeed_of;
use crate::{AsyncQueues, Code, Error, Result};

type Boxed<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

pub(super) async fn run_all(
    thunks: &[Thunk],
    context: &mut AsyncRunContext<'_>,
    frame: &mut Frame<'_>,
) -> Result<()> {
    for thunk in thunks {
        if !thunk.is_joined {
            context.cancellation().check()?;
        }
        if let Err(error) = run_one(thunk, context, frame).await {
            return Err(blame(error, context, &thunk.label).await);
        }
        frame.release(&thunk.releases);
    }
    Ok(())
}

/// Says where an error arose. A cancellation or a failure of earlier work only surfaced there, and
/// reaches every waiter as it is.
pub(super) async fn blame(
    error: Error,
    context: &mut AsyncRunContext<'_>,
    place: impl Display,
) -> Error {
    let is_from_elsewhere = context.cancellation().check().is_err()
        || context.stream().await.and_then(Stream::health).is_err();
    if is_from_elsewhere { error } else { error.context(place) }
}

async fn run_one(
    thunk: &Thunk,
    context: &mut AsyncRunContext<'_>,
    frame: &mut Frame<'_>,
) -> Result<()> {
    let stream = context.stream().await?;
    match &thunk.action {
        Action::Kernel { kernels, dims, .. } => {
            let kernel = kernel_for(kernels, stream.device())?;
            // SAFETY: whoever added the step vouched for it with buffers of these shapes, or else it
            // is a host kernel, which sees only slices and was refused any indirect output.
            with_arguments(thunk, stream, frame, |list| unsafe {
                stream.launch(kernel, *dims, list)
            })
        }
        Action::LibraryCall(work) => call_library(thunk, &**work, stream, frame),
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
        Action::HostCallback(callback) => {
            let earlier_steps = stream.record_event()?;
            boxed(async {
                context.wait(earlier_steps.into_future()).await?;
                context.blocking(|context| call_host(thunk, &**callback, context, frame)).await
            })
            .await
        }
        Action::Infeed => {
            let ended = || Error::new(Code::OutOfRange, "the infeed has ended");
            boxed(take_item(thunk, context, frame)).await?.then_some(()).ok_or_else(ended)
        }
        Action::Outfeed => {
            let value = frame.share(&thunk.binding(0).shape, &thunk.binding(0).arrays, stream)?;
            boxed(context.send_outfeed(&value)).await
        }
        Action::Loop(kind) => run_loop(thunk, *kind, context, frame).await,
    }
}

/// Lets loops nest, and keeps the future of a straight-line program small.
fn boxed<'a, T>(future: impl Future<Output = T> + Send + 'a) -> Boxed<'a, T> {
    Box::pin(future)
}

fn run_loop<'a>(
    thunk: &'a Thunk,
    kind: Loop,
    context: &'a mut AsyncRunContext<'_>,
    frame: &'a mut Frame<'_>,
) -> Boxed<'a, Result<()>> {
    boxed(async move {
        let most = if let Loop::Repeat(count) = kind { count } else { u64::MAX };
        for iteration in 1..=most {
            context.pace().await?;
            let goes_on = match kind {
                Loop::Repeat(_) => true,
                Loop::WhileTrue => read_predicate(thunk, context, frame).await?,
                Loop::ForEachInfeed => take_item(thunk, context, frame).await?,
            };
            if !goes_on {
                break;
            }
            if let Err(error) = run_all(&thunk.body, context, frame).await {
                return Err(blame(error, context, format!("iteration {iteration}")).await);
            }
        }
        Ok(())
    })
}

async fn read_predicate(
    thunk: &Thunk,
    context: &mut AsyncRunContext<'_>,
    frame: &mut Frame<'_>,
) -> Result<bool> {
    let stream = context.stream().await?;
    let predicate = stream.download_pinned(&**frame.get(thunk.binding(0).arrays[0], stream)?)?;
    let copied = stream.record_event()?;
    context.wait(copied.into_future()).await?;
    Ok(predicate.as_slice()? != [0])
}

/// False once the feed has ended.
async fn take_item(
    thunk: &Thunk,
    context: &mut AsyncRunContext<'_>,
    frame: &mut Frame<'_>,
) -> Result<bool> {
    let into = thunk.binding(0);
    let infeed = infeed_of(context)?.clone().expecting(into.shape.clone());
    let Some(item) = context.wait(infeed.recv_async()).await? else { return Ok(false) };
    frame.put(&into.arrays, item.into_value().into_leaves());
    Ok(true)
}

fn call_library(
    thunk: &Thunk,
    work: &LibraryCall,
    stream: &Stream,
    frame: &mut Frame,
) -> Result<()> {
    let mut has_begun = false;
    let outcome = with_arguments(thunk, stream, frame, |list| {
        let work = |raw: &_, addresses: &_| {
            has_begun = true;
            work(raw, addresses)
        };
        // SAFETY: whoever added the step vouched for it with buffers of these shapes.
        catch("it", || unsafe { stream.foreign(list, work) })?
    });
    if outcome.is_err() && has_begun {
        let written = thunk.bindings().filter(|binding| binding.access != Access::Read);
        written.for_each(|binding| frame.discard(&binding.arrays, stream));
    }
    outcome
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
            stream
                .write(literal.as_bytes()?, writable(frame.get(binding.arrays[0], stream)?))
                .inspect_err(|_| frame.discard(&binding.arrays, stream))?;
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
