//! Adding spans and counters to a recording, as executions and queues do.

use std::fmt;
use std::sync::atomic::Ordering;

use crate::profiler::{Kind, OpenSpan};
use crate::{Device, Stream};

/// Shows the work that is queued on a stream while this lives as one execution.
#[must_use]
pub struct Scope(Option<(Box<OpenSpan>, Stream)>);

impl Scope {
    /// Does nothing unless a recording is on.
    pub fn enter(stream: &Stream, name: &str) -> Self {
        let raw = stream.raw_unless_capturing("an execution").ok();
        let span =
            raw.and_then(|raw| stream.open_span(raw, |log| log.intern(name).map(Kind::Execution)));
        Self(span.map(|span| (span, stream.clone())))
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        if let Some((span, stream)) = self.0.take()
            && let Ok(raw) = stream.raw_unless_capturing("an execution")
        {
            span.close(raw);
        }
    }
}

impl fmt::Debug for Scope {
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
        let number = device.profiler().gauges.fetch_add(1, Ordering::Relaxed) + 1;
        Self { device: device.clone(), name: format!("{kind} {number}") }
    }

    /// Such as `infeed 1`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Calls no driver and takes only leaf locks.
    pub fn set(&self, items: usize, bytes: usize) {
        if let Some(session) = self.device.profiler().session() {
            session.sample_queue(&self.name, [items as u64, bytes as u64]);
        }
    }
}
