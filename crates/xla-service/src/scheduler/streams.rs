//! The streams that one device's executions share.
//!
//! A stream serves one replica at a time and is passed on only when idle, so no execution's failure or
//! delay becomes another's.

use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::Arc;

use se_base::sync::{IS_MODEL, Mutex};
use se_memory::{PooledStream, Stream, StreamPool};

use super::semaphore::{Permit, Semaphore};
use super::workers::Workers;
use crate::Result;

const MAX_STREAMS: usize = if IS_MODEL { 1 } else { 16 };

pub(crate) struct Streams {
    pool: StreamPool,
    permits: Semaphore,
    /// Oldest first. Watching costs a thread's wake-up, so it starts only when a stream is wanted.
    unwatched: Mutex<VecDeque<Arc<QueuedWork>>>,
    workers: Arc<Workers>,
}

/// Drop it once it is idle, and otherwise [retire](Streams::retire) it.
pub(crate) struct BorrowedStream {
    /// First, so that it is back in the pool before the next borrower is woken.
    stream: PooledStream,
    permit: Option<Permit>,
}

impl Deref for BorrowedStream {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.stream
    }
}

impl Streams {
    pub(super) fn new(pool: StreamPool, workers: Arc<Workers>) -> Self {
        Self { pool, permits: Semaphore::new(MAX_STREAMS), unwatched: Mutex::default(), workers }
    }

    pub(crate) async fn borrow(&self) -> Result<BorrowedStream> {
        let permit = self.permits.request();
        while !permit.is_granted()
            && let Some(work) = self.next_unwatched()
        {
            if work.try_outcome().is_none() {
                self.watch(work);
            }
        }
        let permit = permit.granted().await;
        Ok(BorrowedStream { stream: self.pool.borrow()?, permit: Some(permit) })
    }

    /// Takes back a stream that may still be busy.
    pub(crate) fn retire(
        &self,
        BorrowedStream { stream, permit }: BorrowedStream,
    ) -> Arc<QueuedWork> {
        let work = QueuedWork::counted(stream, permit);
        let mut unwatched = self.unwatched.lock();
        unwatched.retain(|earlier| earlier.state.lock().outcome().is_none());
        unwatched.push_back(work.clone());
        drop(unwatched);
        while self.is_contended()
            && let Some(work) = self.next_unwatched()
        {
            self.watch(work);
        }
        work
    }

    /// Leaves a stream out of the count while `body` runs, since it may block for any length of time.
    pub(crate) fn uncounted<T>(
        &self,
        stream: &mut BorrowedStream,
        body: impl FnOnce(&Stream) -> T,
    ) -> T {
        stream.permit = None;
        let output = body(stream);
        stream.permit = Some(self.permits.force());
        output
    }

    /// Whether a replica is waiting for a stream.
    pub(crate) fn is_contended(&self) -> bool {
        self.permits.is_contended()
    }

    pub(crate) async fn contended(&self) {
        self.permits.contended().await;
    }

    /// Drops the streams that are idle.
    pub(crate) fn clear(&self) {
        let unwatched = self.unwatched.lock().clone();
        unwatched.iter().for_each(|work| _ = work.try_outcome());
        self.pool.clear();
    }

    fn next_unwatched(&self) -> Option<Arc<QueuedWork>> {
        self.unwatched.lock().pop_front()
    }

    fn watch(&self, work: Arc<QueuedWork>) {
        self.workers.spawn_here(None, async move { _ = work.watch().await });
    }
}

/// All the work of a replica that queues no more. Whoever first sees it stop frees its stream.
pub(crate) struct QueuedWork {
    state: Mutex<State>,
}

enum State {
    Running(Share),
    Stopped(Result<()>),
}

/// Waiters share the stream, so it reaches no other replica while one of them may look at it.
#[derive(Clone)]
struct Share {
    stream: Arc<PooledStream>,
    _permit: Option<Arc<Permit>>,
}

impl State {
    fn outcome(&self) -> Option<Result<()>> {
        match self {
            Self::Running(_) => None,
            Self::Stopped(outcome) => Some(outcome.clone()),
        }
    }
}

impl QueuedWork {
    pub(crate) fn on(stream: PooledStream) -> Arc<Self> {
        Self::counted(stream, None)
    }

    fn counted(stream: PooledStream, permit: Option<Permit>) -> Arc<Self> {
        let state =
            State::Running(Share { stream: Arc::new(stream), _permit: permit.map(Arc::new) });
        Arc::new(Self { state: Mutex::new(state) })
    }

    pub(crate) fn try_outcome(&self) -> Option<Result<()>> {
        let outcome = match self.share() {
            Ok(share) => share.stream.is_idle().map(|is_idle| is_idle.then_some(())).transpose()?,
            Err(known) => known,
        };
        Some(self.stop(outcome))
    }

    pub(crate) fn wait(&self) -> Result<()> {
        self.stop(self.share().map_or_else(|known| known, |it| it.stream.block_host_until_done()))
    }

    /// For the workers, which are sure to poll it.
    pub(crate) async fn watch(&self) -> Result<()> {
        self.outcome_through(self.share()).await
    }

    /// For a caller's future, which must not hold up other executions if it is never polled again.
    pub(crate) async fn outcome(&self) -> Result<()> {
        let share = self.share().map(|Share { stream, .. }| Share { stream, _permit: None });
        self.outcome_through(share).await
    }

    async fn outcome_through(&self, share: Result<Share, Result<()>>) -> Result<()> {
        let outcome = match share {
            Ok(share) => share.stream.done().await,
            Err(known) => known,
        };
        self.stop(outcome)
    }

    /// The stream, or else the outcome.
    fn share(&self) -> Result<Share, Result<()>> {
        match &*self.state.lock() {
            State::Running(share) => Ok(share.clone()),
            State::Stopped(outcome) => Err(outcome.clone()),
        }
    }

    /// The first outcome stays.
    fn stop(&self, outcome: Result<()>) -> Result<()> {
        let mut state = self.state.lock();
        if let Some(known) = state.outcome() {
            return known;
        }
        let running = std::mem::replace(&mut *state, State::Stopped(outcome.clone()));
        drop((state, running));
        outcome
    }
}
