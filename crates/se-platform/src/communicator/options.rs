//! A communicator's settings.

use std::time::Duration;

/// Longer timeouts count as this, so that adding one to the present time cannot overflow.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// Settings for making a communicator.
#[derive(Clone, Debug)]
#[must_use]
pub struct CommunicatorOptions {
    pub(super) timeout: Duration,
}

impl CommunicatorOptions {
    /// A timeout of ten minutes.
    pub fn new() -> Self {
        Self { timeout: Duration::from_secs(600) }
    }

    /// How long a rank waits for the others, to join and in each collective, before it fails.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(LONGEST);
        self
    }
}

impl Default for CommunicatorOptions {
    fn default() -> Self {
        Self::new()
    }
}
