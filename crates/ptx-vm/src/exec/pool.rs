//! The threads that help with launches.
//!
//! A launch waits only for helpers that have joined it, never for one to become free. A scope of a
//! general pool waits for every job that it spawned, so one endless kernel, or a user's job that
//! waits for a stream, would hold up every other launch.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{hint, thread};

use parking_lot::{Condvar, Mutex};

/// Launches often follow each other faster than a sleeping thread wakes.
const SPIN: Duration = Duration::from_micros(50);

static POOL: Mutex<Pool> = Mutex::new(Pool { offers: Vec::new(), helpers: 0 });
static OFFERED: Condvar = Condvar::new();
/// The length of `Pool::offers`, to spin on.
static OFFERS: AtomicUsize = AtomicUsize::new(0);

struct Pool {
    offers: Vec<Offer>,
    helpers: usize,
}

struct Offer {
    work: &'static (dyn Fn() + Sync),
    places: usize,
    team: Arc<Team>,
}

#[derive(Default)]
struct Team {
    /// How many helpers are at work. It rises under the pool's lock, and falls under that of `panic`.
    working: AtomicUsize,
    panic: Mutex<Option<Box<dyn std::any::Any + Send>>>,
    done: Condvar,
}

fn spin_while(waiting: impl Fn() -> bool) {
    let start = Instant::now();
    while waiting() && start.elapsed() < SPIN {
        hint::spin_loop();
    }
}

/// Calls `work` on this thread, and on up to `helpers` others that are free before it returns here.
pub fn share(helpers: usize, work: &(dyn Fn() + Sync)) {
    if helpers == 0 {
        return work();
    }
    let team = Arc::new(Team::default());
    // SAFETY: helpers call it only between joining and leaving the team. Below, even after a panic,
    // the offer is withdrawn and they have all left before the borrow ends.
    let lent: &'static (dyn Fn() + Sync) = unsafe { std::mem::transmute(work) };
    {
        let mut pool = POOL.lock();
        // A thread that cannot be started only makes the launch slower.
        while pool.helpers < helpers
            && thread::Builder::new().name("ptx-vm".into()).spawn(help).is_ok()
        {
            pool.helpers += 1;
        }
        pool.offers.push(Offer { work: lent, places: helpers, team: Arc::clone(&team) });
        OFFERS.store(pool.offers.len(), Relaxed);
    }
    OFFERED.notify_one();
    let own = catch_unwind(AssertUnwindSafe(work));
    {
        let mut pool = POOL.lock();
        pool.offers.retain(|offer| !Arc::ptr_eq(&offer.team, &team));
        OFFERS.store(pool.offers.len(), Relaxed);
    }
    spin_while(|| team.working.load(Relaxed) > 0);
    let mut panic = team.panic.lock();
    team.done.wait_while(&mut panic, |_| team.working.load(Relaxed) > 0);
    if let Some(panic) = own.err().or(panic.take()) {
        resume_unwind(panic);
    }
}

fn help() {
    loop {
        spin_while(|| OFFERS.load(Relaxed) == 0);
        let mut pool = POOL.lock();
        OFFERED.wait_while(&mut pool, |pool| pool.offers.is_empty());
        let offer = &mut pool.offers[0];
        let (work, team) = (offer.work, Arc::clone(&offer.team));
        team.working.fetch_add(1, Relaxed);
        offer.places -= 1;
        pool.offers.retain(|offer| offer.places > 0);
        OFFERS.store(pool.offers.len(), Relaxed);
        // Each helper wakes the next, so a short launch wakes few.
        if !pool.offers.is_empty() {
            OFFERED.notify_one();
        }
        drop(pool);

        let outcome = catch_unwind(AssertUnwindSafe(work));
        let mut panic = team.panic.lock();
        *panic = panic.take().or(outcome.err());
        team.working.fetch_sub(1, Relaxed);
        team.done.notify_one();
    }
}
