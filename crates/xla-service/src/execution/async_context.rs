//! What an executable is given when it runs as a future.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use futures_lite::future::{or, poll_once, yield_now};
use se_base::unwind::catch;
use se_memory::recording::Scope;
use se_memory::{Device, Stream};

use super::context::{Replica, RunContext};
use super::extensions::Extension;
use super::peers::Peers;
use super::status::Start;
use crate::scheduler::{BorrowedStream, Permit, QueuedWork, Scheduler, Streams};
use crate::{CancellationToken, Result};

/// A run that has waited this often is taken for a loop, even if all that it waited for was ready.
const READY_WAITS: u32 = 16;

/// One replica of an execution that [holds no thread while it waits](crate::Executable::run_async).
///
/// It may have another stream after each wait. Its work keeps its order all the same, since a stream is
/// given up only when idle.
pub struct AsyncRunContext<'a> {
    replica: &'a Replica,
    source: Source<'a>,
}

enum Source<'a> {
    /// Inside a blocking `run`, which keeps its thread and its stream.
    Fixed(&'a Stream),
    Shared(Sharing<'a>),
}

struct Sharing<'a> {
    scheduler: &'a Scheduler,
    streams: &'a Streams,
    /// The executable's.
    name: &'a str,
    launched: Instant,
    start: Option<Start>,
    has_started_extensions: bool,
    /// 0 once it is sure to be on a worker.
    waits_left_on_launching_thread: u32,
    held: Option<(Scope, BorrowedStream)>,
}

impl Sharing<'_> {
    async fn stream(&mut self, cancellation: &CancellationToken) -> Result<&mut BorrowedStream> {
        let held = match self.held.take() {
            Some(held) => held,
            None => {
                let stream = cancellation.unless_cancelled(self.streams.borrow()).await?;
                stream.set_name("executions");
                (Scope::enter(&stream, self.name), stream)
            }
        };
        let (_, stream) = self.held.insert(held);
        if self.start.is_none() {
            let delay = self.launched.elapsed();
            self.start = Some(Start { delay, event: stream.record_timed_event()? });
        }
        Ok(stream)
    }

    /// Not before the first wait, since only then is it known that this is no blocking `run`.
    fn start_extensions(&mut self, replica: &Replica) {
        if !std::mem::replace(&mut self.has_started_extensions, true) {
            replica.extensions.start(false);
        }
    }

    /// Before a loop or code that blocks, neither of which a launch may wait for.
    async fn leave_launching_thread(&mut self) {
        if self.waits_left_on_launching_thread > 0 {
            yield_now().await;
            self.waits_left_on_launching_thread = 0;
        }
    }

    fn give_up_idle_stream(&mut self, replica: &Replica) {
        self.held = None;
        replica.iterations.lock().clear();
    }

    async fn wait<T>(
        &mut self,
        replica: &Replica,
        future: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        match &mut self.waits_left_on_launching_thread {
            left @ 2.. => *left -= 1,
            _ => self.leave_launching_thread().await,
        }
        let (cancellation, streams) = (&replica.cancellation, self.streams);
        let mut future = pin!(cancellation.unless_cancelled(async { future.await.map(Some) }));
        loop {
            // Only with a stream in hand, so that what the future takes can be used at once.
            let stream = self.stream(cancellation).await?;
            let is_wanted_elsewhere = async {
                stream.done().await?;
                streams.contended().await;
                Ok(None)
            };
            if let Some(output) = or(&mut future, is_wanted_elsewhere).await? {
                return Ok(output);
            }
            self.give_up_idle_stream(replica);
            // The future has our waker from the poll that just ended.
            next_wake().await;
        }
    }

    async fn run_blocking<T>(
        &mut self,
        replica: &Replica,
        thread: Permit,
        body: impl FnOnce(&RunContext<'_>) -> Result<T>,
    ) -> Result<T> {
        let Self { scheduler, streams, name, .. } = *self;
        streams.uncounted(self.stream(&replica.cancellation).await?, |stream| {
            let body = || body(&RunContext { stream, replica });
            scheduler.blocking.run(thread, || catch(format_args!("executable `{name}`"), body)?)
        })
    }
}

async fn next_wake() {
    let mut has_waited = false;
    poll_fn(
        |_| if std::mem::replace(&mut has_waited, true) { Poll::Ready(()) } else { Poll::Pending },
    )
    .await;
}

impl<'a> AsyncRunContext<'a> {
    pub(super) fn new(
        replica: &'a Replica,
        scheduler: &'a Scheduler,
        device: usize,
        name: &'a str,
        launched: Instant,
    ) -> Self {
        let streams = &scheduler.streams[device];
        let sharing = Sharing {
            scheduler,
            streams,
            name,
            launched,
            start: None,
            has_started_extensions: false,
            waits_left_on_launching_thread: if replica.count == 1 { READY_WAITS } else { 0 },
            held: None,
        };
        Self { replica, source: Source::Shared(sharing) }
    }

