//! Running thunks in order, and the steps that wait.

use std::fmt::Display;
use std::pin::Pin;

use se_base::unwind::catch;
use se_memory::{PinnedBuffer, Stream};
use se_platform::Access;
use xla_literal::Literal;
use xla_service::{AsyncRunContext, RunContext};

use super::enqueue::enqueue;
use super::frame::{Frame, writable};
use super::thunk::{Action, Callback, Loop, Thunk};
use super::{collective, replay};
use crate::queues::infeed_of;
use crate::{AsyncQueues, Code, Error, Result};

type Boxed<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

pub(super) async fn run_all(
    thunks: &[Thunk],
    context: &mut AsyncRunContext<'_>,
    frame: &mut Frame<'_>,
) -> Result<()> {
    let mut rest = thunks;
    while let [thunk, ..] = rest {
        if !thunk.is_joined {
            context.cancellation().check()?;
        }
        match run_first(rest, context, frame).await {
            Ok(count) => rest = &rest[count..],
            Err(error) => return Err(blame(error, context, &thunk.label).await),
        }
    }
    Ok(())
}

/// Runs the first step, or all that can be replayed with it, and says how many.
async fn run_first(
    thunks: &[Thunk],
    context: &mut AsyncRunContext<'_>,
    frame: &mut Frame<'_>,
) -> Result<usize> {
    if let Some(stretch) = &thunks[0].stretch
        && replay::try_replay(stretch, &thunks[..stretch.len], context.stream().await?, frame)?
    {
        return Ok(stretch.len);
    }
    run_one(&thunks[0], context, frame).await?;
    frame.release(&thunks[0].releases);
    Ok(1)
}

/// Until this, only the steps that use a collective's buffers wait for it.
pub(super) async fn join_collectives(
    context: &mut AsyncRunContext<'_>,
    frame: &mut Frame<'_>,
) -> Result<()> {
    for event in frame.unjoined.drain(..) {
        context.stream().await?.wait_event(&event)?;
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
        Action::Collective(exchange) => {
            boxed(collective::run(thunk, exchange, context, frame)).await
        }
        Action::HostCallback(callback) => {
            boxed(async {
                join_collectives(context, frame).await?;
                let earlier_steps = context.stream().await?.record_event()?;
                context.wait(earlier_steps.into_future()).await?;
                context.blocking(|context| call_host(thunk, &**callback, context, frame)).await
            })
            .await
        }
        Action::SetSize { size, decode } => {
            let count = decode(boxed(download(thunk, context, frame)).await?.as_slice()?);
            let count = usize::try_from(count)
                .map_err(|_| Error::invalid(format_args!("{size:?} cannot be {count}")))?;
            frame.resize(thunk, frame.sizes.changing(&thunk.changes, |_| Some(count))?);
            Ok(())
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
        _ => enqueue(thunk, stream, frame),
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
            join_collectives(context, frame).await?;
            context.pace().await?;
            let goes_on = match kind {
                Loop::Repeat(_) => true,
                Loop::WhileTrue => download(thunk, context, frame).await?.as_slice()? != [0],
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

/// Waits for the contents of the step's one operand.
async fn download(
    thunk: &Thunk,
    context: &mut AsyncRunContext<'_>,
    frame: &mut Frame<'_>,
) -> Result<PinnedBuffer<u8>> {
    let stream = context.stream().await?;
    let contents = stream.download_pinned(&**frame.get(thunk.binding(0).arrays[0], stream)?)?;
    let copied = stream.record_event()?;
    context.wait(copied.into_future()).await?;
    Ok(contents)
}

/// False once the feed has ended.
async fn take_item(
    thunk: &Thunk,
    context: &mut AsyncRunContext<'_>,
    frame: &mut Frame<'_>,
) -> Result<bool> {
    let into = thunk.binding(0);
    let infeed = infeed_of(context)?.clone().expecting(into.shape.clone());
    let sizes_with = |shape: &_| frame.sizes.receiving(&thunk.changes, into.paired_with(shape));
    let receive = async {
        // Before the item is taken, so that one whose sizes do not fit stays in the queue.
        if !into.shape.is_static()
            && let Some(next) = infeed.next_shape().await
        {
            sizes_with(&next)?;
        }
        infeed.recv_async().await
    };
    let Some(item) = context.wait(receive).await? else { return Ok(false) };
    if !into.shape.is_static() {
        // Another reader may have taken the item that was looked at.
        frame.resize(thunk, sizes_with(item.shape())?);
    }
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
        let mut literal = Literal::zeros(&frame.sizes.shape_of(&binding.shape, &binding.arrays)?)?;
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
