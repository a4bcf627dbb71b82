//! What a test asks of its rig.

use std::time::Duration;

use cuda_sim::Builder;

pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(60);

/// The options of one test. `#[with(devices(2), may_leak)]` calls these methods.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Setup {
    pub(crate) devices: usize,
    pub(crate) memory: Option<usize>,
    pub(crate) simulator: fn(Builder) -> Builder,
    pub(crate) seeds: u64,
    pub(crate) may_leak: bool,
    pub(crate) overtaking: bool,
    pub(crate) time_limit: Duration,
}

impl Setup {
    /// One device of the platform's usual size, four seeds, and a minute for each run.
    pub fn new() -> Self {
        Self {
            devices: 1,
            memory: None,
            simulator: |options| options,
            seeds: 4,
            may_leak: false,
            overtaking: false,
            time_limit: TIME_LIMIT,
        }
    }

    /// How many devices the test needs.
    pub fn devices(self, devices: usize) -> Self {
        Self { devices, ..self }
    }

    /// The size of each device. A GPU cannot be resized, so the test is not run on one.
    pub fn memory(self, bytes: usize) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// Further options for the lease, such as blocking modes. Other platforms ignore them.
    pub fn simulator(self, simulator: fn(Builder) -> Builder) -> Self {
        Self { simulator, ..self }
    }

    /// How many schedules the simulator tries. A long test can ask for fewer.
    pub fn seeds(self, seeds: u64) -> Self {
        assert!(seeds > 0, "a test with no seed would pass without running");
        Self { seeds, ..self }
    }

    /// For a test in which one stream must get past another of its device that is held at a gate.
    /// No driver promises that, so it never runs in the simulator's mode of one shared queue.
    pub fn overtaking(self) -> Self {
        Self { overtaking: true, ..self }
    }

    /// Skips the check for leaks, for a test that calls `mem::forget`.
    pub fn may_leak(self) -> Self {
        Self { may_leak: true, ..self }
    }

    /// How long one run may take before it counts as hung. Clean-up threads get a tenth of it.
    pub fn seconds(self, limit: u64) -> Self {
        Self { time_limit: Duration::from_secs(limit), ..self }
    }
}

impl Default for Setup {
    fn default() -> Self {
        Self::new()
    }
}
