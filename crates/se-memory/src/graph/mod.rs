//! Work that is captured once and replayed with one driver call.

mod buffer_set;
mod idle;
mod replay;

use std::collections::HashMap;
use std::fmt;

use se_platform::{RawCapture, Result, StreamExecutor};

pub use self::buffer_set::{BufferSet, BufferVisitor, SharedBufferSet};
use self::replay::{Replays, sort_like};
use crate::storage::Target;
use crate::stream::Place;
use crate::{Event, Rejected, Stream};

/// Captured work, with the buffers `B` that it owns.
///
/// A replay borrows the buffers that the work uses. A graph from [`Stream::capture`] owns them and
/// lends them to itself. One from [`Stream::capture_shared`] owns none, so that many can use the same.
/// Between replays they are ordinary buffers: refill the inputs and read the outputs on any stream.
///
/// ```
/// # use se_memory::{Device, HostKernel, LaunchDims, Platform};
/// # let stream = Device::new(Platform::host().executor(0)?).create_stream()?;
/// let add = HostKernel::new("add", |step: &[u32], total: &mut [u32]| total[0] += step[0]);
/// let buffers = (stream.allocate::<u32>(1)?, stream.zeros::<u32>(1)?);
/// let mut graph = stream.capture(buffers, |stream, (step, total)| {
///     (0..100).try_for_each(|_| stream.launch_host(&add, LaunchDims::single(), (&*step, &mut *total)))
/// })?;
///
/// for step in [1, 2] {
///     stream.write(&[step], &mut graph.buffers_mut().0)?;
///     stream.replay(&mut graph)?;
/// }
/// assert_eq!(stream.download(&graph.buffers().1)?, [300]);
/// # Ok::<(), se_memory::Error>(())
/// ```
pub struct Graph<B = ()> {
    buffers: B,
    replays: Replays,
}

impl<B> Graph<B> {
    /// The graph's buffers.
    pub fn buffers(&self) -> &B {
        &self.buffers
    }

    /// The graph's buffers. One that is replaced or split can no longer be replayed with.
    pub fn buffers_mut(&mut self) -> &mut B {
        &mut self.buffers
    }

    /// Drops the graph, without waiting, and returns its buffers.
    pub fn into_buffers(self) -> B {
        self.buffers
    }

    /// How much of the scratch area it uses, which the other graphs of its stream share.
    pub fn scratch_bytes(&self) -> usize {
        self.replays.scratch_bytes()
    }

    /// The work of its last replay.
    pub fn last_replay(&self) -> Option<Event> {
        self.replays.reader.last().map(|fence| Event::new(fence, None))
    }
}

impl<B: fmt::Debug> fmt::Debug for Graph<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("buffers", &self.buffers).finish_non_exhaustive()
    }
}

impl Stream {
    /// Records work into a graph, which takes over `buffers`. Nothing runs, and this stream goes on.
    ///
    /// `record` receives a stream that takes launches, foreign work, fills and copies among those
    /// buffers, and can [fork](Self::sub_stream). Anything else, such as an event, a host wait or an
    /// upload from a slice, is refused at once with `FailedPrecondition`, and the capture can go on.
    ///
    /// What it allocates, temporaries included, is usable nowhere else. It lies in one scratch area
    /// that all the graphs captured on this stream share, so those that allocate run one after another.
    ///
    /// On CUDA this is a stream capture: other code's `cuCtxSynchronize` meanwhile fails, and spoils it.
    ///
    /// # Errors
    /// Those of `record`, or the driver's. The buffers are handed back.
    pub fn capture<B: BufferSet>(
        &self,
        mut buffers: B,
        record: impl FnOnce(&Stream, &mut B) -> Result<()>,
    ) -> Result<Graph<B>, Rejected<B>> {
        let describe = |it: Target<'_>| (Place::of(it.storage()), matches!(it, Target::Write(_)));
        let given: HashMap<_, _> =
            BufferVisitor::list(&mut buffers).into_iter().map(describe).collect();
        let captured = self.record_graph(StreamExecutor::begin_capture, Some(given), |stream| {
            record(stream, &mut buffers)
        });
        let checked = captured.and_then(|mut captured| {
            let sorted = sort_like(&mut buffers, &mut captured.effects);
            sorted.map(|()| captured).map_err(|error| error.context("capturing a graph"))
        });
        match checked {
            Ok(captured) => Ok(Graph { buffers, replays: Replays::new(captured) }),
            Err(error) => Err(Rejected::new(self.device().timelines().explain(error), buffers)),
        }
    }

    /// Like [`Self::capture`], but the work may use any buffers, and the graph keeps none of them.
    /// They are lent to each [replay](Self::replay_shared).
    ///
    /// ```
    /// # use se_memory::{Device, Platform};
    /// # let stream = Device::new(Platform::host().executor(0)?).create_stream()?;
    /// let (weights, mut output) = (stream.upload(&[1u32, 2])?, stream.zeros::<u32>(2)?);
    /// let mut copy = stream.capture_shared(|stream| stream.copy(&weights, &mut output))?;
    /// let mut clear = stream.capture_shared(|stream| stream.fill(output.view_mut(1..)?, 0))?;
    ///
    /// stream.replay_shared(&mut copy, (&weights, &mut output))?;
    /// stream.replay_shared(&mut clear, &mut output)?;
    /// assert_eq!(stream.download(&output)?, [1, 0]);
    /// # Ok::<(), se_memory::Error>(())
    /// ```
    ///
    /// # Errors
    /// Those of `record`, or the driver's.
    pub fn capture_shared(&self, record: impl FnOnce(&Stream) -> Result<()>) -> Result<Graph> {
        self.record_shared(StreamExecutor::begin_capture, record)
    }

    /// Like [`Self::capture_shared`], for a graph that the user did not ask for. See
    /// [`StreamExecutor::begin_building`].
    #[doc(hidden)]
    pub fn build_shared(&self, record: impl FnOnce(&Stream) -> Result<()>) -> Result<Graph> {
        self.record_shared(StreamExecutor::begin_building, record)
    }

    fn record_shared(
        &self,
        begin: fn(&StreamExecutor) -> Result<RawCapture>,
        record: impl FnOnce(&Stream) -> Result<()>,
    ) -> Result<Graph> {
        match self.record_graph(begin, None, record) {
            Ok(captured) => Ok(Graph { buffers: (), replays: Replays::new(captured) }),
            Err(error) => Err(self.device().timelines().explain(error)),
        }
    }

    /// Queues a graph's work, ordered against other streams like any one operation.
    ///
    /// # Errors
    /// `FailedPrecondition` if one of its buffers is missing, has shrunk or was given back, or an input
    /// is unwritten; `InvalidArgument` for another device's graph; `ResourceExhausted` if its scratch
    /// was given back and no longer fits; the failure of this stream or of an input's writer; or the
    /// driver's refusal.
    pub fn replay<B: BufferSet>(&self, graph: &mut Graph<B>) -> Result<()> {
        graph.replays.replay(self, &mut graph.buffers)
    }

    /// Like [`Self::replay`], over buffers that are lent for the call.
    ///
    /// `buffers` holds each buffer that the work uses, by `&mut` where it writes. They are recognised
    /// by address and capacity, so their order is free and any others are left alone.
    ///
    /// # Errors
    /// As [`Self::replay`].
    pub fn replay_shared(&self, graph: &mut Graph, mut buffers: impl BufferSet) -> Result<()> {
        graph.replays.replay(self, &mut buffers)
    }
}
