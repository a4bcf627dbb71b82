//! The events recorded on one stream whose work has not settled yet.

use std::collections::VecDeque;

use super::SharedEvent;

/// How many of the newest events are kept even if nobody holds them.
const RECENT: usize = 8;

/// An event that was recorded after operation `number`.
#[derive(Clone)]
pub(super) struct Recorded {
    pub(super) number: u64,
    pub(super) event: SharedEvent,
}

/// In order of number.
#[derive(Default)]
pub(super) struct RecordedEvents {
    events: VecDeque<Recorded>,
    sweep_at: usize,
}

impl RecordedEvents {
    /// The earliest event that comes after operation `number`.
    pub(super) fn covering(&self, number: u64) -> Option<&Recorded> {
        self.events.get(self.events.partition_point(|recorded| recorded.number < number))
    }

    pub(super) fn push(&mut self, recorded: Recorded) {
        // A stream that the host never waits for must not collect events. An old one that nobody
        // holds can be reused without asking the driver, since a later one covers the same work.
        if self.events.len() >= self.sweep_at {
            let mut newer = self.events.len();
            self.events.retain(|recorded| {
                newer -= 1;
                newer < RECENT || recorded.event.is_shared()
            });
            self.sweep_at = 2 * self.events.len().max(RECENT);
        }
        self.events.push_back(recorded);
    }

    pub(super) fn forget_through(&mut self, number: u64) {
        while self.events.pop_front_if(|recorded| recorded.number <= number).is_some() {}
    }
}
