//! The one path by which work that touches buffers is queued.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use se_base::sync::MutexGuard;
use se_platform::{Error, RawStream, Result};

use super::order::Order;
use super::{Activity, Mode, Stream};
use crate::order::Timeline;
use crate::storage::Use;

impl Stream {
    /// Queues one raw operation after whatever its buffers require, and returns its number.
    ///
    /// `work` runs under the stream's lock. It queues nothing if it fails.
    #[inline]
    pub(crate) fn submit(
        &self,
        activity: Activity<'_>,
        uses: &mut [Use<'_>],
        work: impl FnOnce(&RawStream) -> Result<()>,
    ) -> Result<u64> {
        let raw = match &self.0.mode {
            Mode::Live { raw, .. } => raw,
            Mode::Capturing(capture) => return capture.record(activity, uses, work).map(|()| 0),
        };
        self.submit_locked(self.0.order.lock(), raw, activity, uses, work)
    }

    /// [`Self::submit`] for a caller that has locked a live stream.
    #[inline(always)]
    pub(super) fn submit_locked(
        &self,
        mut order: MutexGuard<'_, Order>,
        raw: &RawStream,
        activity: Activity<'_>,
        uses: &mut [Use<'_>],
        work: impl FnOnce(&RawStream) -> Result<()>,
    ) -> Result<u64> {
        self.prepare(&mut order, raw, activity, uses)?;
        if let Err(error) = self.recorded(raw, activity, work) {
            self.cover_waits(&mut order, raw);
            return Err(self.refused(error, activity));
        }
        let number = self.issue(&mut order, raw, uses);
        if let Activity::Launch(kernel) = activity
            && let Some(module) = kernel.module()
            && let Some(surplus) = order.keep_loaded(module, number)
        {
            drop(order);
            self.0.timeline.keep_until(number, surplus);
        }
        Ok(number)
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
        let raw = match &self.0.mode {
            Mode::Live { raw, .. } => raw,
            Mode::Capturing(capture) => return capture.record_many(activity, uses, work),
        };
        self.prepare(&mut self.0.order.lock(), raw, activity, uses)?;
        let outcome = catch_unwind(AssertUnwindSafe(|| self.recorded(raw, activity, work)));
        if !matches!(outcome, Ok(Ok(_))) {
            uses.iter_mut().for_each(Use::break_off);
        }
        self.issue(&mut self.0.order.lock(), raw, uses);
        outcome.unwrap_or_else(|payload| resume_unwind(payload))
    }

    /// Checks the uses, and then queues the waits that they need.
    #[inline(always)]
    fn prepare(
        &self,
        order: &mut Order,
        raw: &RawStream,
        activity: Activity<'_>,
        uses: &mut [Use<'_>],
    ) -> Result<()> {
        let (device, timeline) = (self.device(), self.timeline());
        let is_plain = |usage: &mut Use<'_>| {
            usage.is_plainly_valid_on(device) && usage.depends_only_on(timeline)
        };
        let mut rest = uses;
        while let [first, ..] = rest
            && is_plain(first)
        {
            rest = &mut rest[1..];
        }
        if rest.is_empty() {
            self.health()
        } else {
            self.prepare_closely(order, raw, activity, rest)
        }
    }

    #[inline(never)]
    fn prepare_closely(
        &self,
        order: &mut Order,
        raw: &RawStream,
        activity: Activity<'_>,
        uses: &mut [Use<'_>],
    ) -> Result<()> {
        for usage in uses.iter().filter(|usage| !usage.is_plainly_valid_on(self.device())) {
            usage.check(self.device()).map_err(|error| error.context(activity))?;
        }
        self.health()?;
        let ordered = uses.iter_mut().try_for_each(|usage| {
            usage.try_each_dependency(|other, number, inherit| {
                self.order_after_one(order, raw, other, number, inherit)
            })
        });
        ordered.inspect_err(|_| self.cover_waits(order, raw))
    }

    /// A refused request may leave waits in the stream, which must not pass for idle meanwhile.
    #[cold]
    fn cover_waits(&self, order: &mut Order, raw: &RawStream) {
        self.issue(order, raw, &mut []);
    }

    #[inline(always)]
    pub(super) fn order_after_one(
        &self,
        order: &mut Order,
        raw: &RawStream,
        other: &Arc<Timeline>,
        number: u64,
        inherit: bool,
    ) -> Result<()> {
        if Arc::ptr_eq(other, &self.0.timeline) {
            return Ok(());
        }
        // In this order: a failure is noted before its work counts as settled.
        let settled = other.settled() >= number;
        if inherit {
            other.outcome(number)?;
        }
        if settled {
            return Ok(());
        }
        order.wait_for(self, raw, other, number, inherit).or_else(|error| {
            // A dead device takes no event, but its work has stopped, and only readers share its fate.
            let stopped = error.failed_step().is_some() && other.poll(number).unwrap_or(false);
            if stopped && !inherit { Ok(()) } else { Err(error) }
        })
    }

    /// Taking `order` proves that the stream's lock is held.
    #[inline(always)]
    pub(super) fn issue(&self, _: &mut Order, raw: &RawStream, uses: &mut [Use<'_>]) -> u64 {
        let number = self.0.timeline.issue();
        // SAFETY: the raw stream is ours.
        unsafe { raw.set_step(number + 1) };
        for usage in uses {
            usage.note(&self.0.timeline, number);
        }
        number
    }

    /// A stream's own failure is passed on as it is, so that every caller sees the same error.
    #[cold]
    pub(super) fn refused(&self, error: Error, activity: Activity<'_>) -> Error {
        self.0.timeline.note(&error);
        self.health().err().unwrap_or_else(|| match activity {
            Activity::Launch(_) if error.driver_code().is_none() => error,
            _ => error.context(activity),
        })
    }
}
