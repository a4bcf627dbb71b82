//! Threads that give things back to the driver, which may wait for the whole device to do so.

use std::sync::Once;
use std::time::Duration;

use cust::sys::CUdevice;
use parking_lot::{Condvar, Mutex};

use crate::process::Process;

const THREAD_NAME: &str = "se-cuda-release";

/// The longest that an exiting process waits for these threads to leave the driver.
const EXIT_WAIT: Duration = Duration::from_secs(2);

/// An entry for each thread.
static RUNNING: Mutex<Vec<(CUdevice, Process)>> = Mutex::new(Vec::new());
static FINISHED: Condvar = Condvar::new();

struct Running(CUdevice);

impl Drop for Running {
    fn drop(&mut self) {
        let mut running = RUNNING.lock();
        if let Some(index) = running.iter().position(|(device, _)| *device == self.0) {
            running.swap_remove(index);
        }
        FINISHED.notify_all();
    }
}

/// Runs `release` on a new thread. If none can be started, it is dropped here without running.
pub(super) fn spawn(device: CUdevice, release: impl FnOnce() + Send + 'static) {
    extern "C" fn wait_at_exit() {
        // A forked child has none of the threads, and one of them may have held the lock.
        if let Some(mut running) = RUNNING.try_lock_for(EXIT_WAIT) {
            let is_ours = |(_, process): &(_, Process)| process.check().is_ok();
            FINISHED.wait_while_for(&mut running, |running| running.iter().any(is_ours), EXIT_WAIT);
        }
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the handler only waits. Handlers run newest first, so it precedes the driver's.
    REGISTERED.call_once(|| _ = unsafe { libc::atexit(wait_at_exit) });

    RUNNING.lock().push((device, Process::current()));
    let running = Running(device);
    let _ = std::thread::Builder::new().name(THREAD_NAME.into()).spawn(move || {
        let _running = running;
        se_base::runtime_thread::enter();
        release();
    });
}

pub(super) fn is_running(device: CUdevice) -> bool {
    RUNNING.lock().iter().any(|(known, _)| *known == device)
}

pub(super) fn wait(device: CUdevice) {
    // A value that is being dropped on such a thread must not wait for itself.
    if std::thread::current().name() == Some(THREAD_NAME) {
        return;
    }
    FINISHED.wait_while(&mut RUNNING.lock(), |all| all.iter().any(|(known, _)| *known == device));
}
