//! The table of execution handles.

use std::fmt;
use std::sync::Arc;

use dashmap::DashMap;
use se_base::sync::{Interleaved, Mutex, MutexGuard};

use super::AsyncExecution;
use super::uncollected::Uncollected;
use crate::handle::Numbering;
use crate::{Code, Error, ExecutionHandle, Result};

/// Names [`AsyncExecution`]s by [`ExecutionHandle`]s.
#[derive(Default)]
pub struct ExecutionTracker {
    numbering: Numbering,
    table: Interleaved<DashMap<ExecutionHandle, Arc<AsyncExecution>>>,
    /// Those that a service launched.
    uncollected: Mutex<Uncollected>,
}

impl ExecutionTracker {
    /// An empty tracker.
    pub fn new() -> Self {
        Self::default()
    }

    /// Holds an execution under a new handle.
    pub fn register(&self, execution: AsyncExecution) -> ExecutionHandle {
        let handle = ExecutionHandle::new(self.numbering.issue());
        self.table.insert(handle, Arc::new(execution));
        handle
    }

    /// The execution, which stays valid for the caller even if its handle is then unregistered.
    ///
    /// # Errors
    /// `NotFound` if the handle was never issued or is already unregistered.
    pub fn resolve(&self, handle: ExecutionHandle) -> Result<Arc<AsyncExecution>> {
        self.table
            .get(&handle)
            .map(|execution| Arc::clone(&execution))
            .ok_or_else(|| self.missing(handle))
    }

    /// Frees the handle and returns the execution, without waiting for it.
    ///
    /// # Errors
    /// As [`Self::resolve`].
    pub fn unregister(&self, handle: ExecutionHandle) -> Result<Arc<AsyncExecution>> {
        self.uncollected().remove(handle);
        self.table
            .remove(&handle)
            .map(|(_, execution)| execution)
            .ok_or_else(|| self.missing(handle))
    }

    /// How many handles are live.
    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// Whether none is.
    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    /// Leaves an execution that someone is waiting for.
    pub(crate) fn unregister_unless_shared(
        &self,
        handle: ExecutionHandle,
    ) -> Option<Arc<AsyncExecution>> {
        let (_, execution) = self.table.remove_if(&handle, |_, it| Arc::strong_count(it) == 1)?;
        self.uncollected().remove(handle);
        Some(execution)
    }

    pub(crate) fn uncollected(&self) -> MutexGuard<'_, Uncollected> {
        self.uncollected.lock()
    }

    fn missing(&self, handle: ExecutionHandle) -> Error {
        let why = match self.uncollected().may_have_been_freed(handle) {
            true => {
                ": it was collected, or freed because the future that waited for it was dropped"
            }
            false => "",
        };
        Error::new(Code::NotFound, format!("there is no {handle}{why}"))
    }
}

impl fmt::Debug for ExecutionTracker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ExecutionTracker({} handles)", self.len())
    }
}
