//! Notices the host touching given bytes, by taking away its access to their pages.
//!
//! Only pages that are guarded from end to end are protected. So every fault is a forbidden access,
//! and a correct program never meets one: not in a system call, which would fail, nor in a thread or
//! with a handler that cannot take our signal.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use std::{ptr, thread};

use rangemap::RangeSet;

use super::{Intervals, page_size, segv};

/// How long a faulting thread waits for its report, which may need a lock that the thread holds.
const PATIENCE: Duration = Duration::from_secs(1);

/// An access to guarded bytes.
#[derive(Clone, Copy)]
pub struct Trespass {
    pub address: u64,
    /// `None` where the processor does not say.
    pub writes: Option<bool>,
}

// The locks are the standard library's, which neither allocate nor use thread-locals in the handler.
static TABLE: Mutex<Table> = Mutex::new(Table {
    guards: BTreeMap::new(),
    guarded: Intervals::new(),
    lifts: Vec::new(),
    protected: RangeSet::new(),
    trespass: None,
    changes: 0,
});
static CHANGED: Condvar = Condvar::new();

struct Table {
    guards: BTreeMap<u64, Entry>,
    /// The bytes of each guard.
    guarded: Intervals,
    /// The ranges that the simulator is using, whose pages are open meanwhile.
    lifts: Vec<Range<u64>>,
    protected: RangeSet<u64>,
    /// What a faulting thread has handed to the reporting one.
    trespass: Option<Trespass>,
    /// How often pages were opened.
    changes: u64,
}

struct Entry {
    bytes: Range<u64>,
    report: Box<dyn FnOnce(Trespass) + Send>,
}

fn table() -> MutexGuard<'static, Table> {
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn outward(bytes: &Range<u64>) -> Range<u64> {
    bytes.start - bytes.start % page_size()..bytes.end.next_multiple_of(page_size())
}

pub fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}

impl Table {
    /// Brings the pages that hold `bytes` into line with the guards and the lifts.
    fn apply(&mut self, bytes: &Range<u64>) {
        let pages = outward(bytes);
        let guards = self.guarded.overlapping(&pages);
        let guarded: RangeSet<_> = guards.iter().map(|id| self.guards[id].bytes.clone()).collect();
        let mut wanted: RangeSet<_> = (guarded.iter())
            .map(|run| run.start.max(pages.start)..run.end.min(pages.end))
            .map(|run| run.start.next_multiple_of(page_size())..run.end - run.end % page_size())
            .filter(|run| !run.is_empty())
            .collect();
        self.lifts.iter().for_each(|lift| wanted.remove(outward(lift)));

        let open: RangeSet<_> = wanted.gaps(&pages).collect();
        for run in self.protected.intersection(&open).collect::<Vec<_>>() {
            self.set(run, false);
        }
        for run in wanted.iter().flat_map(|run| self.protected.gaps(run)).collect::<Vec<_>>() {
            if segv::catch(on_fault) {
                self.set(run, true);
            }
        }
    }

    fn set(&mut self, pages: Range<u64>, protected: bool) {
        let access = if protected { libc::PROT_NONE } else { libc::PROT_READ | libc::PROT_WRITE };
        let start = ptr::with_exposed_provenance_mut(pages.start as usize);
        // SAFETY: the pages hold only guarded bytes. A refusal leaves them unwatched, and no worse.
        unsafe { libc::mprotect(start, (pages.end - pages.start) as usize, access) };
        if protected {
            self.protected.insert(pages);
        } else {
            self.protected.remove(pages);
            self.changes += 1;
        }
    }

    fn remove(&mut self, id: u64) -> Option<Entry> {
        let entry = self.guards.remove(&id)?;
        self.guarded.remove(id, &entry.bytes);
        self.apply(&entry.bytes);
        Some(entry)
    }

    /// Ends every guard.
    fn open_all(&mut self) {
        (self.guards, self.guarded) = Default::default();
        for pages in self.protected.clone() {
            self.set(pages, false);
        }
    }
}

/// Keeps the host away from some bytes until it is dropped, or until the first trespass.
pub struct Guard(u64);

impl Guard {
    /// `report` runs on another thread, while the trespasser waits.
    ///
    /// # Safety
    ///
    /// The bytes must be writable memory that outlives the guard, and that the simulator touches
    /// only under a [`Lift`].
    pub unsafe fn new(bytes: Range<u64>, report: impl FnOnce(Trespass) + Send + 'static) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        static HAS_REPORTER: OnceLock<bool> = OnceLock::new();
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        let start = || {
            // SAFETY: both handlers are plain functions that live as long as the process.
            unsafe {
                libc::pthread_atfork(None, None, Some(in_forked_child));
                libc::atexit(at_exit);
            }
            thread::Builder::new().name("cuda-sim guard".into()).spawn(report_trespasses).is_ok()
        };
        if *HAS_REPORTER.get_or_init(start) {
            let mut table = table();
            table.guards.insert(id, Entry { bytes: bytes.clone(), report: Box::new(report) });
            table.guarded.insert(id, &bytes);
            table.apply(&bytes);
        }
        Self(id)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        table().remove(self.0);
    }
}

/// Keeps the pages of some bytes open until it is dropped, whatever guards come and go.
pub struct Lift(Range<u64>);

impl Lift {
    pub fn new(bytes: Range<u64>) -> Self {
        let mut table = table();
        table.lifts.push(bytes.clone());
        if table.protected.overlaps(&bytes) {
            table.apply(&bytes);
        }
        Self(bytes)
    }
}

impl Drop for Lift {
    fn drop(&mut self) {
        let mut table = table();
        if let Some(at) = table.lifts.iter().position(|lift| *lift == self.0) {
            table.lifts.swap_remove(at);
        }
        table.apply(&self.0);
    }
}

/// Says whether the access should be tried again. It runs in a signal handler, maybe on a small
/// stack, so it leaves the work to the reporting thread.
fn on_fault(trespass: Trespass) -> bool {
    let table = CHANGED.wait_timeout_while(table(), PATIENCE, |table| table.trespass.is_some());
    let mut table = table.unwrap_or_else(PoisonError::into_inner).0;
    if !table.protected.contains(&trespass.address) {
        // The page may have been opened since the fault. If none was since the last try, it is not ours.
        thread_local!(static SEEN: std::cell::Cell<u64> = const { std::cell::Cell::new(0) });
        return SEEN.replace(table.changes) != table.changes;
    }
    if table.trespass.is_none() {
        table.trespass = Some(trespass);
        CHANGED.notify_all();
        drop(CHANGED.wait_timeout_while(table, PATIENCE, |table| table.trespass.is_some()));
    }
    true
}

fn report_trespasses() {
    loop {
        let waiting = CHANGED.wait_while(table(), |table| table.trespass.is_none());
        let mut locked = waiting.unwrap_or_else(PoisonError::into_inner);
        let Some(trespass) = locked.trespass else { continue };
        let hit = locked.guarded.overlapping(&(trespass.address..trespass.address + 1));
        let hit = Vec::from_iter(hit.into_iter().filter_map(|id| locked.remove(id)));
        drop(locked);

        hit.into_iter().rev().for_each(|entry| (entry.report)(trespass));
        table().trespass = None;
        CHANGED.notify_all();
    }
}

/// A child has no device, and no reporting thread.
extern "C" fn in_forked_child() {
    if let Ok(mut table) = TABLE.try_lock() {
        table.open_all();
    }
}

/// A leak checker reads all memory next.
extern "C" fn at_exit() {
    in_forked_child();
}
