//! The part of an allocator that its background threads also reach.

use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use se_base::Watched;
use se_base::sync::{Condvar, Mutex, thread};
use se_platform::{Code, Error, Result};

use super::backing::Backing;
use super::heap::Heap;
use super::period::Period;

pub(super) struct Shared {
    /// Never held across a call to the source or a driver.
    pub(super) heap: Mutex<Heap>,
    /// `None` while a [`BackingGuard`] has it.
    backing: Watched<Option<Backing>>,
    /// `None` if unused memory is kept, and once the allocator is dropped.
    pub(super) period: Mutex<Option<Period>>,
    /// Notified when `period` becomes `None`.
    pub(super) closed: Condvar,
    process: u32,
}

impl Shared {
    pub(super) fn new(period: Option<Period>) -> Arc<Self> {
        Arc::new(Self {
            heap: Mutex::new(Heap::new()),
            backing: Watched::new(Some(Backing::default())),
            period: Mutex::new(period),
            closed: Condvar::new(),
            process: std::process::id(),
        })
    }

    /// Refuses a forked child, where a thread that no longer exists may hold the backing for ever.
    pub(super) fn check_process(&self) -> Result<()> {
        let (now, then) = (std::process::id(), self.process);
        if now == then {
            return Ok(());
        }
        let message =
            format_args!("process {now} is a fork of {then}, whose allocator it cannot use");
        Err(Error::new(Code::FailedPrecondition, message))
    }

    /// Take this before the heap's lock.
    pub(super) async fn lock_backing(self: &Arc<Self>) -> BackingGuard {
        let backing = self.backing.until(0, |backing| backing.take()).await;
        BackingGuard { shared: self.clone(), backing }
    }
}

/// Says whether the thread started.
pub(super) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> bool {
    let marked = move || {
        // The CUDA backend then keeps this thread's calls from spoiling other code's captures.
        se_base::runtime_thread::enter();
        body();
    };
    thread::Builder::new().name(name.into()).spawn(marked).is_ok()
}

/// The sole right to call the source. Unlike a mutex, it can be awaited and sent to another thread.
pub(super) struct BackingGuard {
    shared: Arc<Shared>,
    backing: Backing,
}

impl BackingGuard {
    /// Returns memory to the source. Gives the bytes returned, and the first refusal.
    pub(super) fn release(mut self, extents: Vec<Range<u64>>) -> (u64, Result<()>) {
        self.backing.release(extents, &self.shared.heap)
    }

    /// Releases on another thread, since a driver may wait for the device when it frees memory.
    pub(super) async fn release_in_background(self, extents: Vec<Range<u64>>) -> Result<()> {
        let (job, outcome) = (Mutex::new(Some((self, extents))), Arc::new(Watched::<_>::new(None)));
        let sender = outcome.clone();
        let run = Arc::new(move || {
            let Some((guard, extents)) = job.lock().take() else { return };
            let released = se_base::unwind::catch("a source", || guard.release(extents).1);
            let mut sender = sender.lock();
            *sender = Some(released.flatten());
            sender.wake(0);
        });
        let elsewhere = run.clone();
        if !spawn("se-release", move || elsewhere()) {
            run();
        }
        outcome.until(0, |outcome| outcome.take()).await
    }
}

impl Deref for BackingGuard {
    type Target = Backing;

    fn deref(&self) -> &Backing {
        &self.backing
    }
}

impl DerefMut for BackingGuard {
    fn deref_mut(&mut self) -> &mut Backing {
        &mut self.backing
    }
}

impl Drop for BackingGuard {
    fn drop(&mut self) {
        let mut place = self.shared.backing.lock();
        *place = Some(std::mem::take(&mut self.backing));
        place.wake(0);
    }
}
