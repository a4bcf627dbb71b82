//! Telling a forked child from the process that opened a device.

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::{Code, Error, Result};

/// How many forks lie between the first process and this one. It is cheaper to read than the id.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// A child inherits memory and held locks, but none of the threads that would run its work.
#[derive(Clone, Copy)]
pub(crate) struct Process {
    forks: u32,
    id: u32,
}

impl Process {
    pub(crate) fn current() -> Self {
        extern "C" fn count_fork() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        static REGISTERED: Once = Once::new();
        // SAFETY: the handler only raises a counter.
        REGISTERED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) });
        Self { forks: FORKS.load(Ordering::Relaxed), id: std::process::id() }
    }

    pub(crate) fn check(self) -> Result<()> {
        if self.forks == FORKS.load(Ordering::Relaxed) {
            return Ok(());
        }
        let message = format_args!(
            "process {} is a fork of {}, whose devices it cannot use: fork first, or exec in the child",
            std::process::id(),
            self.id
        );
        Err(Error::new(Code::FailedPrecondition, message))
    }
}
