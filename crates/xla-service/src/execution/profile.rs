//! What an execution cost.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The measured times of a finished execution, under XLA's field names.
///
/// With several replicas, each time is that of the slowest. When it is deserialized, fields that are
/// missing are zero and unknown ones are skipped, so a stored profile opens in any release.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ExecutionProfile {
    /// Whether compiled code was reused. The service compiles nothing and leaves it false.
    pub compilation_cache_hit: bool,
    /// Time spent compiling. The service leaves it 0.
    pub compile_time_ms: u64,
    /// Device cycles, where they can be counted, and otherwise 0.
    pub compute_cycle_count: u64,
    /// Device time from an event before the execution's first operation to one after its last. It
    /// includes whatever the stream waited for in between.
    pub compute_time_ns: u64,
    /// The same, plus the host's time from the launch until that first event.
    pub compute_and_transfer_time_ns: u64,
}

impl ExecutionProfile {
    /// Takes in one replica's times. Work that ran took some time, even if no clock could tell.
    pub(super) fn include(&mut self, before_start: Duration, on_device: Duration) {
        let nanoseconds =
            |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX).max(1);
        self.compute_time_ns = self.compute_time_ns.max(nanoseconds(on_device));
        self.compute_and_transfer_time_ns =
            self.compute_and_transfer_time_ns.max(nanoseconds(before_start + on_device));
    }
}

impl fmt::Display for ExecutionProfile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let compute = Duration::from_nanos(self.compute_time_ns);
        let total = Duration::from_nanos(self.compute_and_transfer_time_ns);
        write!(f, "{compute:.2?} on the device, {total:.2?} from launch")
    }
}
