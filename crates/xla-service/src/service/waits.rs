//! Collecting executions, and freeing those that nobody will.

use std::sync::Arc;
use std::time::Duration;

use scopeguard::{ScopeGuard, guard};

use super::{ExecuteOptions, Service};
use crate::{
    AsyncExecution, Executable, ExecutionHandle, ExecutionProfile, GlobalDataHandle, Result,
};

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
    /// Runs an executable and waits for it.
    ///
    /// # Errors
    /// Those of [`Self::execute_async`], but for its limits, and of [`Self::wait`].
    pub fn execute(
        &self,
        executable: Arc<dyn Executable>,
        arguments: &[GlobalDataHandle],
        options: ExecuteOptions,
    ) -> Result<Finished> {
        let execution = self.launch(executable, arguments, options)?;
        self.deliver(&execution, execution.block_until_done())
    }

    /// Launches an executable now, and gives a future that owns the execution. Dropping the future
    /// [cancels](Self::cancel) it and frees its result, which suits a request that may be given up.
    ///
    /// # Errors
    /// As [`Self::execute`].
    pub fn execute_future<'a>(
        &'a self,
        executable: Arc<dyn Executable>,
        arguments: &[GlobalDataHandle],
        options: ExecuteOptions,
    ) -> impl Future<Output = Result<Finished>> + Send + use<'a> {
        let launched = self.launch(executable, arguments, options).map(Arc::new);
        let if_dropped = guard(launched.clone().ok(), |execution| {
            if let (Some(execution), Ok(())) = (execution, self.backend.check_process()) {
                execution.cancel();
                let _ = self.data.unregister(execution.result());
            }
        });
        async move {
            let execution = launched?;
            let outcome = execution.done().await;
            ScopeGuard::into_inner(if_dropped);
            self.deliver(&execution, outcome)
        }
    }

    /// Launches an executable and returns without waiting for the device or for any argument.
    ///
    /// Arguments live until the run is done with them, even if their handles are freed. One that is
    /// the result of a failed execution fails this one with the same error. The result is kept until
    /// the handle is [waited for](Self::wait) or [detached](Self::detach).
    ///
    /// # Errors
    /// An unknown or freed handle, `InvalidArgument` if the arguments differ from the signature or are
    /// on other devices, or `ResourceExhausted` if 65,536 executions are kept or their results take more
    /// than half of the device's memory. No handle has changed then. A failure while running is given
    /// by the wait.
    pub fn execute_async(
        &self,
        executable: Arc<dyn Executable>,
        arguments: &[GlobalDataHandle],
        options: ExecuteOptions,
    ) -> Result<ExecutionHandle> {
        let (bytes, devices) =
            (executable.signature().result().leaf_bytes(), options.devices.clone());
        if let Err(error) = devices.iter().try_for_each(|&device| self.make_room(device)) {
            return Err(options.refuse_launch(&*executable, error));
        }
        let handle = self.executions.register(self.launch(executable, arguments, options)?);
        self.executions.uncollected().add(handle, bytes, devices);
        Ok(handle)
    }

    /// The handle of an execution's result, to pass on before the execution ends. The result then
    /// counts against no limit, and is not freed when a future is dropped.
    ///
    /// # Errors
    /// `NotFound` if there is no such execution.
    pub fn result_of(&self, handle: ExecutionHandle) -> Result<GlobalDataHandle> {
        let result = self.execution(handle)?.result();
        self.executions.uncollected().disown_result(handle);
        Ok(result)
    }

    /// Waits for an execution and frees its handle. If it failed, its result's handle is freed too.
    ///
    /// Threads that wait at the same time all get the same answer.
    ///
    /// # Errors
    /// `NotFound` if there is no such execution, or as [`AsyncExecution::block_until_done`].
    pub fn wait(&self, handle: ExecutionHandle) -> Result<Finished> {
        let execution = self.execution(handle)?;
        self.collect(handle, &execution, execution.block_until_done())
    }

    /// [`Self::wait`] for any async executor.
    ///
    /// After the future is dropped, the handle can be waited for again. But once such executions are more
    /// than 1,024, or more than 4 whose results take a sixteenth of a device's memory, the next launch or
    /// upload [detaches](Self::detach) the oldest. [`Self::execute_future`] keeps none.
    ///
    /// # Errors
    /// As [`Self::wait`].
    pub fn wait_async(
        &self,
        handle: ExecutionHandle,
    ) -> impl Future<Output = Result<Finished>> + Send {
        let execution = self.execution(handle);
        let if_dropped = guard(execution.is_ok(), move |is_known| {
            if is_known && self.backend.check_process().is_ok() {
                self.executions.uncollected().set_abandoned(handle, true);
            }
        });
        async move {
            let execution = execution?;
            let outcome = execution.done().await;
            ScopeGuard::into_inner(if_dropped);
            self.collect(handle, &execution, outcome)
        }
    }

    /// [`Self::wait`], but no longer than `timeout`.
    ///
    /// # Errors
    /// `DeadlineExceeded`, which leaves the handle as it was, or as [`Self::wait`].
    pub fn wait_timeout(&self, handle: ExecutionHandle, timeout: Duration) -> Result<Finished> {
        let execution = self.execution(handle)?;
        self.collect(handle, &execution, execution.block_until_done_timeout(timeout))
    }

    /// [`Self::wait`] if the execution is done, and otherwise `None`.
    ///
    /// # Errors
    /// As [`Self::wait`].
    pub fn try_wait(&self, handle: ExecutionHandle) -> Result<Option<Finished>> {
        let execution = self.execution(handle)?;
        execution.is_done().then(|| self.collect(handle, &execution, Ok(()))).transpose()
    }

    /// Stops an execution from queueing more work. Waiting for it then gives `Cancelled` once the work
    /// already queued has stopped, or success if that was all of it. What it updates in place stays
    /// readable.
    ///
    /// # Errors
    /// `NotFound` if there is no such execution.
    pub fn cancel(&self, handle: ExecutionHandle) -> Result<()> {
        self.backend.check_process()?;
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
        self.backend.check_process()?;
        Ok(self.executions.unregister(handle)?.result())
    }

    /// For a caller that still wants the execution.
    fn execution(&self, handle: ExecutionHandle) -> Result<Arc<AsyncExecution>> {
        self.backend.check_process()?;
        let execution = self.executions.resolve(handle)?;
        self.executions.uncollected().set_abandoned(handle, false);
        Ok(execution)
    }

    /// A wait that gave up, or was refused, leaves the handle as it was.
    fn collect(
        &self,
        handle: ExecutionHandle,
        execution: &AsyncExecution,
        waited: Result<()>,
    ) -> Result<Finished> {
        if !execution.is_concluded() {
            waited.map_err(|error| error.context(handle))?;
        }
        // Another waiter may have been first.
        let _ = self.executions.unregister(handle);
        self.deliver(execution, execution.block_until_done())
    }

    fn deliver(&self, execution: &AsyncExecution, outcome: Result<()>) -> Result<Finished> {
        outcome.inspect_err(|_| drop(self.data.unregister(execution.result())))?;
        Ok(Finished { result: execution.result(), profile: execution.profile().clone() })
    }

    fn make_room(&self, device: usize) -> Result<()> {
        self.backend.check_process()?;
        let capacity = self.backend.device(device)?.allocator().limit();
        loop {
            let room = self.executions.uncollected().check_room(device, capacity);
            if room.is_ok() || !self.free_oldest_abandoned(None) {
                return room;
            }
        }
    }

    /// Called before more memory is taken.
    pub(super) fn free_abandoned(&self) {
        let capacity = || self.backend.devices().iter().map(|it| it.allocator().limit()).min();
        while self.executions.uncollected().has_abandoned()
            && self.free_oldest_abandoned(capacity())
        {}
    }

    fn free_oldest_abandoned(&self, capacity: Option<usize>) -> bool {
        let oldest = self.executions.uncollected().take_abandoned(capacity);
        if let Some((handle, owns_result)) = oldest
            && let Some(execution) = self.executions.unregister_unless_shared(handle)
            && owns_result
        {
            let _ = self.data.unregister(execution.result());
        }
        oldest.is_some()
    }
}
