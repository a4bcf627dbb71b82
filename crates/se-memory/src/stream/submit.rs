//! The one path by which work that touches buffers is queued.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use se_platform::{Code, Error, RawStream, Result};

use super::order::Order;
use super::{Activity, Mode, Stream};
use crate::storage::Use;
use crate::timeline::Timeline;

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
        self.check(uses).map_err(|error| error.context(activity))?;
        let mut order = self.0.order.lock();
        self.order_after(&mut order, raw, uses)?;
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
        self.check(uses).map_err(|error| error.context(activity))?;
        self.order_after(&mut self.0.order.lock(), raw, uses)?;
        let outcome = catch_unwind(AssertUnwindSafe(|| self.recorded(raw, activity, work)));
        if !matches!(outcome, Ok(Ok(_))) {
            uses.iter_mut().for_each(Use::break_off);
        }
        self.issue(&mut self.0.order.lock(), raw, uses);
        outcome.unwrap_or_else(|payload| resume_unwind(payload))
    }

    #[inline(always)]
    fn check(&self, uses: &[Use<'_>]) -> Result<()> {
        let is_plainly_fine = |usage: &Use<'_>| {
            let storage = usage.storage();
            storage.device.is(self.device())
                && storage.capture().is_none()
                && usage.needs <= storage.history.written
        };
        if uses.iter().all(is_plainly_fine) { Ok(()) } else { self.check_closely(uses) }
    }

    #[inline(never)]
    fn check_closely(&self, uses: &[Use<'_>]) -> Result<()> {
        uses.iter().try_for_each(|usage| {
            if usage.storage().capture().is_some() {
                let message =
                    "the buffer was allocated during a capture, and exists only inside its graph";
                return Err(Error::new(Code::FailedPrecondition, message));
            }
            usage.check_reach(self.device().executor())?;
            usage.check_written()
        })
    }

    #[inline(always)]
    fn order_after(&self, order: &mut Order, raw: &RawStream, uses: &mut [Use<'_>]) -> Result<()> {
        self.health()?;
        for usage in uses {
            if !usage.depends_only_on(&self.0.timeline) {
                self.order_after_others(order, raw, usage)?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn order_after_others(
        &self,
        order: &mut Order,
        raw: &RawStream,
        usage: &mut Use<'_>,
    ) -> Result<()> {
        let ordered = usage.try_each_dependency(|other, number, inherit| {
            self.order_after_one(order, raw, other, number, inherit)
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
