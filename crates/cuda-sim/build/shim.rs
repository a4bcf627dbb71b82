//! The start of a shim library. The build script appends `COUNT` and a jump per driver function.

#![no_std]

static mut TABLE: [usize; COUNT] = [0; COUNT];

/// Where the simulator writes its entry points after loading this library.
#[unsafe(no_mangle)]
extern "C" fn cuda_sim_table() -> *mut [usize; COUNT] {
    &raw mut TABLE
}

#[panic_handler]
fn unreachable(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
