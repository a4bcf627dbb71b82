//! A handler of SIGSEGV that passes what is not its business to the program's own.
//!
//! The program may put its handler over ours, and have that call ours in turn. Going back on top with
//! the same function would then make a loop, so each time that we do, we use another.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::{mem, ptr};

use super::protection::Trespass;

type Handler = extern "C" fn(i32, *mut libc::siginfo_t, *mut c_void);

const HANDLERS: [Handler; 8] = [
    handle::<0>,
    handle::<1>,
    handle::<2>,
    handle::<3>,
    handle::<4>,
    handle::<5>,
    handle::<6>,
    handle::<7>,
];
/// For each handler in use, its address and the action that it replaced.
static LEVELS: [OnceLock<(usize, libc::sigaction)>; HANDLERS.len()] =
    [const { OnceLock::new() }; HANDLERS.len()];
static ON_FAULT: OnceLock<fn(Trespass) -> bool> = OnceLock::new();

/// The `si_code` of an access that a page's protection refused.
const SEGV_ACCERR: i32 = 2;

/// Has `on_fault` see refused accesses first, and says if that worked. Calls must not overlap.
pub fn catch(on_fault: fn(Trespass) -> bool) -> bool {
    ON_FAULT.get_or_init(|| on_fault);
    // SAFETY: zeros are a valid `sigaction`, and the call only fills it in.
    let current = unsafe {
        let mut current: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGSEGV, ptr::null(), &raw mut current);
        current
    };
    for (level, handler) in LEVELS.iter().zip(HANDLERS) {
        let &(ours, replaced) = level.get_or_init(|| (handler as usize, current));
        if current.sa_sigaction == ours {
            return true;
        }
        if current.sa_sigaction == replaced.sa_sigaction {
            let mut action = current;
            action.sa_sigaction = ours;
            action.sa_flags =
                current.sa_flags & !libc::SA_RESETHAND | libc::SA_SIGINFO | libc::SA_ONSTACK;
            // SAFETY: the handler is a plain function of the type that `SA_SIGINFO` asks for.
            return unsafe { libc::sigaction(libc::SIGSEGV, &raw const action, ptr::null_mut()) }
                == 0;
        }
    }
    false
}

extern "C" fn handle<const LEVEL: usize>(
    signal: i32,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    let (Some((_, replaced)), Some(on_fault)) = (LEVELS[LEVEL].get(), ON_FAULT.get()) else {
        return;
    };
    // SAFETY: the kernel, or a handler that passes the signal on, gives valid pointers or null. The
    // replaced handler has the type that its flags say.
    unsafe {
        let (code, errno) =
            (info.as_ref().map_or(0, |info| info.si_code), *libc::__errno_location());
        let trespass =
            || Trespass { address: (*info).si_addr().addr() as u64, writes: writes(context) };
        let is_handled = code == SEGV_ACCERR && on_fault(trespass());
        *libc::__errno_location() = errno;
        if is_handled {
            return;
        }
        if replaced.sa_flags & libc::SA_RESETHAND != 0 {
            libc::signal(signal, libc::SIG_DFL);
        }
        match replaced.sa_sigaction {
            libc::SIG_IGN if code <= 0 => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::signal(signal, libc::SIG_DFL);
                // A true fault happens again by itself.
                if code <= 0 {
                    libc::raise(signal);
                }
            }
            theirs if replaced.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, Handler>(theirs)(signal, info, context);
            }
            theirs => mem::transmute::<usize, extern "C" fn(i32)>(theirs)(signal),
        }
    }
}

#[cfg(target_arch = "x86_64")]
unsafe fn writes(context: *mut c_void) -> Option<bool> {
    // SAFETY: the caller passes a handler's third argument.
    let context = unsafe { context.cast::<libc::ucontext_t>().as_ref() }?;
    Some(context.uc_mcontext.gregs[libc::REG_ERR as usize] & 2 != 0)
}

#[cfg(not(target_arch = "x86_64"))]
unsafe fn writes(_: *mut c_void) -> Option<bool> {
    None
}
