//! What the host knows about one stream's work, and how it learns more.
//!
//! An error from a query or a wait proves nothing: the work may still be running.

use std::sync::Arc;

use se_base::Failure;
use se_base::sync::Mutex;
use se_base::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use se_platform::{Code, Error, RawEvent, RawStream, Result, Status, StreamExecutor, StreamHealth};

use super::completion::Completions;
use super::edges::{Edge, Edges};
use super::loss::Launches;
use super::recorded::{Recorded, RecordedEvents};
use super::{DeviceTimelines, Fence, SharedEvent, StreamLabel};

/// [`RawEvent::status`], which does not block, or [`RawEvent::wait`].
type AskEvent = fn(&RawEvent) -> Result<Status>;

/// Aligned so that it shares no cache line with another thread's stream.
#[repr(align(128))]
pub(crate) struct StreamTimeline {
    issued: AtomicU64,
    settled: AtomicU64,
    /// The thread that issued the last number.
    issuer: AtomicUsize,
    failure: Failure,
    has_abortable_work: AtomicBool,
    /// The backend's account of the stream's host kernels. A capture has none.
    pub(super) raw_health: Option<StreamHealth>,
    /// Held while an event is recorded, which blocks if the stream's queue is full.
    event_lock: Mutex<()>,
    state: Mutex<State>,
    pub(super) launches: Mutex<Launches>,
    pub(super) completions: Completions,
    pub(super) device: Arc<DeviceTimelines>,
    pub(crate) label: Arc<StreamLabel>,
}

#[derive(Default)]
struct State {
    /// Gone once the stream is dropped and its work has settled, or at once if it was other code's.
    raw: Option<Arc<RawStream>>,
    events: RecordedEvents,
    /// Every wait for another device.
    comes_after: Edges,
    /// Those of them whose results are read, and reads of work that may be aborted.
    reads_from: Edges,
}

impl StreamTimeline {
    pub(crate) fn new(raw: Option<Arc<RawStream>>, device: Arc<DeviceTimelines>) -> Arc<Self> {
        let timeline = Arc::new(Self {
            issued: AtomicU64::new(0),
            settled: AtomicU64::new(0),
            issuer: AtomicUsize::new(0),
            failure: Failure::default(),
            has_abortable_work: AtomicBool::new(false),
            raw_health: raw.as_ref().map(|raw| raw.health().clone()),
            event_lock: Mutex::new(()),
            state: Mutex::new(State { raw, ..State::default() }),
            launches: Mutex::default(),
            completions: Completions::default(),
            device,
            label: StreamLabel::new(),
        });
        timeline.device.add(&timeline);
        timeline
    }

    pub(super) fn executor(&self) -> &StreamExecutor {
        &self.device.executor
    }

    pub(crate) fn belongs_to(&self, device: &Arc<DeviceTimelines>) -> bool {
        Arc::ptr_eq(&self.device, device)
    }

    pub(crate) fn issued(&self) -> u64 {
        self.issued.load(Ordering::Acquire)
    }

    /// Publishes the raw stream's checkpoint after some work as its number, under the stream's lock.
    pub(crate) fn issue(&self, checkpoint: u64) {
        self.issuer.store(this_thread(), Ordering::Relaxed);
        self.issued.store(checkpoint, Ordering::Release);
    }

    /// The fence after everything issued so far.
    pub(crate) fn end(self: &Arc<Self>) -> Fence {
        Fence { timeline: self.clone(), number: self.issued() }
    }

    pub(crate) fn settled(&self) -> u64 {
        self.settled.load(Ordering::Acquire)
    }

    /// How the work up to `number` has fared, as far as is known. It is final once that has settled.
    pub(crate) fn outcome(&self, number: u64) -> Result<()> {
        self.failure.outcome(number)
    }

    /// Whether the outcome is good so far. Unlike [`Self::outcome`], this takes no lock.
    pub(super) fn is_good_so_far(&self, number: u64) -> bool {
        number < self.failure.first_spoiled()
    }

    /// The stream's first error, if one has been seen.
    pub(crate) fn health(&self) -> Result<()> {
        self.failure.check()
    }

    /// Fails the stream from `number` on. What has settled already keeps its outcome.
    pub(crate) fn fail_from(&self, number: u64, error: &Error) {
        self.failure.set(number.max(self.settled() + 1), error);
    }

    /// Notes that the stream gets work which the host may abort, and which then ends as if it had
    /// succeeded. Streams that read from this one keep an edge to it, as to another device.
    pub(crate) fn note_abortable_work(&self) {
        self.has_abortable_work.store(true, Ordering::Release);
    }

    pub(super) fn has_abortable_work(&self) -> bool {
        self.has_abortable_work.load(Ordering::Acquire)
    }

