//! What an executable is given while it runs.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use futures_lite::future::or;
use se_base::block_on;
use se_base::block_on_timeout;
use se_memory::{Event, Stream};

use super::{Extension, Extensions};
use crate::{CancellationToken, Result};

/// A wait that lasts this long also starts to watch the stream, which costs an event and a thread.
const WATCH_STREAM_AFTER: Duration = Duration::from_millis(10);

/// One replica's stream, cancellation token and extensions.
#[derive(Debug)]
pub struct RunContext<'a> {
    pub(super) stream: &'a Stream,
    pub(super) replica: usize,
    pub(super) replica_count: usize,
    pub(super) cancellation: &'a CancellationToken,
    pub(super) extensions: &'a Extensions,
    pub(super) run_ahead: usize,
    /// The ends of the iterations that may still be on the device.
    pub(super) iterations: RefCell<VecDeque<Event>>,
}

impl RunContext<'_> {
    /// The stream to queue work on. The execution ends when this stream's work has, so have it
    /// [wait for](Stream::wait_for) any other stream that was used.
    pub fn stream(&self) -> &Stream {
        self.stream
    }

    /// Which replica this is, from 0.
    pub fn replica(&self) -> usize {
        self.replica
    }

    /// How many replicas run.
    pub fn replica_count(&self) -> usize {
        self.replica_count
    }

    /// Cancelled by the caller, by a device reset, or by another replica's failure.
    pub fn cancellation(&self) -> &CancellationToken {
        self.cancellation
    }

    /// The extension of this type that the launch or the transfer manager supplied.
    pub fn extension<T: Extension>(&self) -> Option<&T> {
        self.extensions.get()
    }

    /// Call this before each iteration of a long loop. It keeps the host at most
    /// [`run_ahead`](crate::ExecuteOptions::run_ahead) iterations ahead of the device, which bounds the
    /// memory in flight and the work left after a cancellation.
    ///
    /// A cancellation does not cut this wait short: it is heard once the awaited iteration ends.
    ///
    /// # Errors
    /// The reason for cancellation, or the stream's failure.
    pub fn pace(&self) -> Result<()> {
        self.cancellation.check()?;
        let mut iterations = self.iterations.borrow_mut();
        iterations.push_back(self.stream.record_event()?);
        if iterations.len() >= self.run_ahead
            && let Some(oldest) = iterations.pop_front()
        {
            oldest.wait()?;
        }
        self.cancellation.check()
    }

    /// Blocks on a future, but gives up if the execution is cancelled or its stream fails.
    ///
    /// # Errors
    /// The future's, the reason for cancellation, or the stream's failure.
    pub fn block_on<T>(&self, future: impl Future<Output = Result<T>>) -> Result<T> {
        self.cancellation.check()?;
        let mut guarded = pin!(or(future, async { Err(self.cancellation.cancelled().await) }));
        if let Some(output) = block_on_timeout(&mut guarded, Some(WATCH_STREAM_AFTER)) {
            return output;
        }
        block_on(or(guarded, async {
            self.stream.done().await?;
            std::future::pending().await
        }))
    }
}
