//! The execution that a value comes from, as far as those who wait for the value need to know it.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt::Display;
use std::sync::{Arc, Weak};

use se_base::sync::OnceLock;
use se_base::sync::atomic::{AtomicBool, Ordering};
use se_memory::{Device, StreamExecutor};

use crate::{Code, Error, Result};

se_base::sync::thread_local! {
    /// The executions whose code this thread is inside. One may launch another on the same thread.
    static RUNNING: RefCell<Vec<Arc<Origin>>> = const { RefCell::new(Vec::new()) };
}

pub(crate) struct Origin {
    /// One of its process, to tell a forked child by.
    executor: Option<StreamExecutor>,
    /// The executions that had yet to give its arguments when it was launched.
    inputs: OnceLock<Vec<Weak<Self>>>,
    /// Why it stopped early, unless it was cancelled. What it updated in place is still readable, so
    /// this is what keeps a missed update from going unnoticed.
    failure: OnceLock<Error>,
    is_reported: AtomicBool,
}

impl Origin {
    pub(crate) fn on(device: Option<&Device>) -> Arc<Self> {
        Arc::new(Self {
            executor: device.map(|device| device.executor().clone()),
            inputs: OnceLock::new(),
            failure: OnceLock::new(),
            is_reported: AtomicBool::new(false),
        })
    }

    pub(crate) fn check_process(&self) -> Result<()> {
        self.executor.as_ref().map_or(Ok(()), StreamExecutor::check_process)
    }

    pub(crate) fn set_inputs(&self, inputs: Vec<Weak<Self>>) {
        let _ = self.inputs.set(inputs);
    }

    /// Called before its values are issued. The first failure stays.
    pub(crate) fn fail(&self, error: &Error) {
        if error.code() != Code::Cancelled {
            let _ = self.failure.set(error.clone());
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Gives its failure, unless a caller has been given that before.
    pub(crate) fn report(&self) -> Result<()> {
        self.check().or_else(|error| {
            if self.is_reported.swap(true, Ordering::AcqRel) { Ok(()) } else { Err(error) }
        })
    }

    pub(crate) fn is_reported(&self) -> bool {
        self.is_reported.load(Ordering::Acquire)
    }

    /// Notes that this thread is inside the execution while `body` runs, which must not panic.
    pub(crate) fn enter<T>(self: &Arc<Self>, body: impl FnOnce() -> T) -> T {
        let _ = RUNNING.try_with(|running| running.borrow_mut().push(self.clone()));
        let output = body();
        let _ = RUNNING.try_with(|running| running.borrow_mut().pop());
        output
    }

    pub(crate) fn is_running_here(self: &Arc<Self>) -> bool {
        let is_this = |origin: &Arc<Self>| Arc::ptr_eq(origin, self);
        RUNNING.try_with(|running| running.borrow().iter().any(is_this)).unwrap_or(false)
    }

    /// Refuses a wait for `awaited`, which comes from this execution, if the calling thread would
    /// have to return for it to end, or if its threads are those of a parent process.
    pub(crate) fn check_wait(self: &Arc<Self>, awaited: impl Display) -> Result<()> {
        self.check_process()?;
        if RUNNING.try_with(|running| running.borrow().is_empty()).unwrap_or(true) {
            return Ok(());
        }
        let (mut unvisited, mut seen) = (vec![self.clone()], HashSet::new());
        while let Some(origin) = unvisited.pop() {
            if origin.is_running_here() {
                let message = format!(
                    "an execution would wait for itself: {awaited} needs the calling execution to end first"
                );
                return Err(Error::new(Code::FailedPrecondition, message));
            }
            let inputs = origin.inputs.get().into_iter().flatten();
            unvisited
                .extend(inputs.filter(|it| seen.insert(it.as_ptr())).filter_map(Weak::upgrade));
        }
        Ok(())
    }
}