    /// The replica's device.
    pub fn device(&self) -> &'a Device {
        &self.replica.device
    }

    /// Which replica this is, from 0.
    pub fn replica(&self) -> usize {
        self.replica.index
    }

    /// How many replicas run.
    pub fn replica_count(&self) -> usize {
        self.replica.count
    }

    pub(super) fn peers(&self) -> Option<&'a Peers> {
        self.replica.peers.as_deref()
    }

    /// As [`RunContext::cancellation`].
    pub fn cancellation(&self) -> &'a CancellationToken {
        &self.replica.cancellation
    }

    /// As [`RunContext::extension`].
    pub fn extension<T: Extension>(&self) -> Option<&'a T> {
        self.replica.extensions.get()
    }

    /// The stream to queue work on until the next wait. Right after [`Self::wait`], it is there at once.
    ///
    /// # Errors
    /// The reason for cancellation if it has to find a stream, or the driver's error.
    pub async fn stream(&mut self) -> Result<&Stream> {
        match &mut self.source {
            Source::Fixed(stream) => Ok(stream),
            Source::Shared(sharing) => Ok(sharing.stream(&self.replica.cancellation).await?),
        }
    }

    /// Awaits a future, but gives up if the execution is cancelled or its stream fails. Await nothing
    /// else directly, since only here can another execution have the stream meanwhile.
    ///
    /// # Errors
    /// The future's, the reason for cancellation, or the stream's failure.
    pub async fn wait<T>(&mut self, future: impl Future<Output = Result<T>>) -> Result<T> {
        match &mut self.source {
            Source::Fixed(stream) => RunContext { stream, replica: self.replica }.block_on(future),
            Source::Shared(sharing) => {
                sharing.start_extensions(self.replica);
                sharing.wait(self.replica, future).await
            }
        }
    }

    /// As [`RunContext::pace`]. It also lets executions that wait for a thread or a stream go first.
    ///
    /// # Errors
    /// The reason for cancellation, or the stream's failure.
    pub async fn pace(&mut self) -> Result<()> {
        let replica @ Replica { cancellation, .. } = self.replica;
        let sharing = match &mut self.source {
            Source::Fixed(stream) => return RunContext { stream, replica }.pace(),
            Source::Shared(sharing) => sharing,
        };
        sharing.leave_launching_thread().await;
        let Sharing { scheduler, streams, .. } = *sharing;
        let stream = &**sharing.stream(cancellation).await?;
        if let Some(earlier) = (RunContext { stream, replica }).end_iteration()? {
            if streams.is_contended() {
                cancellation.unless_cancelled(stream.done()).await?;
                sharing.give_up_idle_stream(replica);
            } else {
                cancellation.unless_cancelled(earlier.into_future()).await?;
            }
            if scheduler.workers.has_backlog() {
                yield_now().await;
            }
        }
        cancellation.check()
    }

    /// Waits for one of the threads that may block, and calls `body` on it.
    ///
    /// # Errors
    /// That of `body`, `Internal` if it panics, or as [`Self::wait`].
    pub async fn blocking<T>(
        &mut self,
        body: impl FnOnce(&RunContext<'_>) -> Result<T>,
    ) -> Result<T> {
        let replica = self.replica;
        match &mut self.source {
            Source::Fixed(stream) => body(&RunContext { stream, replica }),
            Source::Shared(sharing) => {
                sharing.leave_launching_thread().await;
                sharing.start_extensions(replica);
                let threads = &sharing.scheduler.blocking;
                let thread = sharing.wait(replica, async { Ok(threads.reserve().await) }).await?;
                sharing.run_blocking(replica, thread, body).await
            }
        }
    }

    /// [`Self::blocking`] for a whole run. Few are started whose extensions are not ready, since each
    /// would only hold a thread.
    pub(super) async fn start_blocking<T>(
        &mut self,
        run: impl FnOnce(&RunContext<'_>) -> Result<T>,
    ) -> Result<T> {
        let replica @ Replica { extensions, .. } = self.replica;
        let Source::Shared(sharing) = &mut self.source else { return self.blocking(run).await };
        sharing.leave_launching_thread().await;
        let threads = &sharing.scheduler.blocking;
        let reserve = async {
            loop {
                let when_ready = async {
                    extensions.ready().await;
                    None
                };
                let early =
                    or(when_ready, async { Some(threads.reserve_early_start().await) }).await;
                let thread = threads.reserve().await;
                // Another reader of the same queue may have come first.
                if early.is_some() || poll_once(extensions.ready()).await.is_some() {
                    *replica.early_start.lock() = early;
                    return Ok(thread);
                }
            }
        };
        let thread = sharing.wait(replica, reserve).await?;
        let run = |context: &RunContext<'_>| {
            extensions.start(true);
            run(context)
        };
        sharing.run_blocking(replica, thread, run).await
    }

    /// For an executable that never waits.
    pub(super) async fn without_waits(&mut self) -> Result<RunContext<'_>> {
        Ok(RunContext { replica: self.replica, stream: self.stream().await? })
    }

    /// Gives the start of the replica's work, and whatever of it may still be running.
    pub(super) fn finish(self) -> (Option<Start>, Option<Arc<QueuedWork>>) {
        let Source::Shared(Sharing { streams, start, held, .. }) = self.source else {
            return (None, None);
        };
        let stream = held.map(|(_scope, stream)| stream);
        (start, stream.map(|stream| streams.retire(stream)))
    }
}

impl<'a> RunContext<'a> {
    /// The same replica as an [`AsyncRunContext`] whose waits block this thread.
    pub fn to_async(&self) -> AsyncRunContext<'a> {
        AsyncRunContext { replica: self.replica, source: Source::Fixed(self.stream) }
    }
}

impl fmt::Debug for AsyncRunContext<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AsyncRunContext(replica {} on {})", self.replica(), self.device())
    }
}
