//! Work recorded once and launched many times.

use std::fmt;

use crate::backend::GraphBackend;
use crate::{RawStream, Result, StreamExecutor};

/// A capture in progress. Dropping it abandons what was recorded.
#[derive(Debug)]
pub struct RawCapture(RawStream);

impl RawCapture {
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
    backend: Box<dyn GraphBackend>,
    executor: StreamExecutor,
}

impl fmt::Debug for RawGraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RawGraph({})", self.executor)
    }
}

impl StreamExecutor {
    /// Makes a stream that records its work for a graph instead of running it.
    ///
    /// On CUDA, [`Self::synchronize`] waits for the capture to end, and is refused on this thread.
    ///
    /// # Errors
    /// The driver's.
    pub fn begin_capture(&self) -> Result<RawCapture> {
        Ok(RawCapture(RawStream::new(self, self.backend().begin_capture()?, true)))
    }
}

impl RawStream {
    /// Queues all the work of a graph with one driver call. A driver does not lock its graphs, so
    /// the borrow is exclusive.
    ///
    /// # Safety
    /// The contract of each captured operation holds again, and the graph outlives this run.
    ///
    /// # Errors
    /// `InvalidArgument` for another device's graph, the stream's failure, or the driver's refusal.
    pub unsafe fn launch_graph(&self, graph: &mut RawGraph) -> Result<()> {
        self.refuse_in_capture("launching a graph")?;
        self.executor().check_owns("graph", &graph.executor)?;
        self.check()?;
        // SAFETY: the caller's contract.
        unsafe { self.backend.launch_graph(&*graph.backend) }
    }
}