    /// Takes over any failure that the backend has seen. This calls no driver.
    pub(crate) fn note_failures(&self) {
        if let Some(loss) = self.device.loss() {
            self.fail_from(0, loss);
        }
        self.note_host_failure();
    }

    fn note_host_failure(&self) {
        if let Some((checkpoint, error)) = self.raw_health.as_ref().and_then(StreamHealth::failure)
        {
            self.fail_from(checkpoint, &error);
        }
    }

    /// Learns from the backend's `status` of the work through `number`, and says whether that has
    /// settled. Every number settles here and nowhere else.
    pub(crate) fn learn(&self, number: u64, status: Status, ask: AskEvent) -> Result<bool> {
        match status {
            Status::Pending => return Ok(false),
            // Work that read from another device is only as good as what it read.
            Status::Done | Status::Failed(_) => {
                self.note_host_failure();
                for edge in self.reads_from(number) {
                    if !edge.source.is_settled() {
                        match ask(&edge.recorded.event)? {
                            Status::Pending => return Ok(false),
                            Status::Lost(_) => edge.source.timeline.note_failures(),
                            Status::Done | Status::Failed(_) => {}
                        }
                    }
                    if let Err(error) = edge.source.outcome() {
                        let first = self.state.lock().reads_from.first_spoiled(&edge);
                        self.fail_from(first, &error);
                    }
                }
            }
            // Lost work stopped without finishing its waits, so what it waited for may still be running.
            Status::Lost(_) => {
                self.note_failures();
                for edge in self.comes_after(number) {
                    if matches!(ask(&edge.recorded.event)?, Status::Pending) {
                        return Ok(false);
                    }
                }
            }
        }
        self.settled.fetch_max(number, Ordering::AcqRel);
        let _dropped_after_the_lock = {
            let state = &mut *self.state.lock();
            state.events.forget_through(number);
            [&mut state.comes_after, &mut state.reads_from]
                .map(|it| it.remove(|e| e.first_dependent <= number))
        };
        Ok(true)
    }

    /// The unsettled work on other devices that operation `number` comes after.
    pub(super) fn comes_after(&self, number: u64) -> Vec<Edge> {
        let mut state = self.state.lock();
        let removed = state.comes_after.remove(|edge| edge.source.is_settled());
        let edges = state.comes_after.through(number);
        drop((state, removed));
        edges
    }

    /// The work on other devices whose results operation `number` may depend on, unless it is known
    /// to have succeeded.
    pub(super) fn reads_from(&self, number: u64) -> Vec<Edge> {
        let mut state = self.state.lock();
        let removed = state.reads_from.remove(|edge| edge.source.has_succeeded());
        let edges = state.reads_from.through(number);
        drop((state, removed));
        edges
    }

    /// Notes that the next operation comes after `edge`'s source, and whether it reads its results.
    pub(super) fn add_edge(&self, edge: Edge, reads: bool) {
        let edge = Edge { first_dependent: self.issued() + 1, ..edge };
        let mut state = self.state.lock();
        let old = if reads { state.reads_from.push(edge) } else { state.comes_after.push(edge) };
        drop(state);
        // Streams that the host never waits for must not collect edges, and with them events.
        if let Some(old) = old {
            let _ = old.timeline.query(old.number);
            let _ = (self.comes_after(0), self.reads_from(0));
        }
    }

    /// The earliest event after `number`, recorded now if there is none. `None` once it has settled.
    pub(super) fn recorded_after(&self, number: u64) -> Result<Option<Recorded>> {
        self.executor().check_process()?;
        // `settled` is read after the events. Otherwise the event of work that has just settled could be
        // gone, and we would give one that comes after much later work.
        let known = || match self.state.lock().events.covering(number) {
            _ if self.settled() >= number => Some(None),
            recorded => recorded.cloned().map(Some),
        };
        if let Some(known) = known() {
            return Ok(known);
        }
        let _event_lock = self.event_lock.lock();
        known().map_or_else(|| self.record(false).map(Some), Ok)
    }

    /// Records an event after `number` unless there is one, so that work queued later does not hold
    /// up a wait for it. The event stays recorded for as long as the caller keeps it.
    pub(crate) fn event_after(&self, number: u64) -> Result<Option<SharedEvent>> {
        Ok(self.recorded_after(number)?.map(|recorded| recorded.event))
    }

    pub(super) fn has_event_after(&self, number: u64) -> bool {
        self.state.lock().events.covering(number).is_some()
    }

