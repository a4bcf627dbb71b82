//! The driver's functions, with results as plain numbers.
//!
//! `cust::sys` returns a closed enum, which is undefined behaviour for a code that a newer driver
//! added. So each function here has the signature of its `cust::sys` namesake but for the result.
//! Unless the driver is linked, it is looked up on first use, and a trampoline gives cust the symbol.

/// Defines each listed function, naming its parameters from a pool.
macro_rules! functions {
    ($($name:ident($($type:ty),*);)*) => {
        $(functions!(@name $name [] [a b c d e f g h i j k] $($type,)*);)*
    };
    (@name $name:ident [$($named:tt)*] [$next:ident $($pool:ident)*] $type:ty, $($rest:ty,)*) => {
        functions!(@name $name [$($named)* $next: $type,] [$($pool)*] $($rest,)*);
    };
    (@name $name:ident [$($argument:ident: $type:ty,)*] $pool:tt) => {
        #[cfg_attr(link_driver, allow(dead_code))]
        pub(crate) unsafe fn $name($($argument: $type),*) -> u32 {
            // This compiles only if our signature is cust's.
            const DECLARED: unsafe extern "C" fn($($type),*) -> CUresult = cust::sys::$name;
            let address = if cfg!(link_driver) {
                super::library::unless_exiting(DECLARED as *mut c_void)
            } else {
                static SYMBOL: super::library::Symbol =
                    super::library::Symbol::new(concat!(stringify!($name), "\0"));
                SYMBOL.address()
            };
            type Function = unsafe extern "C" fn($($type),*) -> u32;
            match address {
                // SAFETY: that is the symbol's signature, and the caller keeps its contract.
                Ok(address) => unsafe {
                    std::mem::transmute::<*mut c_void, Function>(address)($($argument),*)
                },
                Err(status) => status,
            }
        }

        #[cfg(not(link_driver))]
        const _: () = {
            #[unsafe(export_name = stringify!($name))]
            unsafe extern "C" fn trampoline($($argument: $type),*) -> CUresult {
                // SAFETY: the caller keeps the driver function's contract.
                super::status::for_cust(unsafe { $name($($argument),*) })
            }
        };

        // Exported from a shared library, the trampoline would shadow the driver for other code.
        #[cfg(all(not(link_driver), not(miri)))]
        std::arch::global_asm!(concat!(".hidden ", stringify!($name)));
    };
}

mod functions;
pub(super) mod library;
pub(super) mod status;

use std::ffi::c_void;

use cust::sys::CUfunction;

pub(super) use self::functions::*;
use self::library::Symbol;

/// New in CUDA 12.4, so cust does not have it.
#[allow(non_snake_case)]
pub(super) unsafe fn cuFuncGetParamInfo(
    function: CUfunction,
    index: usize,
    offset: *mut usize,
    size: *mut usize,
) -> u32 {
    type Function = unsafe extern "C" fn(CUfunction, usize, *mut usize, *mut usize) -> u32;
    static SYMBOL: Symbol = Symbol::new("cuFuncGetParamInfo\0");
    match SYMBOL.address() {
        // SAFETY: that is the symbol's signature, and the caller keeps its contract.
        Ok(address) => unsafe {
            std::mem::transmute::<*mut c_void, Function>(address)(function, index, offset, size)
        },
        Err(status) => status,
    }
}

/// Only the simulated driver has the function.
pub(super) fn block_observer() -> Option<fn(crate::DeviceAddress, usize)> {
    type Function = extern "C" fn(u64, usize) -> u32;
    static SYMBOL: Symbol = Symbol::new("cudaSimBlockAllocated\0");
    SYMBOL.address().is_ok().then_some(|start, bytes| {
        if let Ok(address) = SYMBOL.address() {
            // SAFETY: that is the symbol's signature, and it only takes note of the numbers.
            let declare = unsafe { std::mem::transmute::<*mut c_void, Function>(address) };
            declare(start.get(), bytes);
        }
    })
}
