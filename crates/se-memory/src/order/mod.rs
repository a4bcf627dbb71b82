//! What the host knows about a stream's progress.
//!
//! Operations are numbered from 1. A number is *issued* once its work is queued, and *settled* once
//! that work and all before it are proven to have stopped touching memory, whether or not they
//! succeeded. Proof comes only from events and from synchronizing.
//!
//! The locks here are leaves: under them we take nothing but the event pool's.

mod completion;
mod event_pool;
mod failure;
mod fence;
mod marks;

use std::sync::Arc;

use se_base::sync::Mutex;
use se_base::sync::atomic::{AtomicU64, Ordering};
use se_platform::{Error, RawStream, Result};

use self::completion::Completions;
pub(crate) use self::completion::Ticket;
pub(crate) use self::event_pool::{EventPool, SharedEvent};
use self::failure::Failure;
pub(crate) use self::fence::{Fence, Fences, add_fence};
pub(crate) use self::marks::Mark;
use self::marks::Marks;
use crate::readback::Turn;
use crate::recording::Track;

pub(crate) struct Timeline {
    issued: AtomicU64,
    settled: AtomicU64,
    /// Also settled. Only whoever has the turn at the stream's readback slot raises it, so a plain
    /// store will do.
    read_back: AtomicU64,
    /// The first number whose result cannot be trusted. It is lowered only after `failure` is set.
    failed_from: AtomicU64,
    failure: Failure,
    recorder: Mutex<Recorder>,
    /// The number of the newest mark. It only saves a look at the marks, so it may lag.
    marked: AtomicU64,
    events: Arc<EventPool>,
    completions: Completions,
    pub(crate) track: Arc<Track>,
}

struct Recorder {
    /// Gone once the stream is closed, by when a mark covers all its work.
    raw: Option<Arc<RawStream>>,
    marks: Marks,
}

impl Timeline {
    pub(crate) fn new(raw: Option<Arc<RawStream>>, events: Arc<EventPool>) -> Arc<Self> {
        Arc::new(Self {
            issued: AtomicU64::new(0),
            settled: AtomicU64::new(0),
            read_back: AtomicU64::new(0),
            failed_from: AtomicU64::new(u64::MAX),
            failure: Failure::default(),
            recorder: Mutex::new(Recorder { raw, marks: Marks::default() }),
            marked: AtomicU64::new(0),
            events,
            completions: Completions::default(),
            track: Track::new(),
        })
    }

    #[inline]
    pub(crate) fn issued(&self) -> u64 {
        self.issued.load(Ordering::Acquire)
    }

    /// Each `Device` has one event pool, so this tells whether the stream is that device's.
    #[inline]
    pub(crate) fn draws_on(&self, events: &Arc<EventPool>) -> bool {
        Arc::ptr_eq(&self.events, events)
    }

    /// Publishes the number of the work just queued. Callers hold the stream's lock.
    #[inline]
    pub(crate) fn issue(&self) -> u64 {
        let number = self.issued.load(Ordering::Relaxed) + 1;
        self.issued.store(number, Ordering::Release);
        number
    }

    #[inline]
    pub(crate) fn settled(&self) -> u64 {
        self.settled.load(Ordering::Acquire).max(self.read_back.load(Ordering::Acquire))
    }

    /// How the work up to `number` has fared, as far as is known.
    #[inline]
    pub(crate) fn outcome(&self, number: u64) -> Result<()> {
        if number < self.failed_from.load(Ordering::Acquire) { Ok(()) } else { self.health() }
    }

    #[inline]
    pub(crate) fn health(&self) -> Result<()> {
        self.failure.check()
    }

    /// Fails the stream from `number` on. What has settled already keeps its outcome.
    pub(crate) fn fail_from(&self, number: u64, error: &Error) {
        self.failure.set(error);
        self.failed_from.fetch_min(number.max(self.settled() + 1), Ordering::AcqRel);
    }

    /// Takes note if a raw call's error says that queued work has failed.
    pub(crate) fn note(&self, error: &Error) {
        if let Some(step) = error.failed_step() {
            self.fail_from(step, error);
        }
    }

    /// The earliest event that covers `number`, recorded now if there is none. `None` once settled.
    pub(crate) fn mark_covering(&self, number: u64) -> Result<Option<Mark>> {
        if self.settled() >= number {
            return Ok(None);
        }
        let mut recorder = self.recorder.lock();
        match recorder.marks.covering(number) {
            // Its own mark may have just been forgotten, and a later one may be far off.
            _ if self.settled() >= number => Ok(None),
            Some(mark) => Ok(Some(mark.clone())),
            None => self.record(&mut recorder, false).map(Some),
        }
    }

    /// Records an event that also notes the time.
    pub(crate) fn timed_mark(&self) -> Result<Mark> {
        self.record(&mut self.recorder.lock(), true)
    }

