//! The thread that starts MPI, watches its transfers, and finalizes it when the process exits.

use std::ffi::{c_int, c_void};
use std::io::Write;
use std::ptr::null_mut;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::endpoint::Endpoint;
use super::library::{Mpi, THREAD_MULTIPLE, call};
use crate::process::Process;
use crate::{Code, Error, Result};

const INTERVAL: Duration = Duration::from_millis(50);
const INTERVAL_AT_EXIT: Duration = Duration::from_millis(2);

static SESSION: Mutex<Session> =
    Mutex::new(Session { started: None, endpoints: Vec::new(), is_exiting: false, is_over: false });
static CHANGED: Condvar = Condvar::new();

struct Session {
    started: Option<Result<&'static Mpi>>,
    /// Every communicator that some rank has yet to say goodbye to.
    endpoints: Vec<Arc<Endpoint>>,
    is_exiting: bool,
    is_over: bool,
}

/// Starts MPI on first use. `MPI_Init` waits for every process, and cannot be interrupted.
pub(super) fn start(timeout: Duration) -> Result<&'static Mpi> {
    static SPAWNED: Once = Once::new();
    SPAWNED.call_once(|| {
        if let Err(cause) = std::thread::Builder::new().name("se-mpi".into()).spawn(run) {
            let message = format!("cannot start a thread for MPI: {cause}");
            SESSION.lock().started = Some(Err(Error::new(Code::ResourceExhausted, message)));
        }
    });
    let mut session = SESSION.lock();
    CHANGED.wait_while_for(&mut session, |session| session.started.is_none(), timeout);
    session.started.clone().unwrap_or_else(|| {
        let message = format_args!("not every process started MPI within {timeout:?}");
        Err(Error::new(Code::DeadlineExceeded, message))
    })
}

pub(super) fn watch(endpoint: Arc<Endpoint>) {
    SESSION.lock().endpoints.push(endpoint);
}

fn run() {
    let started = initialize();
    let mut session = SESSION.lock();
    session.started = Some(started.clone());
    CHANGED.notify_all();
    let Ok(mpi) = started else { return };

    let mut give_up_at = None;
    while !(session.is_exiting && session.endpoints.is_empty()) {
        if let Some(operation) = session.endpoints.iter().find_map(|it| it.overdue()) {
            let reason = "MPI has not finished it within the timeout and cannot cancel it";
            let _ = writeln!(std::io::stderr(), "{operation}: {reason}, so this process ends");
            // SAFETY: `_exit` has no preconditions.
            unsafe { libc::_exit(1) };
        }
        if give_up_at.is_some_and(|deadline| Instant::now() >= deadline) {
            break;
        }
        let interval = if session.is_exiting { INTERVAL_AT_EXIT } else { INTERVAL };
        CHANGED.wait_for(&mut session, interval);
        if session.is_exiting && give_up_at.is_none() {
            give_up_at = Some(leave_all(&session));
        }
        session.endpoints.retain(|endpoint| !endpoint.retire());
    }
    if session.endpoints.is_empty() {
        // SAFETY: this thread started MPI, and no communicator is left to call it.
        MutexGuard::unlocked(&mut session, || unsafe { (mpi.MPI_Finalize)() });
    }
    session.is_over = true;
    CHANGED.notify_all();
}

/// Says goodbye everywhere, and gives the time until which the others' goodbyes are worth waiting for.
///
/// Like `MPI_Finalize`, this waits for ranks that still have work of their own, however long that takes.
/// But after a failure they may be dead.
fn leave_all(session: &Session) -> Instant {
    let failed = session.endpoints.iter().filter(|endpoint| endpoint.health().is_err());
    let patience = failed.map(|endpoint| endpoint.timeout).min();
    session.endpoints.iter().for_each(|endpoint| endpoint.exit(0));
    Instant::now() + patience.unwrap_or(Duration::from_secs(u32::MAX.into()))
}

fn initialize() -> Result<&'static Mpi> {
    let mpi: &Mpi = Box::leak(Box::new(Mpi::load()?));
    let (mut is_initialized, mut level) = (0, 0);
    // SAFETY: MPI writes one number in each call, and takes null for the program's arguments.
    unsafe {
        call!(mpi, MPI_Initialized(&mut is_initialized))?;
        if is_initialized != 0 {
            let message = "other code has started MPI, and could finalize it while it is in use";
            return Err(Error::new(Code::FailedPrecondition, message));
        }
        call!(mpi, MPI_Init_thread(null_mut(), null_mut(), THREAD_MULTIPLE, &mut level))?;
        if level < THREAD_MULTIPLE {
            let message = format!("this MPI has thread level {level}, not MPI_THREAD_MULTIPLE");
            return Err(Error::new(Code::Unavailable, message));
        }
        call!(mpi, MPI_Comm_set_errhandler(mpi.constants.world, mpi.constants.errors_return))?;
    }
    call_at_exit(Box::leak(Box::new(Process::current())));
    Ok(mpi)
}

/// A process that fails does not finalize, which is how a launcher knows to end the others.
extern "C" fn at_exit(status: c_int, process: *mut c_void) {
    // SAFETY: `call_at_exit` passed a process that lasts.
    if unsafe { *process.cast::<Process>() }.check().is_err() {
        return;
    }
    let mut session = SESSION.lock();
    if status != 0 {
        return session.endpoints.iter().for_each(|endpoint| endpoint.exit(status));
    }
    session.is_exiting = true;
    CHANGED.notify_all();
    CHANGED.wait_while(&mut session, |session| !session.is_over);
}

/// Unlike `atexit`, glibc's `on_exit` tells the handler the exit status.
fn call_at_exit(process: &'static mut Process) {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
        }
        // SAFETY: the handler and its argument last as long as the process.
        unsafe { on_exit(at_exit, std::ptr::from_mut(process).cast()) };
    }
}
