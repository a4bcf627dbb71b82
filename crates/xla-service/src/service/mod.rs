//! The service: launching, waiting and resetting.

mod launch;
mod options;
mod transfers;
mod waits;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use dashmap::DashMap;
use se_base::block_on;
use se_base::sync::Interleaved;

pub use self::options::ExecuteOptions;
pub use self::waits::Finished;
use crate::data::Origin;
use crate::execution::ReplicaStatus;
use crate::handle::Numbering;
use crate::scheduler::Scheduler;
use crate::{AllocationTracker, Backend, CancellationToken, Code, Error, ExecutionTracker, Result};

/// Runs executables on a [`Backend`], and names their data and executions by handles.
///
/// Any thread may call any method; share it in an `Arc`. Dropping it frees every handle and cancels
/// the executions that have more to queue, detached ones too. In a forked child, every method that
/// can fail gives `FailedPrecondition`.
pub struct Service {
    backend: Backend,
    data: AllocationTracker,
    executions: ExecutionTracker,
    scheduler: Arc<Scheduler>,
    /// The replicas that have more to queue. Each removes its own entry.
    running: Arc<Interleaved<DashMap<i64, Running>>>,
    running_numbering: Numbering,
}

#[derive(Clone)]
struct Running {
    device: usize,
    cancellation: CancellationToken,
    origin: Arc<Origin>,
    status: ReplicaStatus,
}

impl Service {
    /// A service with no handles yet.
    pub fn new(backend: Backend) -> Self {
        Self {
            data: AllocationTracker::new(backend.platform().clone()),
            scheduler: Arc::new(Scheduler::new(backend.stream_pools())),
            backend,
            executions: ExecutionTracker::new(),
            running: Arc::default(),
            running_numbering: Numbering::default(),
        }
    }

    /// The devices and their streams.
    pub fn backend(&self) -> &Backend {
        &self.backend
    }

    /// The data handles, for registering and resolving device values directly.
    pub fn allocation_tracker(&self) -> &AllocationTracker {
        &self.data
    }

    /// The execution handles.
    pub fn execution_tracker(&self) -> &ExecutionTracker {
        &self.executions
    }

    /// Cancels this service's executions on a device, has the backend's transfer manager close its
    /// queues, waits for the device and gives its cached memory and spare streams back.
    ///
    /// Data handles stay valid, those that were being updated in place too.
    ///
    /// # Errors
    /// `InvalidArgument` if there is no such device, `FailedPrecondition` if the caller is one of those
    /// executions or a kernel of the device, or a fault of the device, which no reset cures.
    pub fn reset_device(&self, number: usize) -> Result<()> {
        self.backend.check_process()?;
        let device = self.backend.device(number)?;
        let mut running = self.running_replicas();
        running.retain(|replica| replica.device == number);
        if running.iter().any(|replica| replica.origin.is_running_here()) {
            let message =
                format!("an execution would wait for itself: it resets {device}, on which it runs");
            return Err(Error::new(Code::FailedPrecondition, message));
        }
        let reason = Error::new(Code::Cancelled, format!("{device} was reset"));
        running.iter().for_each(|replica| _ = replica.cancellation.cancel_with(reason.clone()));
        let closed = self.backend.transfer_manager().reset_device(device);
        // This refuses a host kernel, whose execution may be waiting for it.
        if let Err(refusal) = device.executor().synchronize()
            && refusal.code() == Code::FailedPrecondition
        {
            return Err(refusal);
        }
        running.iter().for_each(|replica| _ = block_on(replica.status.issued()));
        let drained = device.executor().synchronize();
        self.scheduler.streams[number].clear();
        self.scheduler.communicators.clear(device);
        device.trim();
        closed.and(drained)
    }

    /// Copied out, since cancelling wakes tasks and must not run under the table's locks. The newest
    /// come first: one that is cancelled passes its values on, which would start those that wait for them.
    fn running_replicas(&self) -> Vec<Running> {
        let numbered = self.running.iter().map(|it| (*it.key(), it.value().clone()));
        BTreeMap::from_iter(numbered).into_values().rev().collect()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if self.backend.check_process().is_err() {
            return;
        }
        let reason = Error::new(Code::Cancelled, "the service was dropped");
        for replica in self.running_replicas() {
            replica.cancellation.cancel_with(reason.clone());
        }
        self.scheduler.workers.close();
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Service")
            .field("devices", &self.backend.devices())
            .field("data_handles", &self.data.len())
            .field("executions", &self.executions.len())
            .finish()
    }
}
