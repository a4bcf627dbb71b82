//! What every function of the runtime does first and last, and how it calls the driver.

use std::cell::Cell;

use parking_lot::Mutex;

use super::errors;
use crate::api::call::{RUNTIME_FUNCTION, guard};
use crate::api::pointer::{In, Out};
use crate::api::{ENTRIES, Entry, SYMBOLS};
use crate::code::{Code, Result};
use crate::process;

thread_local! {
    /// Whether the null stream is the thread's own during this call.
    pub static PER_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// The primary contexts that the runtime has ever retained.
static PRIMARIES: Mutex<Vec<Primary>> = Mutex::new(Vec::new());

struct Primary {
    device: i32,
    context: u64,
    is_retained: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Nothing,
    /// An initialized driver.
    Driver,
    /// A current context, which is the first device's unless the thread has another.
    Context,
}

pub fn enter(
    name: &'static str,
    needs: Needs,
    per_thread: bool,
    body: &dyn Fn() -> Result,
) -> Code {
    PER_THREAD.set(per_thread);
    RUNTIME_FUNCTION.set(Some(name.trim_end_matches("_12")));
    let code = guard(|| {
        if needs != Needs::Nothing {
            cu!(cuInit(0))?;
        }
        if needs == Needs::Context {
            bind()?;
        }
        body()
    });
    RUNTIME_FUNCTION.set(None);
    errors::remember(code)
}

/// The device of the current context, which may have been reset, or else the first.
pub fn current_device() -> Result<i32> {
    let context = get!(u64, cuCtxGetCurrent())?;
    let own = PRIMARIES.lock().iter().find(|it| it.context == context).map(|it| it.device);
    match own {
        Some(device) => Ok(device),
        None if context == 0 => Ok(0),
        None => get!(i32, cuCtxGetDevice()),
    }
}

fn bind() -> Result {
    let context = get!(u64, cuCtxGetCurrent())?;
    let was_reset = || PRIMARIES.lock().iter().any(|it| it.context == context && !it.is_retained);
    if context == 0 || was_reset() {
        cu!(cuCtxSetCurrent(primary(current_device()?)?))?;
    }
    Ok(())
}

/// A device's primary context, which the runtime retains until the device is reset.
pub fn primary(device: i32) -> Result<u64> {
    let mut primaries = PRIMARIES.lock();
    if let Some(known) = primaries.iter().find(|it| it.device == device && it.is_retained) {
        return Ok(known.context);
    }
    let context = get!(u64, cuDevicePrimaryCtxRetain(device))?;
    process::note_runtime();
    primaries.retain(|it| it.device != device);
    primaries.push(Primary { device, context, is_retained: true });
    Ok(context)
}

pub fn reset(device: i32) -> Result {
    for primary in PRIMARIES.lock().iter_mut().filter(|it| it.device == device && it.is_retained) {
        primary.is_retained = false;
        cu!(cuDevicePrimaryCtxRelease_v2(device))?;
    }
    cu!(cuDevicePrimaryCtxReset_v2(device))
}

/// An argument of a driver function.
pub trait Word {
    fn word(self) -> u64;
}

macro_rules! words {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> Word for $type {
            fn word(self) -> u64 {
                self as u64
            }
        }
    )*};
}
words!([] i32, [] u32, [] u64, [T] *const T, [T] *mut T);

impl<T: Copy> Word for In<T> {
    fn word(self) -> u64 {
        self.address()
    }
}

impl<T: Copy> Word for Out<T> {
    fn word(self) -> u64 {
        self.input().address()
    }
}

/// Calls a driver function, in its per-thread form if this call of the runtime is one.
pub fn driver(name: &'static str, arguments: &[u64]) -> Result {
    type Function = extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> Code;
    let index = |name: &str| SYMBOLS.binary_search(&name).ok();
    let per_thread =
        || ["ptsz", "ptds"].iter().find_map(|suffix| index(&format!("{name}_{suffix}")));
    let index = PER_THREAD.get().then(per_thread).flatten().or_else(|| index(name));
    // SAFETY: in the C calling convention of both architectures, each integer and pointer has a
    // register or stack slot of its own, and a function ignores those beyond its parameters.
    let function = unsafe {
        std::mem::transmute::<Entry, Function>(ENTRIES[index.expect("a driver function")])
    };
    let at = |index: usize| arguments.get(index).copied().unwrap_or(0);
    match function(at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7), at(8), at(9), at(10)) {
        Code::SUCCESS => Ok(()),
        code => Err(code),
    }
}
