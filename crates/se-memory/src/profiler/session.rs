//! One device's part of a recording: events on their way to becoming spans.

use std::sync::Arc;
use std::time::Instant;

use se_base::sync::Mutex;
use se_platform::{Code, Error, RawEvent, RawStream, Result, StreamExecutor};

use super::clock::Clock;
use super::log::{Budget, Counter, Kind, Log};
use crate::order::StreamLabel;

/// Events are the driver's memory, so this bounds them apart from the budget.
const MOST_UNFINISHED: usize = 8192;

/// Finished spans are collected in batches of at least this many, to spare the driver queries.
const BATCH: usize = 64;

pub(crate) struct Session {
    began: Instant,
    /// A leaf lock, under which no call blocks. It is empty once the recording has finished.
    state: Mutex<Option<State>>,
}

struct State {
    log: Log,
    clock: Clock,
    unfinished: Vec<Unfinished>,
    until_collection: usize,
    spare: Vec<RawEvent>,
}

struct Unfinished {
    track: u64,
    kind: Kind,
    start: RawEvent,
    end: RawEvent,
}

/// A span whose first event is in the stream.
pub(crate) struct OpenSpan {
    session: Arc<Session>,
    span: Unfinished,
}

impl Session {
    pub(crate) fn start(
        executor: &StreamExecutor,
        began: Instant,
        budget: Arc<Budget>,
    ) -> Result<Arc<Self>> {
        let title = format!("{executor} ({})", executor.description().name);
        let state = State {
            log: Log::new(title, budget),
            clock: Clock::start(executor, began)?,
            unfinished: Vec::new(),
            until_collection: BATCH,
            spare: Vec::new(),
        };
        Ok(Arc::new(Self { began, state: Mutex::new(Some(state)) }))
    }

    fn with<R>(&self, change: impl FnOnce(&mut State) -> R) -> Option<R> {
        self.state.lock().as_mut().map(change)
    }

    fn lose_one(&self) {
        self.with(|state| state.log.lost += 1);
    }

    pub(crate) fn sample_memory(&self, pools: [(&'static str, [u64; 2]); 3]) {
        self.with(|state| {
            for (name, values) in pools {
                state.log.add_sample(Counter::Memory(name), self.began.elapsed(), values);
            }
        });
    }

    pub(crate) fn sample_queue(&self, name: &str, values: [u64; 2]) {
        self.with(|State { log, .. }| match log.intern(name) {
            Some(name) => log.add_sample(Counter::Queue(name), self.began.elapsed(), values),
            None => log.lost += 1,
        });
    }

    pub(crate) fn open(
        self: Arc<Self>,
        raw: &RawStream,
        track: &Arc<StreamLabel>,
        describe: impl FnOnce(&mut Log) -> Option<Kind>,
    ) -> Option<Box<OpenSpan>> {
        let admitted = self.with(|state| {
            state.make_room()?;
            let (track, kind) = (state.log.add_track(track)?, describe(&mut state.log)?);
            Some((track, kind, state.spare.pop(), state.spare.pop()))
        })?;
        let span = admitted.and_then(|(track, kind, start, end)| {
            let or_new =
                |spare: Option<_>| spare.or_else(|| raw.executor().create_timed_event().ok());
            let span = Unfinished { track, kind, start: or_new(start)?, end: or_new(end)? };
            raw.record(&span.start).ok().map(|()| span)
        });
        if span.is_none() {
            self.lose_one();
        }
        span.map(|span| Box::new(OpenSpan { session: self, span }))
    }

    pub(crate) fn finish(&self) -> Log {
        let mut state = self.state.lock().take().expect("only its recording finishes a session");
        for mut span in std::mem::take(&mut state.unfinished) {
            // Work that failed may have its times all the same.
            let _ = span.end.synchronize();
            state.log.lost += u64::from(state.resolve(&mut span).is_err());
        }
        state.log.nest_spans();
        state.log
    }
}

impl OpenSpan {
    pub(crate) fn close(self, raw: &RawStream) {
        match raw.record(&self.span.end) {
            Ok(()) => _ = self.session.with(|state| state.unfinished.push(self.span)),
            Err(_) => self.session.lose_one(),
        }
    }
}

impl State {
    fn make_room(&mut self) -> Option<()> {
        self.until_collection -= 1;
        if self.until_collection == 0 {
            self.collect();
            self.until_collection = BATCH.max(self.unfinished.len() / 8);
        }
        (self.unfinished.len() < MOST_UNFINISHED && !self.log.is_full()).then_some(())
    }

    /// Logs the spans that have finished, without waiting.
    fn collect(&mut self) {
        let mut busy_tracks = Vec::new();
        for mut span in std::mem::take(&mut self.unfinished) {
            if !busy_tracks.contains(&span.track) {
                let outcome = self.resolve(&mut span);
                if !outcome.as_ref().is_err_and(is_pending) {
                    self.log.lost += u64::from(outcome.is_err());
                    self.spare.extend([span.start, span.end]);
                    continue;
                }
                busy_tracks.push(span.track);
            }
            self.unfinished.push(span);
        }
    }

    fn resolve(&mut self, span: &mut Unfinished) -> Result<()> {
        let length = span.end.elapsed_since(&span.start)?;
        self.log.add_span(span.track, span.kind, self.clock.read(&mut span.end)?, length);
        Ok(())
    }
}

fn is_pending(error: &Error) -> bool {
    error.code() == Code::FailedPrecondition && error.driver_code().is_none()
}
