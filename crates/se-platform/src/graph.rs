//! Work recorded once and launched many times.

use std::fmt;
use std::sync::Arc;

use se_base::sync::Mutex;

use crate::backend::GraphBackend;
use crate::{DeviceAddress, Error, RawEvent, RawStream, Result, StreamExecutor};

/// A capture in progress. Dropping it abandons what was recorded.
pub struct RawCapture {
    /// Dropped first, which ends the capture before its branches are destroyed.
    origin: RawStream,
    branches: Mutex<Branches>,
}

#[derive(Default)]
struct Branches {
    streams: Vec<Arc<RawStream>>,
    /// Recorded again for each dependency.
    event: Option<RawEvent>,
}

impl RawCapture {
    /// The recording stream. It takes copies, fills and launches, and refuses everything else with
    /// `FailedPrecondition`, which does not spoil the capture.
    pub fn stream(&self) -> &RawStream {
        &self.origin
    }

    /// Adds a recording stream whose work comes after what `from` has recorded so far, and may run
    /// beside the rest.
    ///
    /// # Safety
    /// The stream is not used once the capture has ended, when it would run its work at once.
    ///
    /// # Errors
    /// As [`Self::order`].
    pub unsafe fn fork(&self, from: &RawStream) -> Result<Arc<RawStream>> {
        let mut branches = self.branches.lock();
        self.check_owns(&branches, from)?;
        let branch = Arc::new(RawStream::new(from.executor(), from.backend.fork()?, true));
        add_dependency(&mut branches.event, from, &branch)?;
        branches.streams.push(branch.clone());
        Ok(branch)
    }

    /// Makes what `later` records from now on come after what `earlier` has recorded so far.
    ///
    /// # Errors
    /// `InvalidArgument` for a stream that is not this capture's, or the driver's error.
    pub fn order(&self, earlier: &RawStream, later: &RawStream) -> Result<()> {
        let mut branches = self.branches.lock();
        self.check_owns(&branches, earlier)?;
        self.check_owns(&branches, later)?;
        add_dependency(&mut branches.event, earlier, later)
    }

    /// Joins every branch, ends the capture and prepares the graph for launching.
    ///
    /// # Errors
    /// The driver's, for instance if foreign code did something that cannot be captured.
    pub fn finish(mut self) -> Result<RawGraph> {
        let Branches { streams, event } = self.branches.get_mut();
        streams.iter().try_for_each(|branch| add_dependency(event, branch, &self.origin))?;
        let backend = self.origin.backend.end_capture()?;
        Ok(RawGraph { backend, executor: self.origin.executor().clone() })
    }

    fn check_owns(&self, branches: &Branches, stream: &RawStream) -> Result<()> {
        let mut ours = branches.streams.iter().map(|branch| &**branch).chain([&self.origin]);
        match ours.any(|ours| std::ptr::eq(ours, stream)) {
            true => Ok(()),
            false => Err(Error::invalid("the stream takes no part in this capture")),
        }
    }
}

fn add_dependency(
    event: &mut Option<RawEvent>,
    earlier: &RawStream,
    later: &RawStream,
) -> Result<()> {
    earlier.check()?;
    let event = match event {
        Some(event) => event,
        None => event.insert(earlier.executor().create_event()?),
    };
    earlier.backend.record(&*event.backend)?;
    later.backend.wait(&*event.backend)
}

impl fmt::Debug for RawCapture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RawCapture({})", self.origin.executor())
    }
}

/// Captured work, for [`RawStream::launch_graph`]. It holds addresses and keeps no memory alive.
pub struct RawGraph {
    backend: Box<dyn GraphBackend>,
    executor: StreamExecutor,
}

impl RawGraph {
    /// Says how long the [growing](crate::RawArguments::mark_last_growing) arguments that begin at
    /// `start` are in later launches. A host kernel receives a slice of that many bytes.
    pub fn set_length(&mut self, start: DeviceAddress, bytes: usize) {
        self.backend.set_length(start, bytes);
    }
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
        let origin = RawStream::new(self, self.backend().begin_capture()?, true);
        Ok(RawCapture { origin, branches: Mutex::default() })
    }

    /// Like [`Self::begin_capture`], but on CUDA the graph is built node by node. Unlike a stream
    /// capture, that cannot fail other code's wait for the whole device, or be spoiled by it.
    ///
    /// The stream then takes only launches, fills and copies on the device. It has no native handle,
    /// and cannot fork.
    ///
    /// # Errors
    /// The driver's.
    pub fn begin_building(&self) -> Result<RawCapture> {
        let origin = RawStream::new(self, self.backend().begin_building()?, true);
        Ok(RawCapture { origin, branches: Mutex::default() })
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
