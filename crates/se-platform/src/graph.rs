//! Work recorded once and launched many times.

use std::fmt;

use crate::backend::GraphBackend;
use crate::{RawStream, Result, StreamExecutor};

/// A capture in progress. Dropping it abandons what was recorded.
#[derive(Debug)]
pub struct RawCapture(RawStream);

impl RawCapture {
    pub(crate) fn new(stream: RawStream) -> Self {
        Self(stream)
    }

    /// The recording stream. It takes copies, fills and launches, and refuses everything else with
    /// `FailedPrecondition`, which does not spoil the capture.
    pub fn stream(&self) -> &RawStream {
        &self.0
    }

    /// Ends the capture and prepares the graph for launching.
    ///
    /// # Errors
    /// The driver's, for instance if foreign code did something that cannot be captured.
    pub fn finish(self) -> Result<RawGraph> {
        Ok(RawGraph { backend: self.0.backend.end_capture()?, executor: self.0.executor().clone() })
    }
}

/// Captured work, for [`RawStream::launch_graph`]. It holds addresses and keeps no memory alive.
pub struct RawGraph {
    pub(crate) backend: Box<dyn GraphBackend>,
    pub(crate) executor: StreamExecutor,
}

impl fmt::Debug for RawGraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RawGraph({})", self.executor)
    }
}
