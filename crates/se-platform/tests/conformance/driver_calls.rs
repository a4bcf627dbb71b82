//! What the CUDA backend costs in driver calls and allocations, and what it holds on to.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use se_platform::{LaunchDims, Platform, Priority, Result};
use test_support::cuda_sim::Lease;
use test_support::{Rig, eventually, on_simulator};

use crate::host_functions::listen;
use crate::support::*;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

on_simulator!(
    fn a_launch_is_one_call_after_a_look_at_the_context(rig: &Rig) -> Result<()> {
        let stream = new_stream(rig, 0)?;
        let launch = || launch(&stream, &rig.kernels(0).empty, &[], &[]);
        let on_a_fresh_thread = || {
            launch()?;
            rig.lease().reset_calls();
            (0..100).try_for_each(|_| launch())
        };
        std::thread::scope(|scope| scope.spawn(on_a_fresh_thread).join().unwrap())?;
        let calls = rig.lease().calls();
        assert_eq!(
            Vec::from_iter(calls.iter()),
            [("cuCtxGetCurrent", 100), ("cuLaunchKernel", 100)]
        );
        Ok(())
    }

    /// The simulator allocates on the calling thread, so its share is measured and taken away.
    #[with(seeds(1))]
    fn a_launch_allocates_nothing(rig: &Rig) {
        let count = |through_us: bool| {
            rig.with_fresh(|rig| {
                let (stream, memory) =
                    (new_stream(rig, 0).unwrap(), rig.executor(0).allocate(4).unwrap());
                let module =
                    cust::module::Module::from_ptx(test_support::Kernels::PTX, &[]).unwrap();
                let function = module.get_function("iota").unwrap().to_raw();
                let (list, handle) =
                    (arguments(&[&memory], &[1, 1]), stream.native_handle().unwrap());
                let (mut address, mut one) = (memory.address(), 1u32);
                let mut values =
                    [(&raw mut address).cast(), (&raw mut one).cast(), (&raw mut one).cast()];
                let (gate, before) = (rig.stall(&stream), ALLOCATIONS.get());
                for _ in 0..100 {
                    if through_us {
                        unsafe { stream.launch(&rig.kernels(0).iota, LaunchDims::single(), &list) }
                            .unwrap();
                    } else {
                        let (values, extra) = (values.as_mut_ptr(), std::ptr::null_mut());
                        unsafe {
                            cust::sys::cuLaunchKernel(
                                function,
                                1,
                                1,
                                1,
                                1,
                                1,
                                1,
                                0,
                                handle.cast(),
                                values,
                                extra,
                            )
                        };
                    }
                }
                let allocations = ALLOCATIONS.get() - before;
                gate.open();
                stream.synchronize().unwrap();
                allocations
            })
        };
        let (ours, bare) = (count(true), count(false));
        assert!(
            ours < bare + 10,
            "100 launches allocated {ours} times, and the driver alone {bare}"
        );
    }

    fn opening_a_device_again_asks_the_driver_little(rig: &Rig) -> Result<()> {
        let open = |_| rig.platform().executor(rig.executor(0).ordinal());
        (0..10).map(open).collect::<Result<Vec<_>>>()?;
        assert!(rig.lease().calls().total() <= 10, "{:?}", rig.lease().calls());
        Ok(())
    }

    #[with(seeds(1))]
    fn a_device_lives_exactly_as_long_as_what_was_made_on_it(_: &Rig) -> Result<()> {
        let lease = Lease::new().unwrap();
        for _ in 0..2 {
            let stream =
                Platform::cuda()?.executor(lease.ordinal())?.create_stream(Priority::High)?;
            assert_eq!(download::<u8>(&stream, &upload(&stream, &[1u8])?)?, [1]);
            assert!(!lease.leaks().is_empty());
            drop(stream);
            assert_eq!(lease.leaks(), []);
        }
        lease.assert_clean();
        Ok(())
    }

    #[with(seeds(1))]
    fn a_host_function_outlives_the_last_handle_of_its_device(_: &Rig) -> Result<()> {
        let lease = Lease::new().unwrap();
        let stream =
            Platform::cuda()?.executor(lease.ordinal())?.create_stream(Priority::Normal)?;
        let gate = lease.stall(stream.native_handle().unwrap()).unwrap();
        let told = listen(&stream)?;
        drop(stream);
        gate.open();
        told.recv().unwrap()?;
        assert!(eventually(|| lease.leaks().is_empty()), "{:?}", lease.leaks());
        lease.assert_clean();
        Ok(())
    }
);
