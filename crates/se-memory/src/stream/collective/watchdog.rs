//! The thread that notices when a collective cannot finish, and ends the communicator.
//!
//! Queueing a collective only adds it to a list. Most leave the list because somebody has waited for
//! their stream. The watchdog asks the driver only about one that has stayed there for a while.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Waker};
use std::time::Duration;

use se_base::sync::{Condvar, Instant, Mutex, thread};
use se_platform::{Code, Error, PlatformKind, RawCommunicator, Result};

use super::agreement::Agreement;
use super::sequence::Batch;
use crate::order::{Fence, StreamTimeline};

/// How often it looks, and how old a batch is when it starts to ask. A short timeout shortens both.
const INTERVAL: Duration = Duration::from_millis(50);
const AGE_TO_ASK: Duration = Duration::from_secs(1);

/// Watches the ranks that were made together, so that they fail together.
pub(super) struct Watchdog {
    state: Mutex<State>,
    closed: Condvar,
    timeout: Duration,
    /// A host collective times out and fails its stream by itself. NCCL's does neither.
    is_nccl: bool,
    /// Shared with any ranks of this process that joined apart from these.
    pub(super) agreement: Arc<Agreement>,
}

struct State {
    ranks: Vec<Watched>,
    failure: Option<Error>,
}

struct Watched {
    raw: Weak<RawCommunicator>,
    is_closed: bool,
    /// The batches that are not known to have succeeded, oldest first.
    unproven: VecDeque<Unproven>,
    /// When an earlier batch was last seen to have succeeded.
    progressed: Instant,
}

struct Unproven {
    /// Keeps the rank from leaving before its work is done.
    raw: Arc<RawCommunicator>,
    batch: Batch,
    /// The number of its first collective in the rank's sequence.
    number: u64,
    /// At or before the batch on its stream.
    start: Fence,
    /// At or after it. There is none while it is being queued.
    end: Option<u64>,
    queued: Instant,
}

impl Unproven {
    fn end(&self) -> Option<Fence> {
        Some(Fence { timeline: self.start.timeline.clone(), number: self.end? })
    }
}

impl Watched {
    fn forget_succeeded(&mut self) {
        let has_succeeded = |it: &mut Unproven| it.end().is_some_and(|end| end.has_succeeded());
        if std::iter::from_fn(|| self.unproven.pop_front_if(has_succeeded)).count() > 0 {
            self.progressed = Instant::now();
        }
    }

    /// Without an event after each collective, all that is known is the range that it lies in.
    fn describe_unproven(&self) -> Option<String> {
        let (first, last) = (self.unproven.front()?, self.unproven.back()?);
        let (name, last) =
            (first.batch.first.numbered(first.number), last.number + last.batch.len - 1);
        let later =
            if last > first.number { format!(" or one up to #{last}") } else { String::new() };
        Some(format!("{name}{later} on rank {} of {}", first.raw.rank(), first.raw.size()))
    }
}

impl Watchdog {
    pub(super) fn start(
        ranks: &[Arc<RawCommunicator>],
        agreement: Arc<Agreement>,
    ) -> Result<Arc<Self>> {
        let watched = |raw| Watched {
            raw: Arc::downgrade(raw),
            is_closed: false,
            unproven: VecDeque::new(),
            progressed: Instant::now(),
        };
        let watchdog = Arc::new(Self {
            state: Mutex::new(State { ranks: ranks.iter().map(watched).collect(), failure: None }),
            closed: Condvar::new(),
            timeout: ranks[0].timeout(),
            is_nccl: ranks[0].executor().platform().kind() == PlatformKind::Cuda,
            agreement,
        });
        let (own, count) = (watchdog.clone(), ranks.len());
        let thread = thread::Builder::new().name("se-watchdog".into());
        thread.spawn(move || own.run(count)).map_err(|cause| {
            Error::new(Code::ResourceExhausted, format!("cannot start a watchdog thread: {cause}"))
        })?;
        Ok(watchdog)
    }

    pub(super) fn health(&self) -> Result<()> {
        self.state.lock().failure.clone().map_or(Ok(()), Err)
    }

    /// Notes a batch before it is queued, so that an abort meanwhile fails its stream too.
    pub(super) fn begin(
        &self,
        index: usize,
        raw: &Arc<RawCommunicator>,
        timeline: &Arc<StreamTimeline>,
        number: u64,
        batch: Batch,
    ) -> Result<()> {
        if self.is_nccl {
            timeline.note_abortable_work();
        } else {
            raw.health()?;
        }
        let start = Fence { timeline: timeline.clone(), number: timeline.issued() + 1 };
        let mut state = self.state.lock();
        state.failure.clone().map_or(Ok(()), Err)?;
        let (rank, raw, queued) = (&mut state.ranks[index], raw.clone(), Instant::now());
        rank.forget_succeeded();
        rank.unproven.push_back(Unproven { raw, batch, number, start, end: None, queued });
        Ok(())
    }

    /// Gives the batch that was begun last its number on its stream, or forgets it if it was refused.
    pub(super) fn end(&self, index: usize, end: Option<u64>) {
        let unproven = &mut self.state.lock().ranks[index].unproven;
        if let Some(batch) = unproven.pop_back_if(|batch| batch.end.is_none())
            && end.is_some()
        {
            unproven.push_back(Unproven { end, ..batch });
        }
    }

