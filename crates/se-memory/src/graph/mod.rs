//! Work that is captured once and replayed with one driver call.

mod buffer_set;

use std::fmt;
use std::mem::take;

use se_platform::Result;

pub use self::buffer_set::{BufferSet, BufferVisitor};
use crate::order::{Dependency, Fence};
use crate::storage::{Target, Use};
use crate::stream::{Activity, Capture, Captured};
use crate::{Rejected, Stream};

/// Captured work, with the buffers `B` that it uses.
///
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
pub struct Graph<B> {
    buffers: B,
    replays: Replays,
}

struct Replays {
    /// Taken only by `drop`.
    captured: Option<Captured>,
    /// Replays share their scratch, so each comes after the last.
    last: Option<Fence>,
    /// Always empty. Its room is used again, so that a replay allocates nothing.
    uses: Vec<Use<'static>>,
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
}

impl Drop for Replays {
    fn drop(&mut self) {
        if let (Some(captured), Some(last)) = (self.captured.take(), &self.last) {
            captured.scratch.iter().for_each(|memory| memory.outlive([last.clone()]));
            last.timeline
                .keep_until(last.number, (captured.raw, captured.modules, captured.collectives));
        }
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
    /// buffers. What it allocates, temporaries included, is the graph's own and usable nowhere else.
    /// Anything else, such as a wait, an event or an upload from a slice, is refused at once with
    /// `FailedPrecondition`, and the capture can go on.
    ///
    /// # Errors
    /// Those of `record`, or the driver's. The buffers are handed back.
    pub fn capture<B: BufferSet>(
        &self,
        mut buffers: B,
        record: impl FnOnce(&Stream, &mut B) -> Result<()>,
    ) -> Result<Graph<B>, Rejected<B>> {
        let attempt = || {
            self.raw_unless_capturing("another capture")?;
            let capture = Capture::begin(self.device(), BufferVisitor::describe(&mut buffers))?;
            // Ends the capture even if `record` panics while a clone of its stream lives on.
            let capture = scopeguard::guard(capture, |capture| capture.abandon());
            record(&Self::capturing(self.device(), capture.clone()), &mut buffers)?;
            let captured = capture.finish()?;
            let uses =
                emptied(BufferVisitor::pair_up(&mut buffers, &captured.effects, Vec::new())?);
            Ok(Replays { captured: Some(captured), last: None, uses })
        };
        match { attempt }() {
            Ok(replays) => Ok(Graph { buffers, replays }),
            Err(error) => Err(Rejected::new(self.device().timelines().explain(error), buffers)),
        }
    }

    /// Queues a graph's work, ordered against other streams like any one operation.
    ///
    /// # Errors
    /// `FailedPrecondition` if one of its buffers was replaced or an input is unwritten,
    /// `InvalidArgument` for another device's graph, the failure of this stream or of an input's
    /// writer, or the driver's refusal.
    pub fn replay<B: BufferSet>(&self, graph: &mut Graph<B>) -> Result<()> {
        self.raw_unless_capturing("replaying a graph")?;
        let Replays { captured: Some(captured), last, uses: room } = &mut graph.replays else {
            return Ok(());
        };
        let mut uses = BufferVisitor::pair_up(&mut graph.buffers, &captured.effects, take(room))?;
        if let Some(last) = last.as_ref().filter(|last| !last.is_on(self.timeline())) {
            self.wait_fence(last, Dependency::Orders)?;
        }
        // SAFETY: each operation was checked when it was captured, and `uses` are the same buffers,
        // which `submit` orders and keeps alive. The graph's destructor sees to the rest.
        let launch = |raw: &se_platform::RawStream| unsafe { raw.launch_graph(&mut captured.raw) };
        let activity = Activity::Replay(captured.description.as_deref());
        let number =
            captured.collectives.replay(self, || self.submit(activity, &mut uses, launch))?;
        *last = number.map(|number| Fence { timeline: self.timeline().clone(), number });
        for usage in &mut uses {
            if let Target::Write(storage) = &mut usage.target
                && storage.is_pinned()
            {
                storage.history.record_write_event();
            }
        }
        *room = emptied(uses);
        Ok(())
    }
}

/// Ends the borrows and keeps the allocation, which collecting into the same layout reuses.
fn emptied(mut uses: Vec<Use<'_>>) -> Vec<Use<'static>> {
    uses.clear();
    uses.into_iter().map_while(|_| None).collect()
}
