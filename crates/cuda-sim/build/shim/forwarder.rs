//! A library with the name and the exports of one of NVIDIA's. Each function finds its counterpart
//! in the simulator when it is first called, so a process that never uses CUDA never loads that.

#![no_std]
#![no_main]

mod trampoline;

use core::ffi::{c_char, c_int, c_void};
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};

/// Gives the address of a library's function.
type Resolver = unsafe extern "C" fn(library: *const c_char, name: *const c_char) -> *mut c_void;

static RESOLVER: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

/// What an exported function jumps through.
#[repr(C)]
struct Slot {
    target: AtomicPtr<c_void>,
    name: [c_char; 0],
}

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dlerror() -> *const c_char;
    fn dprintf(file: c_int, format: *const c_char, ...) -> c_int;
}

/// Chooses the simulator behind this library. False if another was chosen before.
#[unsafe(no_mangle)]
extern "C" fn cuda_sim_bind(resolver: *mut c_void) -> bool {
    let earlier = RESOLVER.compare_exchange(ptr::null_mut(), resolver, AcqRel, Acquire);
    earlier.err().is_none_or(|earlier| earlier == resolver)
}

unsafe extern "C" fn target(slot: *const Slot) -> *mut c_void {
    const RTLD_NOW: c_int = 2;
    // SAFETY: the jumps pass their slots, and only a `Resolver` is ever bound.
    unsafe {
        if RESOLVER.load(Acquire).is_null() {
            let simulator = dlopen(c"libcuda-sim.so".as_ptr(), RTLD_NOW);
            if simulator.is_null() {
                dprintf(2, c"cuda-sim: cannot load the simulator: %s\n".as_ptr(), dlerror());
                trampoline::abort();
            }
            cuda_sim_bind(dlsym(simulator, c"cuda_sim_resolve".as_ptr()));
        }
        let resolve: Resolver = core::mem::transmute(RESOLVER.load(Acquire));
        let library = concat!(env!("SONAME"), "\0").as_ptr().cast();
        let found = resolve(library, (&raw const (*slot).name).cast());
        (*slot).target.store(found, Release);
        found
    }
}