    /// For a rank whose last handle is being dropped.
    pub(super) fn close(&self, index: usize) {
        let rank = &mut self.state.lock().ranks[index];
        rank.is_closed = true;
        rank.forget_succeeded();
        self.closed.notify_one();
    }

    /// Ends the communicator. The error is named after the unproven work of the rank that `met` it.
    pub(super) fn fail(&self, met: Option<usize>, cause: Error) {
        if self.health().is_err() {
            return;
        }
        let cause = met
            .and_then(|_| self.agreement.health().err().or_else(|| self.lost_device()))
            .unwrap_or(cause);
        // Work that has finished unnoticed keeps its results.
        let count = self.state.lock().ranks.len();
        for index in 0..count {
            while self.oldest(index).is_some_and(|(_, end)| {
                end.timeline.query(end.number).is_ok() && end.has_succeeded()
            }) {}
        }

        let mut state = self.state.lock();
        if state.failure.is_some() {
            return;
        }
        let name = |rank: &Watched| match rank.describe_unproven() {
            Some(work) => cause.clone().context(work),
            None => cause.clone(),
        };
        let failure = met.map_or_else(|| cause.clone(), |index| name(&state.ranks[index]));
        // An aborted NCCL kernel ends as if it had succeeded, so its stream must have failed by then.
        for rank in state.ranks.iter().filter(|_| self.is_nccl) {
            let error = name(rank);
            for Unproven { start, .. } in &rank.unproven {
                start.timeline.note_failures();
                start.timeline.fail_from(start.number, &error);
            }
        }
        // Without its detail, which may be anything of the caller's, even this communicator.
        let plain = Error::new(failure.code(), &failure);
        let failure = failure.driver_code().into_iter().fold(plain, Error::with_driver_code);
        state.failure = Some(failure.clone());
        drop(state);
        self.live_ranks().iter().for_each(|rank| rank.abort(&failure));
    }

    fn live_ranks(&self) -> Vec<Arc<RawCommunicator>> {
        self.state.lock().ranks.iter().filter_map(|rank| rank.raw.upgrade()).collect()
    }

    /// The fault of any rank's device, which is then the cause of whatever NCCL reports or waits for.
    fn lost_device(&self) -> Option<Error> {
        self.live_ranks().iter().find_map(|rank| {
            Some(
                rank.look_for_fault()
                    .err()?
                    .context(format_args!("rank {} has failed", rank.rank())),
            )
        })
    }

    /// When a rank's oldest unproven batch was queued, and the fence after it.
    fn oldest(&self, index: usize) -> Option<(Instant, Fence)> {
        let rank = &mut self.state.lock().ranks[index];
        rank.forget_succeeded();
        let oldest = rank.unproven.front()?;
        Some((oldest.queued, oldest.end()?))
    }

    fn run(&self, ranks: usize) {
        se_base::runtime_thread::enter();
        let interval = (self.timeout / 16).clamp(Duration::from_millis(1), INTERVAL);
        loop {
            for index in 0..ranks {
                self.inspect(index);
            }
            let mut state = self.state.lock();
            let is_over = |rank: &Watched| rank.is_closed && rank.unproven.is_empty();
            if state.failure.is_some() {
                let unproven =
                    state.ranks.iter_mut().map(|rank| std::mem::take(&mut rank.unproven));
                let unproven: Vec<_> = unproven.collect();
                return drop((state, unproven));
            } else if state.ranks.iter().all(is_over) {
                return;
            }
            self.closed.wait_until(&mut state, Instant::now() + interval);
        }
    }

    fn inspect(&self, index: usize) {
        let (raw, is_closed) = {
            let rank = &self.state.lock().ranks[index];
            (rank.raw.upgrade(), rank.is_closed)
        };
        let Some(raw) = raw else { return };
        if let Err(error) = raw.health().and_then(|()| self.agreement.health()) {
            // A host backend has named the collective itself.
            return self.fail(self.is_nccl.then_some(index), error);
        }
        let age_to_ask = match self.is_nccl && !is_closed {
            true => AGE_TO_ASK.min(self.timeout / 4),
            false => Duration::ZERO,
        };
        while let Some((queued, end)) = self.oldest(index) {
            let now = Instant::now();
            if now >= queued + age_to_ask {
                // One poll never blocks. If it takes an event, the stream's completion thread records it.
                let _ = pin!(end.settle()).poll(&mut Context::from_waker(Waker::noop()));
            }
            end.timeline.note_failures();
            if let Err(error) = end.outcome() {
                let gave_up = || error.context(format_args!("rank {} has failed", raw.rank()));
                return self.fail(None, raw.health().err().unwrap_or_else(gave_up));
            }
            if end.is_settled() {
                continue;
            }
            let since = queued.max(self.state.lock().ranks[index].progressed);
            if self.is_nccl && now >= since + self.timeout {
                let message = format_args!(
                    "it did not finish within {:?}: another rank has died, is stuck, or has not made \
                     the same call",
                    self.timeout
                );
                self.fail(Some(index), Error::new(Code::DeadlineExceeded, message));
            }
            return;
        }
    }
}
