//! The service: launching, waiting and resetting.

mod launch;
mod options;
mod transfers;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use se_base::block_on;
use se_base::sync::Interleaved;

pub use self::options::ExecuteOptions;
use crate::execution::Issue;
use crate::handle::Numbering;
use crate::{
    AllocationTracker, AsyncExecution, Backend, CancellationToken, Code, Error, Executable,
    ExecutionHandle, ExecutionProfile, ExecutionTracker, GlobalDataHandle, Result,
};

/// Runs executables on a [`Backend`], and names their data and executions by handles.
///
/// Any thread may call any method; share it in an `Arc`. Dropping it frees every handle and cancels
/// the executions that still wait on the host, detached ones too.
pub struct Service {
    backend: Backend,
    data: AllocationTracker,
    executions: ExecutionTracker,
    /// The replicas that have a thread of their own, which removes its entry when it ends.
    hosted: Arc<Interleaved<DashMap<i64, Hosted>>>,
    hosted_numbering: Numbering,
}

#[derive(Clone)]
struct Hosted {
    device: usize,
    cancellation: CancellationToken,
    issue: Issue,
}

/// What a successful execution gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finished {
    /// The result on every replica. It is the caller's to [unregister](Service::unregister).
    pub result: GlobalDataHandle,
    /// The measured times.
    pub profile: ExecutionProfile,
}