    #[inline(always)]
    fn record(&self, recorder: &mut Recorder, timed: bool) -> Result<Mark> {
        let Some(raw) = &recorder.raw else {
            return Err(Error::new(
                se_platform::Code::Internal,
                "the stream was dropped, and the driver refused to say when its work ends",
            ));
        };
        // Read first: the event then covers at least this number, whatever is queued meanwhile.
        let number = self.issued();
        let spare = if timed { None } else { recorder.marks.take_spare() };
        let event = spare.map_or_else(|| self.events.take(timed), Ok);
        let event = event.and_then(|event| raw.record(&event).map(|()| event));
        let mark = Mark { number, event: event.inspect_err(|error| self.note(error))? };
        if number > self.settled() {
            recorder.marks.push(mark.clone());
            self.marked.store(number, Ordering::Relaxed);
        }
        Ok(mark)
    }

    /// Learns from the answer to a query or wait that covered `number`. An error proves nothing.
    #[inline]
    pub(crate) fn absorb(&self, number: u64, answer: Result<bool>) -> Result<bool> {
        match answer {
            Ok(false) => return Ok(false),
            Ok(true) => {}
            Err(error) if error.failed_step().is_some() => self.note(&error),
            Err(error) => return Err(error),
        }
        self.forget_marks(self.settled.fetch_max(number, Ordering::AcqRel), number);
        Ok(true)
    }

    /// Gives back the events of work that has just settled.
    #[inline]
    fn forget_marks(&self, after: u64, through: u64) {
        if after < through.min(self.marked.load(Ordering::Relaxed)) {
            self.recorder.lock().marks.forget_through(through);
        }
    }

    /// Sleeps until the copy `number` to the readback slot has settled, and gives its outcome.
    #[inline]
    pub(crate) fn wait_for_readback(
        &self,
        raw: &RawStream,
        number: u64,
        _: &Turn<'_>,
    ) -> Result<()> {
        match raw.synchronize() {
            Ok(()) => {
                let before = self.settled();
                self.read_back.store(number, Ordering::Release);
                self.forget_marks(before, number);
            }
            Err(error) => self.wait_after_refusal(number, error)?,
        }
        self.outcome(number)
    }

    #[cold]
    fn wait_after_refusal(&self, number: u64, error: Error) -> Result<()> {
        self.absorb(number, Err(error)).map(drop).or_else(|_| self.wait(number))
    }

    /// Whether `number` has settled, asking the device if need be. An error proves nothing.
    pub(crate) fn poll(&self, number: u64) -> Result<bool> {
        let by_event = self.mark_covering(number).and_then(|mark| match mark {
            None => Ok(true),
            Some(mark) => self.absorb(mark.number, mark.event.is_complete()),
        });
        by_event.or_else(|error| {
            let issued = self.issued();
            self.raw().ok_or(error).and_then(|raw| self.absorb(issued, raw.is_idle()))
        })
    }

    /// Sleeps until `number` has settled. An error proves nothing.
    pub(crate) fn wait(&self, number: u64) -> Result<()> {
        match self.mark_covering(number) {
            Ok(None) => Ok(()),
            Ok(Some(mark)) => self.wait_for_mark(&mark),
            Err(_) => self.synchronize(),
        }
    }

    pub(crate) fn wait_for_mark(&self, mark: &Mark) -> Result<()> {
        let answer = mark.event.synchronize().map(|()| true);
        self.absorb(mark.number, answer).map(drop).or_else(|_| self.synchronize())
    }

    /// Waits for everything issued so far, without an event. An error proves nothing.
    pub(crate) fn synchronize(&self) -> Result<()> {
        self.synchronize_by(self.raw().as_deref())
    }

    /// The same for a caller that has the raw stream at hand, unless it is closed.
    #[inline]
    pub(crate) fn synchronize_by(&self, raw: Option<&RawStream>) -> Result<()> {
        let issued = self.issued();
        let answer = match raw {
            Some(raw) => raw.synchronize(),
            None => self.synchronize_closed(),
        };
        self.absorb(issued, answer.map(|()| true)).map(drop)
    }

    /// The last mark comes first: unlike a wait for the whole device, it tells the stream's fate.
    fn synchronize_closed(&self) -> Result<()> {
        let last = self.recorder.lock().marks.covering(self.issued()).cloned();
        match last.map(|mark| mark.event.synchronize()) {
            Some(Ok(())) => Ok(()),
            Some(Err(error)) if error.failed_step().is_some() => Err(error),
            None if self.settled() >= self.issued() => Ok(()),
            _ => self.events.executor().synchronize(),
        }
    }

    fn raw(&self) -> Option<Arc<RawStream>> {
        self.recorder.lock().raw.clone()
    }

    /// Lets go of the raw stream, and of `kept` once the work has settled. It waits only if the
    /// driver refuses to record an event.
    pub(crate) fn close(self: &Arc<Self>, kept: impl Send + 'static) {
        let last = self.issued();
        if self.mark_covering(last).or_else(|_| self.mark_covering(last)).is_err() {
            let _ = self.synchronize();
        }
        let _ = self.poll(last);
        let raw = self.recorder.lock().raw.take();
        drop(raw);
        self.keep_until(last, kept);
        self.completions.close();
        self.failure.close();
    }
}
