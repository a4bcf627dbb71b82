//! What an executable is given while it runs.

use std::collections::VecDeque;
use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::or;
use se_base::sync::Mutex;
use se_base::{block_on, block_on_timeout};
use se_memory::{Device, Event, Stream};

use super::extensions::{Extension, Extensions};
use super::peers::Peers;
use crate::scheduler::Permit;
use crate::{CancellationToken, Result};

/// A wait that lasts this long also starts to watch the stream, which costs an event and a thread.
const WATCH_STREAM_AFTER: Duration = Duration::from_millis(10);

/// What stays the same for one replica, whichever thread and stream it has.
pub(crate) struct Replica {
    pub(crate) index: usize,
    pub(crate) count: usize,
    pub(crate) device: Device,
    /// Shared by the execution's replicas, if there are several.
    pub(crate) peers: Option<Arc<Peers>>,
    pub(crate) cancellation: CancellationToken,
    pub(crate) extensions: Extensions,
    pub(crate) run_ahead: usize,
    /// The ends of the iterations that may still be on the device.
    pub(crate) iterations: Mutex<VecDeque<Event>>,
    /// Held by a run that was started before its extensions were ready, until its first wait ends.
    pub(crate) early_start: Mutex<Option<Permit>>,
}

/// One replica's stream, cancellation token and extensions.
pub struct RunContext<'a> {
    pub(super) stream: &'a Stream,
    pub(super) replica: &'a Replica,
}

impl<'a> RunContext<'a> {
    /// The stream to queue work on. The execution ends when this stream's work has, so have it
    /// [wait for](Stream::wait_for) any other stream that was used.
    pub fn stream(&self) -> &'a Stream {
        self.stream
    }

    /// Which replica this is, from 0.
    pub fn replica(&self) -> usize {
        self.replica.index
    }

    /// How many replicas run.
    pub fn replica_count(&self) -> usize {
        self.replica.count
    }

    /// Cancelled by the caller, by a device reset, or by another replica's failure.
    pub fn cancellation(&self) -> &'a CancellationToken {
        &self.replica.cancellation
    }

    /// The extension of this type that the launch or the transfer manager supplied.
    pub fn extension<T: Extension>(&self) -> Option<&'a T> {
        self.replica.extensions.get()
    }

    /// Call this before each iteration of a long loop. It keeps the host at most
    /// [`run_ahead`](crate::ExecuteOptions::run_ahead) iterations ahead of the device, which bounds the
    /// memory in flight and the work left after a cancellation.
    ///
    /// # Errors
    /// The reason for cancellation, or the stream's failure.
    pub fn pace(&self) -> Result<()> {
        self.end_iteration()?.map_or(Ok(()), |earlier| earlier.wait())?;
        self.cancellation().check()
    }

    /// Gives the iteration that must be over before the next is queued.
    pub(super) fn end_iteration(&self) -> Result<Option<Event>> {
        self.cancellation().check()?;
        let end = self.stream.record_event()?;
        let mut iterations = self.replica.iterations.lock();
        iterations.push_back(end);
        Ok((iterations.len() >= self.replica.run_ahead).then(|| iterations.pop_front()).flatten())
    }

    /// Blocks on a future, but gives up if the execution is cancelled or its stream fails.
    ///
    /// # Errors
    /// The future's, the reason for cancellation, or the stream's failure.
    pub fn block_on<T>(&self, future: impl Future<Output = Result<T>>) -> Result<T> {
        let mut guarded = pin!(self.cancellation().unless_cancelled(future));
        let output =
            block_on_timeout(&mut guarded, Some(WATCH_STREAM_AFTER)).unwrap_or_else(|| {
                block_on(or(guarded, async {
                    self.stream.done().await?;
                    std::future::pending().await
                }))
            });
        let early_start = self.replica.early_start.lock().take();
        drop(early_start);
        output
    }
}

impl fmt::Debug for RunContext<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RunContext(replica {} on {:?})", self.replica(), self.stream)
    }
}
