//! How long cached memory must go unused before it goes back.

use std::time::Duration;

use se_base::sync::Instant;

use super::heap::SMALL_CACHE;

/// The longest period, in multiples of the shortest.
const LONGEST: u32 = 64;

/// It lengthens until a slow loop no longer loses its cache.
pub(super) struct Period {
    shortest: Duration,
    length: Duration,
    /// When memory last went back, and the bytes that were still reserved then.
    pub(super) last_release: Option<(Instant, u64)>,
}

impl Period {
    pub(super) fn new(shortest: Duration) -> Self {
        let shortest = shortest.clamp(Duration::from_millis(1), Duration::from_secs(1 << 30));
        Self { shortest, length: shortest, last_release: None }
    }

    /// The end of a period that starts now.
    pub(super) fn end(&mut self, now: Instant, reserved: u64) -> Instant {
        let longest = self.shortest * LONGEST;
        if let Some((at, _)) = self.last_release.take_if(|(_, left)| reserved > *left + SMALL_CACHE)
        {
            let was_needed_soon = now < at + longest;
            self.length =
                if was_needed_soon { longest.min(2 * self.length) } else { self.shortest };
        }
        now + self.length
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_period_doubles_while_released_memory_is_soon_needed_again() {
        let (second, now) = (Duration::from_secs(1), Instant::now());
        let mut period = Period::new(second);
        let mut after_release = |seconds: u32, regrown: u64| {
            period.last_release = Some((now, 0));
            period.end(now + seconds * second, regrown);
            period.length.as_secs()
        };
        assert_eq!(after_release(5, SMALL_CACHE), 1);
        assert_eq!([(); 7].map(|()| after_release(5, 1 << 30)), [2, 4, 8, 16, 32, 64, 64]);
        assert_eq!(after_release(100, 1 << 30), 1);
    }
}
