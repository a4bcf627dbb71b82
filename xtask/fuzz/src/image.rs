//! Cubins and fatbins, loaded by the simulated driver.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_void};

use cuda_sim::Lease;

use crate::scratch;

/// A lease remembers each distinct warning, so it is replaced after this many loads.
const LOADS_PER_LEASE: u64 = 1000;

/// Invalid image, no binary for the GPU, invalid PTX, too new a PTX version, and out of memory.
const REFUSALS: [u32; 5] = [200, 209, 218, 222, 2];

thread_local!(static LEASE: RefCell<Option<Lease>> = const { RefCell::new(None) });

/// A simulated device, whose context is current.
pub fn leased_ordinal() -> usize {
    LEASE.with_borrow_mut(|lease| {
        lease.take_if(|lease| {
            let calls = lease.calls();
            calls.count("cuModuleLoad") + calls.count("cuModuleLoadDataEx") >= LOADS_PER_LEASE
        });
        lease.get_or_insert_with(bound_lease).ordinal()
    })
}

pub fn load(input: &[u8]) {
    leased_ordinal();
    // Of the loading calls, only this one knows how long the image is.
    let (path, mut module) = (CString::new(scratch::holding(input)).unwrap(), 0);
    // SAFETY: the driver reads the path, and writes a handle that it then takes back.
    unsafe {
        match call(c"cuModuleLoad", address(&raw mut module), address(path.as_ptr())) {
            0 => assert_eq!(call(c"cuModuleUnload", module, 0), 0),
            code => assert!(REFUSALS.contains(&code), "cuModuleLoad answered {code}"),
        }
    }
}

fn bound_lease() -> Lease {
    let (lease, mut context) = (Lease::builder().memory(16 << 20).build().unwrap(), 0);
    // SAFETY: the driver writes one handle, which it is then given.
    let codes = unsafe {
        [
            call(c"cuInit", 0, 0),
            call(c"cuDevicePrimaryCtxRetain", address(&raw mut context), lease.ordinal()),
            call(c"cuCtxSetCurrent", context, 0),
        ]
    };
    assert_eq!(codes, [0; 3]);
    lease
}

fn address<T>(pointer: *const T) -> usize {
    pointer.expose_provenance()
}

/// # Safety
/// A lease exists, and the arguments are what the function takes. It may take only the first.
unsafe fn call(name: &CStr, first: usize, second: usize) -> u32 {
    // SAFETY: the caller's contract.
    unsafe {
        let driver = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
        let symbol = libc::dlsym(driver, name.as_ptr());
        assert!(!symbol.is_null(), "the driver lacks {name:?}");
        std::mem::transmute::<*mut c_void, extern "C" fn(usize, usize) -> u32>(symbol)(
            first, second,
        )
    }
}