    /// Whether making a stream wait for `number` would record an event on a stream that another thread
    /// is filling, where it could block for as long as that thread keeps the queue full.
    pub(crate) fn needs_event_of_another_thread(&self, number: u64) -> bool {
        self.settled() < number
            && self.issuer.load(Ordering::Relaxed) != this_thread()
            && !self.has_event_after(number)
    }

    /// Records an event that also notes the time.
    pub(crate) fn timed_event(&self) -> Result<SharedEvent> {
        let _event_lock = self.event_lock.lock();
        Ok(self.record(true)?.event)
    }

    /// The caller holds `event_lock`, which keeps the events in order.
    fn record(&self, timed: bool) -> Result<Recorded> {
        let raw = self.raw().ok_or_else(unprovable)?;
        // Read first: the event then covers at least this number, whatever is queued meanwhile.
        let number = self.issued();
        let event = self.device.events.take(self.executor(), timed);
        let event = event.and_then(|event| raw.record(&event).map(|()| event));
        let explain = |error| {
            self.note_failures();
            self.device.explain(error)
        };
        let recorded = Recorded { number, event: event.map_err(explain)? };
        let mut state = self.state.lock();
        if number > self.settled() {
            state.events.push(recorded.clone());
        }
        Ok(recorded)
    }

    fn raw(&self) -> Option<Arc<RawStream>> {
        self.state.lock().raw.clone()
    }

    /// Whether `number` has settled. This never blocks, and so records no event: where there is none,
    /// the answer is no for as long as the stream has any work.
    pub(crate) fn query(&self, number: u64) -> Result<bool> {
        self.executor().check_process()?;
        if self.settled() >= number {
            return Ok(true);
        }
        let recorded = self.state.lock().events.covering(number).cloned();
        let by_event =
            recorded.map(|it| self.learn(it.number, it.event.status()?, RawEvent::status));
        let has_settled = match by_event {
            Some(Ok(has_settled)) => has_settled,
            _ => {
                let issued = self.issued();
                // Under the lock, since a wrapped stream's owner may destroy it once it is closed.
                let status = self.state.lock().raw.as_deref().map(RawStream::status);
                match status {
                    Some(status) => self.learn(issued, status?, RawEvent::status)?,
                    None => by_event.unwrap_or(Ok(false))?,
                }
            }
        };
        Ok(has_settled || self.settled() >= number)
    }

    /// Sleeps until `number` has settled.
    pub(crate) fn wait(&self, number: u64) -> Result<()> {
        let by_event = || match self.recorded_after(number)? {
            Some(it) => self.learn(it.number, it.event.wait()?, RawEvent::wait),
            None => Ok(true),
        };
        by_event().map(drop).or_else(|_| {
            // Keeps a wrapped stream from being handed back to its owner meanwhile.
            let _event_lock = self.event_lock.lock();
            self.synchronize()
        })
    }

    /// Waits for everything issued so far. This is one driver call, where an event takes two.
    pub(crate) fn synchronize(&self) -> Result<()> {
        self.executor().check_process()?;
        let issued = self.issued();
        let status = match self.raw() {
            Some(raw) => raw.wait()?,
            None if self.settled() >= issued => return Ok(()),
            None => match (self.executor().synchronize(), self.executor().loss()) {
                (Err(_), Some(loss)) => Status::Lost(loss.clone()),
                (outcome, _) => outcome.map(|()| Status::Done)?,
            },
        };
        self.learn(issued, status, RawEvent::wait).map(drop)
    }

    /// Lets go of the raw stream and of `kept` once the work has settled, without blocking.
    pub(crate) fn close(self: &Arc<Self>, kept: impl Send + 'static) {
        let release_stream = scopeguard::guard(self.clone(), |timeline| timeline.release_stream());
        let last = self.issued();
        let _ = self.query(last);
        self.keep_until(last, (release_stream, kept));
        self.completions.close();
        self.failure.drop_detail();
    }

    /// Lets go of a raw stream that its owner may destroy at once. This has to record a last event,
    /// and waits for the work if the driver refuses to.
    pub(crate) fn hand_stream_back(&self) {
        let last = self.issued();
        if self.recorded_after(last).or_else(|_| self.recorded_after(last)).is_err() {
            let _ = self.synchronize();
        }
        self.release_stream();
    }

    fn release_stream(&self) {
        let event_lock = self.event_lock.lock();
        let raw = self.state.lock().raw.take();
        drop((event_lock, raw));
    }
}

fn this_thread() -> usize {
    se_base::sync::thread_local! {
        static UNIQUE: u8 = const { 0 };
    }
    UNIQUE.try_with(|unique| std::ptr::from_ref(unique).addr()).unwrap_or(0)
}

fn unprovable() -> Error {
    Error::new(
        Code::Internal,
        "the stream was dropped, and the driver refused to say when its work ends",
    )
}
