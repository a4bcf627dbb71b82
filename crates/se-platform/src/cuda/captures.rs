//! The captures that we have begun in a context. `cuCtxSynchronize` would spoil every one of them.

use std::thread::{self, ThreadId};

use parking_lot::{Condvar, Mutex};

use crate::{Code, Error, Result};

#[derive(Default)]
pub(super) struct Captures {
    /// The thread that began each.
    threads: Mutex<Vec<ThreadId>>,
    ended: Condvar,
}

impl Captures {
    pub(super) fn begin(&self) -> ThreadId {
        let thread = thread::current().id();
        self.threads.lock().push(thread);
        thread
    }

    pub(super) fn end(&self, began_on: ThreadId) {
        let mut threads = self.threads.lock();
        if let Some(index) = threads.iter().position(|thread| *thread == began_on) {
            threads.swap_remove(index);
        }
        self.ended.notify_all();
    }

    pub(super) fn wait_until_none(&self) -> Result<()> {
        let mut threads = self.threads.lock();
        if !threads.is_empty() && threads.contains(&thread::current().id()) {
            let message =
                "this thread is capturing a graph, so it cannot wait for the whole device";
            return Err(Error::new(Code::FailedPrecondition, message));
        }
        self.ended.wait_while(&mut threads, |threads| !threads.is_empty());
        Ok(())
    }
}
