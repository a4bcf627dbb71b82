//! Placing a device's events on the host's clock.

use std::time::{Duration, Instant};

use se_platform::{Priority, RawEvent, Result, StreamExecutor};

/// A driver gives intervals as `f32` milliseconds, which lose the microsecond after some seconds.
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);

/// A completed event whose time is known.
pub(crate) struct Clock {
    anchor: RawEvent,
    anchor_time: Duration,
}

impl Clock {
    /// Times count from `began`.
    pub(crate) fn start(executor: &StreamExecutor, began: Instant) -> Result<Self> {
        let (stream, anchor) =
            (executor.create_stream(Priority::Normal)?, executor.create_timed_event()?);
        let mut anchor_time = Duration::ZERO;
        // The first round trip wakes the stream, and may be slow.
        for _ in 0..2 {
            let before = began.elapsed();
            stream.record(&anchor)?;
            anchor.synchronize()?;
            anchor_time = (before + began.elapsed()) / 2;
        }
        Ok(Self { anchor, anchor_time })
    }

    /// When a completed event happened. It may be exchanged for another event that is free for reuse.
    pub(crate) fn read(&mut self, event: &mut RawEvent) -> Result<Duration> {
        let since = event.elapsed_since(&self.anchor)?;
        if since.is_zero() {
            return Ok(self.anchor_time.saturating_sub(self.anchor.elapsed_since(event)?));
        }
        let time = self.anchor_time + since;
        if since > LONGEST_INTERVAL {
            std::mem::swap(&mut self.anchor, event);
            self.anchor_time = time;
        }
        Ok(time)
    }
}
