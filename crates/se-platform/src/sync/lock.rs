//! A mutex that is released by a plain store, and its condition variable.
//!
//! Locked instructions are most of what the runtime's hot paths cost, and an ordinary mutex takes two:
//! the second tells the releasing thread for certain whether anyone sleeps. This one only glances. A
//! thread that falls asleep at that very moment is overlooked, so sleepers look again after a while.
//! Exclusion never depends on the glance.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{WaitTimeoutResult, lock_api};
use parking_lot_core::{
    DEFAULT_PARK_TOKEN, DEFAULT_UNPARK_TOKEN, ParkResult, SpinWait, UnparkResult, UnparkToken,
};

/// A mutual exclusion lock, with no poisoning.
pub type Mutex<T> = lock_api::Mutex<RawMutex, T>;

/// A locked [`Mutex`].
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawMutex, T>;

const FIRST_SLEEP: Duration = Duration::from_micros(200);
const LONGEST_SLEEP: Duration = Duration::from_millis(50);

/// Tells a woken thread that the lock was passed to it, never having been free.
const HANDED_OVER: UnparkToken = UnparkToken(1);

/// The state of a [`Mutex`].
#[derive(Debug)]
pub struct RawMutex {
    is_locked: AtomicBool,
    /// Written only under the lock of the sleepers' queue.
    has_sleepers: AtomicBool,
}

// SAFETY: a thread holds the lock only by turning `is_locked` from false to true, or by being handed
// it while it stays true. Both ways acquire what the last holder released.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self =
        Self { is_locked: AtomicBool::new(false), has_sleepers: AtomicBool::new(false) };

    type GuardMarker = lock_api::GuardNoSend;

    #[inline]
    fn lock(&self) {
        if !self.try_lock() {
            self.lock_contended();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        !self.is_locked.swap(true, Ordering::Acquire)
    }

    #[inline]
    unsafe fn unlock(&self) {
        if self.has_sleepers.load(Ordering::Relaxed) {
            self.unlock_and_wake();
        } else {
            self.is_locked.store(false, Ordering::Release);
        }
    }

    fn is_locked(&self) -> bool {
        self.is_locked.load(Ordering::Relaxed)
    }
}

impl RawMutex {
    fn queue(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    #[cold]
    fn lock_contended(&self) {
        let (mut spins, mut sleep) = (SpinWait::new(), FIRST_SLEEP);
        while self.is_locked.load(Ordering::Relaxed) || self.is_locked.swap(true, Ordering::Acquire)
        {
            if spins.spin() {
                continue;
            }
            let must_sleep = || {
                self.has_sleepers.store(true, Ordering::SeqCst);
                self.is_locked.load(Ordering::SeqCst)
            };
            let (queue, until) = (self.queue(), Some(Instant::now() + sleep));
            // SAFETY: the queue is named by our own address, and the closures neither panic nor park.
            let outcome = unsafe {
                parking_lot_core::park(
                    queue,
                    must_sleep,
                    || (),
                    |_, _| (),
                    DEFAULT_PARK_TOKEN,
                    until,
                )
            };
            match outcome {
                ParkResult::Unparked(HANDED_OVER) => return,
                ParkResult::TimedOut => sleep = LONGEST_SLEEP.min(2 * sleep),
                _ => spins.reset(),
            }
        }
    }

    /// About once a millisecond the lock goes straight to a sleeper, so that none starves.
    #[cold]
    fn unlock_and_wake(&self) {
        let release = |woken: UnparkResult| {
            self.has_sleepers.store(woken.have_more_threads, Ordering::Relaxed);
            if woken.unparked_threads > 0 && woken.be_fair {
                return HANDED_OVER;
            }
            self.is_locked.store(false, Ordering::Release);
            DEFAULT_UNPARK_TOKEN
        };
        // SAFETY: as for parking.
        unsafe { parking_lot_core::unpark_one(self.queue(), release) };
    }
}

/// Waits for a change that is made under a [`Mutex`]. No notification is overlooked.
#[derive(Debug, Default)]
pub struct Condvar {
    /// Raised under the caller's mutex, so whoever makes the change afterwards sees it.
    waiters: AtomicUsize,
    /// Held by a waiter from before it releases the caller's mutex until it is asleep.
    gate: parking_lot::Mutex<()>,
    sleepers: parking_lot::Condvar,
}

impl Condvar {
    /// Nobody waits yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Releases the mutex, sleeps until notified and locks it again.
    pub fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        self.sleep(guard, |gate| self.sleepers.wait(gate));
    }

    /// As [`Self::wait`], but no longer than until `deadline`.
    pub fn wait_until<T>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        deadline: Instant,
    ) -> WaitTimeoutResult {
        self.sleep(guard, |gate| self.sleepers.wait_until(gate, deadline))
    }

    fn sleep<T, R>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        sleep: impl FnOnce(&mut parking_lot::MutexGuard<'_, ()>) -> R,
    ) -> R {
        self.waiters.fetch_add(1, Ordering::Relaxed);
        let gate = self.gate.lock();
        let outcome = MutexGuard::unlocked(guard, move || sleep(&mut { gate }));
        self.waiters.fetch_sub(1, Ordering::Relaxed);
        outcome
    }

    /// Wakes one waiter, if there is any.
    pub fn notify_one(&self) {
        if self.outwait_gate() {
            self.sleepers.notify_one();
        }
    }

    /// Wakes every waiter.
    pub fn notify_all(&self) {
        if self.outwait_gate() {
            self.sleepers.notify_all();
        }
    }

    /// Whether anyone waits. If so, they are asleep by now.
    fn outwait_gate(&self) -> bool {
        (self.waiters.load(Ordering::Relaxed) > 0).then(|| drop(self.gate.lock())).is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    const ROUNDS: usize = if cfg!(miri) { 20 } else { 2000 };

    #[test]
    fn threads_that_take_turns_miss_no_update_and_no_notification() {
        let (count, changed) = (Mutex::new(0), Condvar::new());
        let deadline = Instant::now() + Duration::from_secs(300);
        let play = |place| {
            for _ in 0..ROUNDS {
                let mut count = count.lock();
                while *count % 4 != place {
                    assert!(!changed.wait_until(&mut count, deadline).timed_out());
                }
                *count += 1;
                drop(count);
                changed.notify_all();
            }
        };
        thread::scope(|scope| (0..4).for_each(|place| drop(scope.spawn(move || play(place)))));
        assert_eq!(count.into_inner(), 4 * ROUNDS);
    }

    #[test]
    fn a_sleeper_gets_the_lock_whether_it_is_woken_or_overlooked() {
        use lock_api::RawMutex as _;

        for is_overlooked in [false, true] {
            let lock = std::sync::Arc::new(RawMutex::INIT);
            let (theirs, (got_it, news)) = (lock.clone(), std::sync::mpsc::channel());
            lock.lock();
            let sleeper = thread::spawn(move || {
                theirs.lock();
                got_it.send(())
            });
            while !lock.has_sleepers.load(Ordering::SeqCst) {
                thread::yield_now();
            }
            assert!(news.try_recv().is_err());
            if is_overlooked {
                lock.is_locked.store(false, Ordering::Release);
            } else {
                lock.unlock_and_wake();
            }
            news.recv_timeout(Duration::from_secs(300)).unwrap();
            assert!(sleeper.join().is_ok() && !lock.try_lock());
        }
    }
}