impl Service {
    /// A service with no handles yet.
    pub fn new(backend: Backend) -> Self {
        Self {
            data: AllocationTracker::new(backend.platform().clone()),
            backend,
            executions: ExecutionTracker::new(),
            hosted: Arc::default(),
            hosted_numbering: Numbering::default(),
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

    /// Runs an executable and waits for it.
    ///
    /// # Errors
    /// Those of [`Self::execute_async`] and [`Self::wait`].
    pub fn execute(
        &self,
        executable: Arc<dyn Executable>,
        arguments: &[GlobalDataHandle],
        options: ExecuteOptions,
    ) -> Result<Finished> {
        let execution = self.launch(executable, arguments, options)?;
        self.deliver(&execution, execution.block_until_done())
    }

    /// Launches an executable and returns without waiting for the device or for any argument.
    ///
    /// Arguments live until the run is done with them, even if their handles are freed. One that is
    /// the result of a failed execution fails this one with the same error. [Wait](Self::wait) for the
    /// handle or [detach](Self::detach) it, or it is kept.
    ///
    /// # Errors
    /// An unknown or freed handle, `InvalidArgument` if the arguments differ from the signature or are
    /// on other devices, or the driver's error. No handle has changed then. A failure while running is
    /// given by the wait.
    pub fn execute_async(
        &self,
        executable: Arc<dyn Executable>,
        arguments: &[GlobalDataHandle],
        options: ExecuteOptions,
    ) -> Result<ExecutionHandle> {
        Ok(self.executions.register(self.launch(executable, arguments, options)?))
    }

    /// The handle of an execution's result, to pass on before the execution ends.
    ///
    /// # Errors
    /// `NotFound` if there is no such execution.
    pub fn result_of(&self, handle: ExecutionHandle) -> Result<GlobalDataHandle> {
        Ok(self.executions.resolve(handle)?.result())
    }

    /// Waits for an execution and frees its handle. If it failed, its result's handle is freed too.
    ///
    /// Threads that wait at the same time all get the same answer.
    ///
    /// # Errors
    /// `NotFound` if there is no such execution, or its failure.
    pub fn wait(&self, handle: ExecutionHandle) -> Result<Finished> {
        let execution = self.executions.resolve(handle)?;
        self.consume(handle, &execution, execution.block_until_done())
    }

    /// [`Self::wait`] for any async executor. Dropping the future leaves the handle as it was.
    ///
    /// # Errors
    /// As [`Self::wait`].
    pub async fn wait_async(&self, handle: ExecutionHandle) -> Result<Finished> {
        let execution = self.executions.resolve(handle)?;
        self.consume(handle, &execution, execution.done().await)
    }

    /// [`Self::wait`], but no longer than `timeout`.
    ///
    /// # Errors
    /// `DeadlineExceeded`, which leaves the handle as it was, or as [`Self::wait`].
    pub fn wait_timeout(&self, handle: ExecutionHandle, timeout: Duration) -> Result<Finished> {
        let execution = self.executions.resolve(handle)?;
        match execution.block_until_done_timeout(timeout) {
            Err(timed_out) if !execution.is_concluded() => Err(timed_out.context(handle)),
            _ => self.consume(handle, &execution, execution.block_until_done()),
        }
    }

    /// [`Self::wait`] if the execution is done, and otherwise `None`.
    ///
    /// # Errors
    /// As [`Self::wait`].
    pub fn try_wait(&self, handle: ExecutionHandle) -> Result<Option<Finished>> {
        let execution = self.executions.resolve(handle)?;
        execution
            .is_done()
            .then(|| self.consume(handle, &execution, execution.block_until_done()))
            .transpose()
    }

    /// Ends an execution's waits on the host. Waiting for it then gives `Cancelled`, unless all its
    /// work was already queued.
    ///
    /// # Errors
    /// `NotFound` if there is no such execution.
    pub fn cancel(&self, handle: ExecutionHandle) -> Result<()> {
        self.executions.resolve(handle).map(|execution| execution.cancel())
    }

    /// Lets an execution run on with nobody waiting. Its handle and its result's are freed.
    ///
    /// # Errors
    /// `NotFound` if there is no such execution.
    pub fn detach(&self, handle: ExecutionHandle) -> Result<()> {
        // The caller may have freed or donated the result already.
        self.detach_keeping_result(handle).map(|result| drop(self.data.unregister(result)))
    }

    /// Like [`Self::detach`], but the result's handle becomes the caller's. A failure is then given to
    /// whoever uses the result.
    ///
    /// # Errors
    /// As [`Self::detach`].
    pub fn detach_keeping_result(&self, handle: ExecutionHandle) -> Result<GlobalDataHandle> {
        Ok(self.executions.unregister(handle)?.result())
    }

    /// Cancels a device's executions, closes its queues, waits for its work and gives its cached
    /// memory and spare streams back. Data handles stay valid.
    ///
    /// Queues are closed by the backend's transfer manager. An execution must not reset its own device,
    /// as it would wait for itself.
    ///
    /// # Errors
    /// `InvalidArgument` if there is no such device, or a fault of the device, which no reset cures.
    pub fn reset_device(&self, number: usize) -> Result<()> {
        let device = self.backend.device(number)?;
        let mut hosted = self.hosted_replicas();
        hosted.retain(|replica| replica.device == number);
        let reason = Error::new(Code::Cancelled, format!("{device} was reset"));
        hosted.iter().for_each(|replica| replica.cancellation.cancel_with(reason.clone()));
        let closed = self.backend.transfer_manager().reset_device(device);
        hosted.iter().for_each(|replica| block_on(replica.issue.over()));
        let drained = device.executor().synchronize();
        self.backend.stream_pool(number)?.clear();
        device.trim();
        closed.and(drained.map_err(Error::from))
    }

    /// Copied out, since cancelling wakes tasks and must not run under the table's locks.
    fn hosted_replicas(&self) -> Vec<Hosted> {
        self.hosted.iter().map(|replica| replica.value().clone()).collect()
    }

    fn consume(
        &self,
        handle: ExecutionHandle,
        execution: &AsyncExecution,
        outcome: Result<()>,
    ) -> Result<Finished> {
        // Another waiter may have been first.
        let _ = self.executions.unregister(handle);
        self.deliver(execution, outcome)
    }

    fn deliver(&self, execution: &AsyncExecution, outcome: Result<()>) -> Result<Finished> {
        outcome.inspect_err(|_| drop(self.data.unregister(execution.result())))?;
        Ok(Finished { result: execution.result(), profile: execution.profile().clone() })
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        for replica in self.hosted_replicas() {
            replica
                .cancellation
                .cancel_with(Error::new(Code::Cancelled, "the service was dropped"));
        }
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
