//! The table of execution handles.

use std::fmt;
use std::sync::Arc;

use dashmap::DashMap;
use se_base::sync::Interleaved;

use super::AsyncExecution;
use crate::handle::Numbering;
use crate::{Code, Error, ExecutionHandle, Result};

/// Names [`AsyncExecution`]s by [`ExecutionHandle`]s.
#[derive(Default)]
pub struct ExecutionTracker {
    numbering: Numbering,
    table: Interleaved<DashMap<ExecutionHandle, Arc<AsyncExecution>>>,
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
            .ok_or_else(|| missing(handle))
    }

    /// Frees the handle and returns the execution, without waiting for it.
    ///
    /// # Errors
    /// As [`Self::resolve`].
    pub fn unregister(&self, handle: ExecutionHandle) -> Result<Arc<AsyncExecution>> {
        self.table.remove(&handle).map(|(_, execution)| execution).ok_or_else(|| missing(handle))
    }

    /// How many handles are live.
    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// Whether none is.
    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }
}

fn missing(handle: ExecutionHandle) -> Error {
    Error::new(Code::NotFound, format!("there is no {handle}"))
}

impl fmt::Debug for ExecutionTracker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ExecutionTracker({} handles)", self.len())
    }
}
