//! The part of an allocator that its background threads also reach.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use se_base::Watched;
use se_base::sync::{Mutex, thread};
use se_platform::Result;

use super::heap::{Heap, Surplus};
use super::supply::Supply;

pub(super) struct Shared {
    /// Never held across a call to the source or a driver.
    pub(super) heap: Mutex<Heap>,
    /// `None` while a [`SupplyGuard`] has it.
    supply: Watched<Option<Supply>>,
}

impl Shared {
    pub(super) fn new() -> Arc<Self> {
        let supply = Watched::new(Some(Supply::default()));
        Arc::new(Self { heap: Mutex::new(Heap::new()), supply })
    }

    /// Take this before the heap's lock.
    pub(super) async fn lock_supply(self: &Arc<Self>) -> SupplyGuard {
        let supply = self.supply.until(0, |supply| supply.take()).await;
        SupplyGuard { shared: self.clone(), supply }
    }
}

/// The sole right to call the source. Unlike a mutex, it can be awaited and sent to another thread.
pub(super) struct SupplyGuard {
    shared: Arc<Shared>,
    supply: Supply,
}

impl SupplyGuard {
    /// Returns memory to the source. Gives the bytes returned, and the first refusal.
    pub(super) fn release(mut self, surplus: Vec<Surplus>) -> (u64, Result<()>) {
        self.supply.give_back(surplus, &self.shared.heap)
    }

    /// Releases on another thread, since a driver may wait for the device when it frees memory.
    pub(super) async fn release_in_background(self, surplus: Vec<Surplus>) -> Result<()> {
        let (job, outcome) = (Mutex::new(Some((self, surplus))), Arc::new(Watched::<_>::new(None)));
        let sender = outcome.clone();
        let run = Arc::new(move || {
            let Some((guard, surplus)) = job.lock().take() else { return };
            let released = se_base::unwind::catch("a source", || guard.release(surplus).1);
            let mut sender = sender.lock();
            *sender = Some(released.flatten());
            sender.wake(0);
        });
        let elsewhere = run.clone();
        if thread::Builder::new().name("se-release".into()).spawn(move || elsewhere()).is_err() {
            run();
        }
        outcome.until(0, |outcome| outcome.take()).await
    }
}

impl Deref for SupplyGuard {
    type Target = Supply;

    fn deref(&self) -> &Supply {
        &self.supply
    }
}

impl DerefMut for SupplyGuard {
    fn deref_mut(&mut self) -> &mut Supply {
        &mut self.supply
    }
}

impl Drop for SupplyGuard {
    fn drop(&mut self) {
        let mut place = self.shared.supply.lock();
        *place = Some(std::mem::take(&mut self.supply));
        place.wake(0);
    }
}
