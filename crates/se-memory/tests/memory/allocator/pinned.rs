//! Page-locked memory and its pool.

use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use se_memory::{DeviceAddress, Result};
use test_support::{on_every_platform, on_simulator};

use super::*;
use crate::support::*;

type Seen = Arc<Mutex<Vec<(DeviceAddress, usize)>>>;

/// A source, with what it has pinned and what it has freed.
fn observed(rig: &Rig) -> (CudaHostAllocator, [Seen; 2]) {
    let seen = [Seen::default(), Seen::default()];
    let [pins, frees] = seen.clone().map(|seen| move |at, size| seen.lock().push((at, size)));
    (CudaHostAllocator::new(rig.executor(0).clone()).on_allocate(pins).on_free(frees), seen)
}

on_every_platform!(
    fn the_source_honours_any_alignment_and_ignores_zero_bytes(rig: &Rig) -> Result<()> {
        let (source, [pinned, freed]) = observed(rig);
        assert_eq!(source.allocate(0, 64)?.address(), DeviceAddress::NULL);
        assert!(pinned.lock().is_empty() && freed.lock().is_empty());
        for alignment in [1, 512, 4096, 1 << 16, 4 * MIB] {
            let region = source.allocate(1000, alignment)?;
            assert_eq!(region.address().get() % alignment as u64, 0);
            // SAFETY: the region is ours, and is host memory of that size.
            let bytes = unsafe { std::slice::from_raw_parts(region.address().as_ptr(), 1000) };
            assert_eq!(bytes, [0; 1000]);
        }
        assert_eq!(code(source.allocate(8, 24)), se_memory::Code::InvalidArgument);
        Ok(())
    }

    fn observers_hear_of_real_allocations_and_not_of_cache_hits(rig: &Rig) -> Result<()> {
        let (source, [pinned, freed]) = observed(rig);
        let pool = BfcAllocator::new(source, AllocatorOptions::new());
        pool.warm_up(4 * MIB + 1)?;
        for size in 1..100 {
            drop((pool.allocate(size * 20_000, 64)?, pool.allocate(MIB, 4096)?));
        }
        assert!(matches!(pinned.lock()[..], [(_, size)] if size == 4 * MIB + 4096));
        assert_eq!((freed.lock().len(), pool.stats().allocations), (0, 198));
        drop(pool);
        assert_eq!(*freed.lock(), *pinned.lock());
        Ok(())
    }

    fn the_default_cap_is_a_share_of_the_machines_memory(rig: &Rig) -> Result<()> {
        let machine = se_memory::Platform::host().executor(0)?.description().total_memory;
        let device = device(rig);
        let cap = device.pinned_allocator().limit();
        assert!((1..=machine / 4).contains(&cap), "{cap} of {machine}");
        assert!(account(&device.allocate_pinned::<u8>(cap + 1).unwrap_err()).never_fits());
        Ok(())
    }

    #[with(seeds(1))]
    fn twenty_odd_sized_buffers_pin_within_three_percent_of_their_size(rig: &Rig) -> Result<()> {
        const BYTES: usize = 129 * MIB + MIB / 2;
        let (source, [pinned, _]) = observed(rig);
        // The simulator writes every byte, so it and a small machine check a smaller size.
        let full_size = rig.simulator().is_none() && source.capacity() >= 24 * BYTES;
        let bytes = if full_size { BYTES } else { BYTES / 64 };
        let pool = BfcAllocator::new(source, limited(40 * bytes));
        let _held = (0..20).map(|_| pool.allocate(bytes, 256)).collect::<Result<Vec<_>>>()?;
        let total: usize = pinned.lock().iter().map(|(_, size)| size).sum();
        assert!((20 * bytes..20 * bytes * 103 / 100).contains(&total), "{total}");
        Ok(())
    }

    fn a_full_pool_waits_for_the_copy_that_a_dropped_buffer_is_in(rig: &Rig) -> Result<()> {
        let options = DeviceOptions::new().pinned(limited(4096));
        let device = Device::with_options(rig.executor(0).clone(), options);
        let [stream] = streams(&device);
        let mut copied = stream.allocate::<u32>(1024)?;
        let staged = device.pinned_from_slice(&[1; 1024])?;
        let gate = stall(rig, &stream);
        stream.copy(&staged, &mut copied)?;
        drop(staged);
        assert_eq!(device.pinned_allocator().stats().pending_bytes, 4096);
        thread::scope(|scope| {
            let next = scope.spawn(|| device.pinned_from_slice(&[2u32; 1024]));
            gate.open();
            next.join().expect("no panic")
        })?;
        assert_eq!(stream.download(&copied)?, [1; 1024]);
        Ok(())
    }
);

on_simulator!(
    fn a_refusal_to_pin_names_the_size(rig: &Rig) {
        let source = CudaHostAllocator::new(rig.executor(0).clone());
        const OUT_OF_MEMORY: u32 = 2;
        rig.lease().fail(test_support::cuda_sim::Call::named("cuMemHostAlloc"), OUT_OF_MEMORY);
        let error = source.allocate(12_345, 1).unwrap_err();
        assert_eq!(error.code(), se_memory::Code::ResourceExhausted);
        assert!(error.to_string().contains("12345"), "{error}");
    }

    fn a_warm_pool_calls_no_driver(rig: &Rig) -> Result<()> {
        let device = device(rig);
        device.pinned_allocator().warm_up(MIB)?;
        rig.lease().reset_calls();
        (1..1000).try_for_each(|len| device.allocate_pinned::<u8>(len * 1000).map(drop))?;
        assert_eq!(rig.lease().calls().total(), 0);
        Ok(())
    }
);
