//! The one path by which work that touches buffers is queued: check, wait, queue, note.

use se_platform::{Error, RawEvent, RawStream, Result};

use super::{Activity, Locked, Mode, Stream};
use crate::order::{Dependency, Fence, StreamTimeline};
use crate::profiler::{Kind, Log, OpenSpan};
use crate::storage::Use;

impl Stream {
    /// Queues one raw operation after whatever its buffers require, and returns its number. A capture
    /// records it instead, and returns `None`.
    ///
    /// `work` runs under the stream's lock. It queues nothing if it fails.
    pub(crate) fn submit(
        &self,
        activity: Activity<'_>,
        uses: &mut [Use<'_>],
        work: impl FnOnce(&RawStream) -> Result<()>,
    ) -> Result<Option<u64>> {
        self.device().executor().check_process()?;
        let raw = match &self.0.mode {
            Mode::Live { raw, .. } => raw,
            Mode::Capturing(branch) => return branch.record(activity, uses, work).map(|()| None),
        };
        raw.wait_for_room();
        let mut locked = self.0.locked.lock();
        self.prepare(&mut locked, raw, activity, uses)?;
        if let Err(error) = self.profiled(raw, |log| activity.span_kind(log), work) {
            // Waits may have been queued, and the stream must not pass for idle meanwhile.
            let number = self.issue(&mut locked, raw, &mut []);
            // A driver that runs kernels as they are launched reports a fault here.
            if raw.executor().loss().is_some() {
                self.note_gpu_code(&mut locked, activity, number);
            }
            return Err(self.refused(error, activity));
        }
        let number = self.issue(&mut locked, raw, uses);
        self.note_gpu_code(&mut locked, activity, number);
        if let Activity::Launch(kernel) = activity
            && let Some(module) = kernel.module()
            && let Some(surplus) = locked.modules.keep(module, number)
        {
            drop(locked);
            self.timeline().keep_until(number, surplus);
        }
        Ok(Some(number))
    }

    /// Like [`Self::submit`], for work that may be many raw operations and may break off or panic.
    ///
    /// `work` runs outside the lock. The borrows in `uses` keep everybody else off its buffers.
    pub(super) fn submit_many<R>(
        &self,
        activity: Activity<'_>,
        uses: &mut [Use<'_>],
        work: impl FnOnce(&RawStream) -> Result<R>,
    ) -> Result<R> {
        self.device().executor().check_process()?;
        let raw = match &self.0.mode {
            Mode::Live { raw, .. } => raw,
            Mode::Capturing(branch) => return branch.record_many(activity, uses, work),
        };
        raw.wait_for_room();
        self.prepare(&mut self.0.locked.lock(), raw, activity, uses)?;
        let mut is_whole = scopeguard::guard(false, |is_whole| {
            if !is_whole {
                uses.iter_mut().for_each(Use::break_off);
            }
            let locked = &mut *self.0.locked.lock();
            let number = self.issue(locked, raw, uses);
            self.note_gpu_code(locked, activity, number);
        });
        let outcome = self.profiled(raw, |log| activity.span_kind(log), work);
        *is_whole = outcome.is_ok();
        outcome
    }

    /// Checks the uses, and then queues the waits that they need.
    fn prepare(
        &self,
        locked: &mut Locked,
        raw: &RawStream,
        activity: Activity<'_>,
        uses: &mut [Use<'_>],
    ) -> Result<()> {
        let checked = uses.iter().try_for_each(|usage| usage.check(raw.executor()));
        checked.map_err(|error| error.context(activity))?;
        self.health()?;
        // Before any wait is queued, since waiting for an input can fail the stream later.
        let mut may_wait = false;
        let mut unless_failed = |fence: &Fence, why| {
            if fence.is_on(self.timeline()) {
                return Ok(());
            }
            // Read before the outcome, which is final only once the fence has settled.
            may_wait |= !fence.is_settled();
            if why == Dependency::Reads { fence.outcome() } else { Ok(()) }
        };
        uses.iter_mut().try_for_each(|usage| usage.try_each_dependency(&mut unless_failed))?;
        if !may_wait {
            return Ok(());
        }
        let ordered = uses.iter_mut().try_for_each(|usage| {
            usage.try_each_dependency(|fence, why| self.depend_on(locked, raw, fence, why))
        });
        ordered.inspect_err(|_| _ = self.issue(locked, raw, &mut []))
    }

    pub(super) fn depend_on(
        &self,
        locked: &mut Locked,
        raw: &RawStream,
        fence: &Fence,
        dependency: Dependency,
    ) -> Result<()> {
        let queue_wait = |event: &RawEvent, source: &StreamTimeline| {
            let kind = |log: &mut Log| Some(Kind::Wait { track: log.add_track(&source.label)? });
            self.profiled(raw, kind, |raw| raw.wait_event(event))
        };
        locked.waits.add((self.timeline(), raw), fence, dependency, &queue_wait).map_err(|error| {
            self.timeline().note_failures();
            self.health().err().unwrap_or(error)
        })
    }

    /// Numbers the work queued since the last number. `Locked` proves that the stream's lock is held.
    pub(super) fn issue(&self, _: &mut Locked, raw: &RawStream, uses: &mut [Use<'_>]) -> u64 {
        let number = raw.checkpoint();
        self.timeline().issue(number);
        uses.iter_mut().for_each(|usage| usage.note(self.timeline(), number));
        number
    }

    fn note_gpu_code(&self, locked: &mut Locked, activity: Activity<'_>, number: u64) {
        match (activity, activity.gpu_code()) {
            (_, None) => {}
            (Activity::Launch(kernel), _) => locked.kernels.note(self.timeline(), kernel, number),
            (_, Some(name)) => self.timeline().note_launch(name, number),
        }
    }

    /// A stream's own failure is passed on as it is, so that every caller sees the same error.
    #[cold]
    pub(super) fn refused(&self, error: Error, activity: Activity<'_>) -> Error {
        self.timeline().note_failures();
        self.health().err().unwrap_or_else(|| match activity {
            // The raw stream has named the kernel.
            Activity::Launch(_) => error,
            _ => error.context(activity),
        })
    }

    /// Runs `work`, between two timed events if a recording is on. Refused work leaves no span.
    fn profiled<R>(
        &self,
        raw: &RawStream,
        kind: impl FnOnce(&mut Log) -> Option<Kind>,
        work: impl FnOnce(&RawStream) -> Result<R>,
    ) -> Result<R> {
        let span = self.open_span(raw, kind);
        work(raw).inspect(|_| span.into_iter().for_each(|span| span.close(raw)))
    }

    pub(crate) fn open_span(
        &self,
        raw: &RawStream,
        kind: impl FnOnce(&mut Log) -> Option<Kind>,
    ) -> Option<Box<OpenSpan>> {
        let session = self.device().profiler().session()?;
        session.sample_memory(self.device().memory_usage());
        session.open(raw, &self.timeline().label, kind)
    }
}
