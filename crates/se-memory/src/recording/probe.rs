//! Where streams and queues report to a recording, if there is one.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use se_base::sync::Mutex;
use se_platform::{RawStream, Result};

use super::log::{Kind, Log};
use super::session::{Opened, Session};
use crate::stream::Activity;
use crate::{Device, Stream};

/// A device's way to its recording.
#[derive(Default)]
pub(crate) struct Switch {
    is_on: AtomicBool,
    session: Mutex<Option<Arc<Session>>>,
    gauges: AtomicU64,
}

impl Switch {
    /// Fails if it is on already.
    pub(super) fn turn_on(&self, session: &Arc<Session>) -> bool {
        let mut current = self.session.lock();
        self.is_on.store(true, Ordering::Relaxed);
        Arc::ptr_eq(current.get_or_insert_with(|| session.clone()), session)
    }

    pub(super) fn turn_off(&self) {
        let mut current = self.session.lock();
        self.is_on.store(false, Ordering::Relaxed);
        *current = None;
    }

    #[inline]
    fn is_on(&self) -> bool {
        self.is_on.load(Ordering::Relaxed)
    }

    #[cold]
    fn session(&self) -> Option<Arc<Session>> {
        self.session.lock().clone()
    }
}

/// What a stream is known by, which may outlive it.
pub(crate) struct Track {
    pub(crate) number: u64,
    name: Mutex<Option<Cow<'static, str>>>,
}

impl Track {
    pub(crate) fn new() -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Arc::new(Self { number: NEXT.fetch_add(1, Ordering::Relaxed), name: Mutex::new(None) })
    }

    pub(crate) fn name(&self) -> Option<Cow<'static, str>> {
        self.name.lock().clone()
    }

    pub(crate) fn title(&self) -> Cow<'static, str> {
        self.name().unwrap_or_else(|| format!("stream {}", self.number).into())
    }
}

impl Stream {
    /// Names the stream in [recordings](crate::recording), `tracing` spans and `Debug` output.
    pub fn set_name(&self, name: impl Into<Cow<'static, str>>) {
        *self.timeline().track.name.lock() = Some(name.into());
    }

    /// Runs `work`, between two timed events if a recording is on. Refused work leaves no span.
    #[inline(always)]
    pub(crate) fn recorded<R>(
        &self,
        raw: &RawStream,
        activity: Activity<'_>,
        work: impl FnOnce(&RawStream) -> Result<R>,
    ) -> Result<R> {
        let is_on = self.device().recording().is_on();
        close_after(if is_on { self.open_activity(raw, activity) } else { None }, raw, work)
    }

    /// As [`Self::recorded`], for a wait for the stream of `other`.
    #[inline(always)]
    pub(crate) fn recorded_wait(
        &self,
        raw: &RawStream,
        other: &Arc<Track>,
        wait: impl FnOnce(&RawStream) -> Result<()>,
    ) -> Result<()> {
        let describe = |log: &mut Log| Some(Kind::Wait { track: log.enrol(other)? });
        let is_on = self.device().recording().is_on();
        close_after(if is_on { self.open(raw, describe) } else { None }, raw, wait)
    }

    #[cold]
    fn open_activity(&self, raw: &RawStream, activity: Activity<'_>) -> Option<Box<Opened>> {
        self.open(raw, |log| {
            Some(match activity {
                Activity::Upload { bytes } => Kind::Upload { bytes },
                Activity::Download { bytes } => Kind::Download { bytes },
                Activity::Copy { bytes } => Kind::Copy { bytes },
                Activity::Fill { bytes } => Kind::Fill { bytes },
                Activity::Launch(kernel) => Kind::Kernel(log.intern(kernel.name())?),
                Activity::Replay => Kind::Replay,
                Activity::Foreign => Kind::Foreign,
            })
        })
    }

    fn open(
        &self,
        raw: &RawStream,
        describe: impl FnOnce(&mut Log) -> Option<Kind>,
    ) -> Option<Box<Opened>> {
        let session = self.device().recording().session()?;
        session.sample_memory(self.device());
        session.open(raw, &self.timeline().track, describe)
    }
}

#[inline(always)]
fn close_after<R>(
    opened: Option<Box<Opened>>,
    raw: &RawStream,
    work: impl FnOnce(&RawStream) -> Result<R>,
) -> Result<R> {
    let outcome = work(raw);
    if let (Some(opened), Ok(_)) = (opened, &outcome) {
        opened.close(raw);
    }
    outcome
}

/// Shows the work that is queued on a stream while this lives as one execution.
#[must_use]
pub struct Scope<'a>(Option<(Box<Opened>, &'a RawStream)>);

impl<'a> Scope<'a> {
    /// Does nothing unless a recording is on.
    #[inline]
    pub fn enter(stream: &'a Stream, name: &str) -> Self {
        let open = || {
            let raw = stream.raw_unless_capturing("an execution").ok()?;
            Some((stream.open(raw, |log| log.intern(name).map(Kind::Execution))?, raw))
        };
        Self(stream.device().recording().is_on().then(open).flatten())
    }
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        if let Some((opened, raw)) = self.0.take() {
            opened.close(raw);
        }
    }
}

impl fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

/// Reports a queue's depth.
#[derive(Debug)]
pub struct Gauge {
    device: Device,
    name: String,
}

impl Gauge {
    /// Its name is `kind` and a number that no other queue of the device has.
    pub fn new(device: &Device, kind: impl fmt::Display) -> Self {
        let number = device.recording().gauges.fetch_add(1, Ordering::Relaxed) + 1;
        Self { device: device.clone(), name: format!("{kind} {number}") }
    }

    /// Such as `infeed 1`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Calls no driver and takes only leaf locks.
    #[inline]
    pub fn set(&self, items: usize, bytes: usize) {
        let switch = self.device.recording();
        if switch.is_on()
            && let Some(session) = switch.session()
        {
            session.sample_queue(&self.name, [items as u64, bytes as u64]);
        }
    }
}
