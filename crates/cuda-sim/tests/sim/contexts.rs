//! Contexts, devices, and the functions that need neither.

use std::ffi::CStr;
use std::{ptr, thread};

use cuda_sim::{Kind, Lease};

use crate::driver::*;

#[test]
fn the_current_context_belongs_to_a_thread() {
    once(|gpu| {
        let (ordinal, mut address) = (gpu.ordinal(), 0_u64);
        let unbound = thread::spawn(move || {
            get!(cuDevicePrimaryCtxRetain(ordinal));
            (get!(cuCtxGetCurrent()), cu!(cuMemAlloc_v2(&raw mut address, 4)))
        });
        assert_eq!(unbound.join().unwrap(), (0, 201));
    });
}

#[test]
fn the_last_release_resets_the_primary_context() {
    once(|gpu| {
        let queue = stream();
        assert_eq!(get!(cuDevicePrimaryCtxRetain(gpu.ordinal())), gpu.context);
        ok!(cuDevicePrimaryCtxRelease_v2(gpu.ordinal()));
        ok!(cuStreamQuery(queue));
        ok!(cuDevicePrimaryCtxRelease_v2(gpu.ordinal()));
        assert_eq!((get!(cuCtxGetCurrent()), cu!(cuCtxSynchronize())), (gpu.context, 709));
        assert_eq!(cu!(cuCtxGetApiVersion(gpu.context, [0_u32].as_mut_ptr())), 201);
        assert_eq!(cu!(cuDevicePrimaryCtxRelease_v2(gpu.ordinal())), 201);
        get!(cuDevicePrimaryCtxRetain(gpu.ordinal()));
        assert_eq!(cu!(cuStreamQuery(queue)), 400);
        assert_eq!(gpu.kinds(), [Kind::Contract; 2]);
    });
}

#[test]
fn created_contexts_stack_and_keep_their_events_to_themselves() {
    once(|gpu| {
        let outer = stream();
        let created = get!(cuCtxCreate_v4(0, 0, gpu.ordinal()));
        let event = recorded(stream());
        assert_eq!(cu!(cuEventRecord(event, outer)), 400);
        assert_eq!(gpu.kinds(), [Kind::Contract]);
        ok!(cuStreamWaitEvent(outer, event, 0));
        assert_eq!(get!(cuCtxPopCurrent_v2()), created);
        ok!(cuCtxPushCurrent_v2(created));
        ok!(cuCtxDestroy_v2(created));
        assert_eq!((get!(cuCtxGetCurrent()), cu!(cuCtxSetCurrent(created))), (gpu.context, 201));
    });
}

#[test]
fn peer_copies_always_work_but_kernels_need_access() {
    on(Lease::builder().devices(2), |gpu| {
        let (own, tally) = (holding(&[5]), kernel(c"tally"));
        let peer = get!(cuCtxCreate_v2(0, gpu.ordinals()[1]));
        let remote = fresh(1);
        ok!(cuCtxSetCurrent(gpu.context));
        ok!(cuMemcpyPeerAsync(remote, peer, own, gpu.context, 4, 0));
        ok!(cuCtxEnablePeerAccess(peer, 0));
        assert_eq!(cu!(cuCtxEnablePeerAccess(peer, 0)), 704);
        assert_eq!((launch(tally, 1, 0, &[remote]), download(remote, 1, 0)), (0, vec![6]));

        ok!(cuCtxSetCurrent(peer));
        assert_eq!((launch(kernel(c"tally"), 1, 0, &[own]), cu!(cuCtxSynchronize())), (0, 700));
        assert_eq!(gpu.kinds(), [Kind::OutOfBounds]);
    });
    on(Lease::builder().devices(2).peer_access(false), |gpu| {
        assert_eq!(get!(cuDeviceCanAccessPeer(gpu.ordinals()[0], gpu.ordinals()[1])), 0);
        get!(cuCtxCreate_v2(0, gpu.ordinals()[1]));
        assert_eq!(cu!(cuCtxEnablePeerAccess(gpu.context, 0)), 217);
    });
}

#[test]
fn errors_have_names_unless_they_are_unknown() {
    once(|_| {
        let (mut name, mut description) = (ptr::null(), ptr::null());
        ok!(cuGetErrorName(916, &raw mut name));
        ok!(cuGetErrorString(2, &raw mut description));
        // SAFETY: the driver gives static C strings.
        let texts = [name, description].map(|text| unsafe { CStr::from_ptr(text) });
        assert_eq!(texts, [c"CUDA_ERROR_KEY_ROTATION", c"out of memory"]);
        assert_eq!((cu!(cuGetErrorName(12345, &raw mut name)), name), (1, ptr::null()));
    });
}

#[test]
fn entry_points_are_found_by_name_and_version() {
    once(|_| {
        let find = |name: &CStr, version: i32| {
            let (mut entry, mut status) = (0_u64, 9_u32);
            ok!(cuGetProcAddress_v2(name.as_ptr(), &raw mut entry, version, 0, &raw mut status));
            (entry, status)
        };
        assert_eq!(find(c"cuNoSuchThing", 13000), (0, 1));
        assert_eq!(find(c"cuLaunchKernelEx", 11050), (0, 2));
        assert_ne!(find(c"cuCtxCreate", 11030), find(c"cuCtxCreate", 13000));
        // SAFETY: that is the function's type.
        let allocate: extern "C" fn(&mut u64, usize) -> u32 =
            unsafe { std::mem::transmute(find(c"cuMemAlloc", 12000).0) };
        let mut address = 0;
        assert_eq!(allocate(&mut address, 4), 0);
        ok!(cuMemFree_v2(address));
    });
}

#[test]
fn a_missing_function_says_so() {
    once(|gpu| {
        assert_eq!(cu!(cuMipmappedArrayCreate(0, 0, 0)), 801);
        assert_eq!(gpu.warnings(), ["the simulator does not support cuMipmappedArrayCreate"]);
    });
}

#[test]
fn a_forked_child_cannot_use_the_driver() {
    once(|_| {
        let mut status = 0;
        // SAFETY: the child calls one function, which takes no lock before it refuses, and exits.
        unsafe {
            let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
            let synchronize: extern "C" fn() -> i32 =
                std::mem::transmute(libc::dlsym(library, c"cuCtxSynchronize".as_ptr()));
            match libc::fork() {
                0 => libc::_exit(synchronize()),
                child => libc::waitpid(child, &mut status, 0),
            };
        }
        assert_eq!(libc::WEXITSTATUS(status), 3);
    });
}

#[test]
fn peer_access_is_to_another_context_and_ends_with_it() {
    on(Lease::builder().devices(2), |gpu| {
        assert_eq!(cu!(cuCtxEnablePeerAccess(gpu.context, 0)), 201);
        for _ in 0..2 {
            ok!(cuCtxEnablePeerAccess(get!(cuDevicePrimaryCtxRetain(gpu.ordinals()[1])), 0));
            ok!(cuDevicePrimaryCtxRelease_v2(gpu.ordinals()[1]));
        }
    });
}

#[test]
fn a_plain_copy_between_devices_is_ordered_with_all_work_on_both() {
    on(cuda_sim::Lease::builder().devices(2), |gpu| {
        let (source, queue) = (fresh(1), stream());
        fill(source, 3, 1, queue);
        get!(cuCtxCreate_v2(0, gpu.ordinals()[1]));
        let target = fresh(1);
        ok!(cuMemcpyDtoD_v2(target, source, 4));
        assert_eq!(download(target, 1, stream()), [3]);
    });
}
