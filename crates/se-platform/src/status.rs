//! What a backend says about queued work.

use std::sync::Arc;

use se_base::Failure;
use se_base::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use se_base::unwind::{catch, drop_quietly};

use crate::{Error, Result};

/// The state of the work before an event, or on a stream. Unless it is pending, that work has stopped
/// touching memory.
#[derive(Clone, Debug)]
pub enum Status {
    /// Some of it has yet to run.
    Pending,
    /// All of it succeeded.
    Done,
    /// A host kernel or a host function of the stream failed. Other streams go on.
    Failed(Error),
    /// A fault has ruined the device, which does not say when. Work on *other* devices that this work
    /// was waiting for may still be running.
    Lost(Error),
}

impl Status {
    /// Whether the work has succeeded.
    ///
    /// # Errors
    /// Its failure, or the loss of its device.
    pub fn is_done(self) -> Result<bool> {
        match self {
            Self::Pending => Ok(false),
            Self::Done => Ok(true),
            Self::Failed(error) | Self::Lost(error) => Err(error),
        }
    }
}

/// The first failure of a stream's host kernels and host functions, and where it came. Clones share it.
///
/// Using or dropping it calls no driver, so a host function may hold one.
#[derive(Clone, Debug)]
pub struct StreamHealth(Arc<Shared>);

/// Aligned so that it shares no cache line with another thread's stream.
#[derive(Debug)]
#[repr(align(128))]
struct Shared {
    last_checkpoint: AtomicU64,
    failure: Failure,
    runs_host_kernels: bool,
    unfinished_host_functions: AtomicUsize,
}

impl StreamHealth {
    pub(crate) fn new(runs_host_kernels: bool) -> Self {
        Self(Arc::new(Shared {
            last_checkpoint: AtomicU64::new(0),
            failure: Failure::default(),
            runs_host_kernels,
            unfinished_host_functions: AtomicUsize::new(0),
        }))
    }

    /// The first error, and the first [checkpoint](crate::RawStream::checkpoint) that covers it.
    pub fn failure(&self) -> Option<(u64, Error)> {
        let first = self.0.failure.first_spoiled();
        (first < u64::MAX).then(|| self.outcome(first).err().map(|error| (first, error))).flatten()
    }

    /// How the work up to a checkpoint has fared so far.
    ///
    /// # Errors
    /// Its first failure.
    pub fn outcome(&self, checkpoint: u64) -> Result<()> {
        self.0.failure.outcome(checkpoint)
    }

    /// Whether work queued so far has failed or still could, without the device being lost.
    pub fn can_fail(&self) -> bool {
        self.0.runs_host_kernels
            || self.0.unfinished_host_functions.load(Ordering::Acquire) > 0
            || self.check().is_err()
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.0.failure.check()
    }

    pub(crate) fn checkpoint(&self) -> u64 {
        self.0.last_checkpoint.fetch_add(1, Ordering::AcqRel) + 1
    }

    /// The first checkpoint that can cover work which is queued now.
    pub(crate) fn next_checkpoint(&self) -> u64 {
        self.0.last_checkpoint.load(Ordering::Acquire) + 1
    }

    /// For when the stream is dropped. What is left holds nothing of the user's.
    pub(crate) fn drop_detail(&self) {
        self.0.failure.drop_detail();
    }

    pub(crate) fn fail(&self, checkpoint: u64, error: Error) {
        self.0.failure.set(checkpoint, &error);
        drop_quietly(error);
    }

    /// Turns a backend's `Done` into `Failed` if the work up to `checkpoint` has failed.
    pub(crate) fn add_failure_to(&self, checkpoint: u64, status: Status) -> Status {
        match (status, self.outcome(checkpoint)) {
            (Status::Done, Err(error)) => Status::Failed(error),
            (status, _) => status,
        }
    }

    /// Wraps a host function that is about to be queued, so that its error or panic fails the stream.
    pub(crate) fn watch(
        &self,
        function: impl FnOnce(Result<()>) -> Result<()> + Send + 'static,
    ) -> impl FnOnce(Result<()>) + Send + 'static {
        struct Unfinished(StreamHealth);
        impl Drop for Unfinished {
            fn drop(&mut self) {
                self.0.0.unfinished_host_functions.fetch_sub(1, Ordering::Release);
            }
        }

        self.0.unfinished_host_functions.fetch_add(1, Ordering::Relaxed);
        let (unfinished, checkpoint) = (Unfinished(self.clone()), self.next_checkpoint());
        move |device| {
            let status = device.and(unfinished.0.check());
            if let Err(error) = catch("a host function", move || function(status)).flatten() {
                unfinished.0.fail(checkpoint, error);
            }
            drop_quietly(unfinished);
        }
    }
}
