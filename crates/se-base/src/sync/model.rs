//! Shuttle's threads behind the interface of `native.rs`, with no spinning and a make-believe clock.

#![allow(missing_docs, clippy::missing_errors_doc, reason = "each item mirrors a native one")]

use std::cell::Cell;
use std::ops::{Add, Deref, DerefMut};
use std::sync::{PoisonError, TryLockError};
use std::time::Duration;

pub use shuttle::sync::atomic;
pub use shuttle::{thread, thread_local};

pub const IS_MODEL: bool = true;

pub fn spin_until(ready: impl Fn() -> bool) -> bool {
    ready()
}

#[derive(Clone, Debug, Default)]
pub struct Interleaved<T>(T);

impl<T> Deref for Interleaved<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // Unlike a yield, this does not ask the scheduler to prefer another thread.
        thread::sleep(Duration::ZERO);
        &self.0
    }
}

impl<T> DerefMut for Interleaved<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

pub type OnceLock<T> = Interleaved<std::sync::OnceLock<T>>;

impl<T> OnceLock<T> {
    pub const fn new() -> Self {
        Self(std::sync::OnceLock::new())
    }

    /// `make` runs outside the real lock, since the model may suspend it.
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        if self.get().is_none() {
            let _ = self.0.set(make());
        }
        self.0.get().expect("it was just set")
    }
}

#[derive(Debug, Default)]
pub struct Mutex<T>(shuttle::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(shuttle::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard {
            mutex: self,
            held: Some(self.0.lock().unwrap_or_else(PoisonError::into_inner)),
        }
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        let held = match self.0.try_lock() {
            Ok(held) => held,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        Some(MutexGuard { mutex: self, held: Some(held) })
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn into_inner(self) -> T {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug)]
pub struct MutexGuard<'a, T> {
    mutex: &'a Mutex<T>,
    /// Empty only during a wait and in [`Self::unlocked`].
    held: Option<shuttle::sync::MutexGuard<'a, T>>,
}

impl<T> MutexGuard<'_, T> {
    pub fn unlocked<R>(guard: &mut Self, work: impl FnOnce() -> R) -> R {
        guard.held = None;
        let output = work();
        *guard = guard.mutex.lock();
        output
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.held.as_ref().expect("the lock is held")
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.held.as_mut().expect("the lock is held")
    }
}

#[derive(Debug, Default)]
pub struct Condvar(shuttle::sync::Condvar);

impl Condvar {
    pub const fn new() -> Self {
        Self(shuttle::sync::Condvar::new())
    }

    pub fn notify_one(&self) {
        self.0.notify_one();
    }

    pub fn notify_all(&self) {
        self.0.notify_all();
    }

    pub fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        let wait = |held| self.0.wait(held).unwrap_or_else(PoisonError::into_inner);
        guard.held = guard.held.take().map(wait);
    }

    /// The time is up whenever the scheduler next picks this thread, however much or little the
    /// others have done by then.
    pub fn wait_until<T>(&self, guard: &mut MutexGuard<'_, T>, deadline: Instant) -> TimedOut {
        MutexGuard::unlocked(guard, thread::yield_now);
        NOW.set(NOW.get().max(deadline));
        TimedOut
    }
}

#[derive(Debug)]
pub struct TimedOut;

impl TimedOut {
    pub fn timed_out(&self) -> bool {
        true
    }
}

std::thread_local! {
    /// All the threads of a model share one real thread, and so this clock.
    static NOW: Cell<Instant> = const { Cell::new(Instant(Duration::ZERO)) };
}

/// Time passes only in timed waits, so that a schedule can be replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(Duration);

impl Instant {
    pub fn now() -> Self {
        NOW.get()
    }

    pub fn checked_add(&self, time: Duration) -> Option<Self> {
        self.0.checked_add(time).map(Self)
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(self.0 + time)
    }
}
