//! Waiting for what can only be polled.

use std::thread;
use std::time::{Duration, Instant};

/// Most waits end sooner than a sleep would.
const AWAKE: Duration = Duration::from_millis(2);
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

pub(super) struct Pause {
    start: Instant,
    deadline: Instant,
}

impl Pause {
    pub(super) fn until(deadline: Instant) -> Self {
        Self { start: Instant::now(), deadline }
    }

    /// Pauses for at most a small share of the time waited so far. False once the deadline has passed.
    pub(super) fn again(&self) -> bool {
        let now = Instant::now();
        match now - self.start {
            _ if now >= self.deadline => return false,
            waited if waited < AWAKE => thread::yield_now(),
            waited => thread::sleep((waited / 32).min(LONGEST_SLEEP)),
        }
        true
    }
}
