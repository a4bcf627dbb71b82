//! What holds for the whole process: `cuInit`, forks, exit, and the devices of a program that
//! loads the simulator as a library.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use crate::code::{Code, Result};
use crate::engine::World;
use crate::log::{STRICT, print};
use crate::options::setting;
use crate::{Builder, Error, Leak, registry};

/// What every call answers before it looks at its arguments.
static STATUS: AtomicU32 = AtomicU32::new(Code::NOT_INITIALIZED.0);
static USES_LEASES: AtomicBool = AtomicBool::new(false);
static USES_RUNTIME: AtomicBool = AtomicBool::new(false);
static LIBRARY: OnceLock<Library> = OnceLock::new();

/// The maker of the libraries that the runtime API loads for the program's own kernels.
pub const REGISTRATION: &str = "__cudaRegisterFatBinary";

struct Library {
    world: Arc<World>,
    report_leaks: bool,
}

pub fn status() -> Result {
    match Code(STATUS.load(Ordering::Acquire)) {
        Code::SUCCESS => Ok(()),
        code => Err(code),
    }
}

/// As opposed to the environment.
pub fn take_devices_from_leases() {
    USES_LEASES.store(true, Ordering::Release);
}

/// The runtime API keeps its contexts and libraries to the end, so those are no leaks.
pub fn note_runtime() {
    USES_RUNTIME.store(true, Ordering::Relaxed);
}

/// Warns of something that belongs to no lease.
pub fn warn(message: String) {
    match initialize().ok().and(LIBRARY.get()) {
        Some(library) => library.world.lock().log.warn(message),
        None => print(format_args!("warning: {message}")),
    }
}

pub fn initialize() -> Result {
    static OUTCOME: OnceLock<Result> = OnceLock::new();
    (*OUTCOME.get_or_init(|| {
        if !USES_LEASES.load(Ordering::Acquire) {
            let library = library_from_environment().map_err(|error| {
                print(format_args!("{error}"));
                Code::INVALID_VALUE
            })?;
            let library = library.ok_or(Code::NO_DEVICE)?;
            LIBRARY.get_or_init(|| library);
        }
        // SAFETY: both handlers are plain functions that live as long as the process.
        unsafe {
            libc::atexit(at_exit);
            libc::pthread_atfork(None, None, Some(in_forked_child));
        }
        STATUS.store(Code::SUCCESS.0, Ordering::Release);
        Ok(())
    }))?;
    status()
}

pub fn device_count() -> usize {
    LIBRARY.get().map_or(registry::DEVICES, |library| library.world.ordinals.len())
}

fn library_from_environment() -> std::result::Result<Option<Library>, Error> {
    let flag = |name| setting::<u64>(name).map(|value| value.is_some_and(|value| value != 0));
    let mut options = Builder::default().with_modes_from_environment()?;
    options.devices = setting("CUDA_SIM_DEVICES")?.unwrap_or(options.devices);
    options.memory = setting("CUDA_SIM_MEMORY")?.unwrap_or(options.memory);
    options.guards_shared_pages = flag("CUDA_SIM_SHARED_PAGES")?;
    options.devices =
        visible(options.devices, std::env::var("CUDA_VISIBLE_DEVICES").ok().as_deref());
    options.free_synchronizes = setting::<u64>("CUDA_SIM_FREE_WAITS")? != Some(0);
    let report_leaks = flag("CUDA_SIM_LEAKS")?;
    STRICT.store(flag("CUDA_SIM_STRICT")?, Ordering::Relaxed);
    if options.devices == 0 {
        return Ok(None);
    }
    let world = registry::open(options)?;
    world.lock().log.join_command();
    Ok(Some(Library { world, report_leaks }))
}

/// How many of the devices, which are all alike, a list names before its first invalid entry.
fn visible(devices: usize, list: Option<&str>) -> usize {
    let mut named = std::collections::BTreeSet::new();
    let is_valid = |entry: &&str| {
        entry.trim().parse::<usize>().is_ok_and(|at| at < devices && named.insert(at))
    };
    list.map_or(devices, |list| list.split(',').take_while(is_valid).count())
}

extern "C" fn in_forked_child() {
    STATUS.store(Code::NOT_INITIALIZED.0, Ordering::Release);
}

extern "C" fn at_exit() {
    // A forked child has none of the threads that would finish the work.
    if status().is_err() {
        return;
    }
    STATUS.store(Code::DEINITIALIZED.0, Ordering::Release);
    if let Some(library) = LIBRARY.get() {
        let mut state = library.world.lock();
        state.finish_at_exit();
        if library.report_leaks {
            let is_the_runtimes = |leak: &Leak| {
                USES_RUNTIME.load(Ordering::Relaxed)
                    && [REGISTRATION, "cuDevicePrimaryCtxRetain"].contains(&leak.made_by)
            };
            for leak in state.leaks().into_iter().filter(|leak| !is_the_runtimes(leak)) {
                state.log.contract(leak.made_by, format!("leak: {leak}"));
            }
        }
    }
}
