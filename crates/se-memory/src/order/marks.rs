//! The events recorded on one stream that have not settled yet.

use std::collections::VecDeque;

use super::SharedEvent;

/// How many of the newest marks are kept even if nobody holds them.
const RECENT: usize = 8;

/// An event that was recorded after operation `number`.
#[derive(Clone)]
pub(crate) struct Mark {
    pub(crate) number: u64,
    pub(crate) event: SharedEvent,
}

/// In order of number.
#[derive(Default)]
pub(super) struct Marks {
    marks: VecDeque<Mark>,
    sweep_at: usize,
}

impl Marks {
    #[inline]
    pub(super) fn covering(&self, number: u64) -> Option<&Mark> {
        // Most requests are for recent work, which only the newest mark covers, if any.
        let newest = self.marks.back().filter(|mark| mark.number >= number)?;
        if self.marks.get(self.marks.len().wrapping_sub(2)).is_none_or(|mark| mark.number < number)
        {
            return Some(newest);
        }
        self.marks.get(self.marks.partition_point(|mark| mark.number < number))
    }

    /// The oldest mark's untimed event, if it may be recorded again. That saves a trip to the pool.
    #[inline]
    pub(super) fn take_spare(&mut self) -> Option<SharedEvent> {
        let is_old = self.marks.len() > RECENT;
        let is_spare =
            |mark: &mut Mark| is_old && !mark.event.is_shared() && !mark.event.is_timed();
        self.marks.pop_front_if(is_spare).map(|mark| mark.event)
    }

    #[inline]
    pub(super) fn push(&mut self, mark: Mark) {
        // A stream that the host never waits for must not collect events. An old one that nobody
        // holds can be reused without asking the driver, since a later one covers the same work.
        if self.marks.len() >= self.sweep_at {
            let mut after = self.marks.len();
            self.marks.retain(|mark| {
                after -= 1;
                after < RECENT || mark.event.is_shared()
            });
            self.sweep_at = 2 * self.marks.len().max(RECENT);
        }
        self.marks.push_back(mark);
    }

    pub(super) fn forget_through(&mut self, number: u64) {
        while self.marks.pop_front_if(|mark| mark.number <= number).is_some() {}
    }
}
