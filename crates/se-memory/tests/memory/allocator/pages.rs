//! The driver's virtual memory. The host platform has no driver to count or to fall short.

use cudarc::driver::sys;
use se_memory::{Code, DeviceAddress, Result};
use test_support::cuda_sim::{Call, MappingQuirk};
use test_support::on_simulator;

use super::*;
use crate::support::*;

/// The tensors of a 32-layer language model of 8 billion 16-bit weights, and a last one to make 16 GiB.
fn checkpoint() -> Vec<usize> {
    let (norm, embedding) = (8192, 128_256 * 8192);
    let layer = [norm, 32 * MIB, 8 * MIB, 8 * MIB, 32 * MIB, norm, 112 * MIB, 112 * MIB, 112 * MIB];
    let mut sizes = [layer.repeat(32), vec![norm, embedding, embedding]].concat();
    sizes.push((16 << 30) - sizes.iter().sum::<usize>());
    sizes
}

/// Whether the memory can be used for RDMA and exported as a file descriptor, asked as NCCL would.
fn sharing(address: DeviceAddress) -> (bool, bool) {
    let mut handle = 0;
    // SAFETY: zero is valid for every field, the driver writes one value each time, and the handle is ours.
    let properties = unsafe {
        let mut properties: sys::CUmemAllocationProp = std::mem::zeroed();
        sys::cuMemRetainAllocationHandle(&mut handle, address.get() as _).result().unwrap();
        sys::cuMemGetAllocationPropertiesFromHandle(&mut properties, handle).result().unwrap();
        sys::cuMemRelease(handle).result().unwrap();
        properties
    };
    let descriptor = sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    (properties.allocFlags.gpuDirectRDMACapable == 1, properties.requestedHandleTypes == descriptor)
}

fn default_buffers_are_shared_as(rig: &Rig, expected: (bool, bool)) -> Result<()> {
    let [stream] = streams(&device(rig));
    let first = new_iota(rig, &stream, 1, 8)?;
    assert_eq!(stream.download(&first)?, counting(1, 8));
    rig.lease().reset_calls();
    let second = stream.allocate::<u8>(PAGE)?;
    assert_eq!(rig.lease().calls().count("cuMemCreate"), 1, "a refusal is remembered");
    assert_eq!([first.address(), second.address().offset(PAGE - 1)].map(sharing), [expected; 2]);
    Ok(())
}

on_simulator!(
    #[with(memory(24 << 30), seeds(1))]
    fn loading_sixteen_gibibytes_takes_under_a_thousand_calls(rig: &Rig) -> Result<()> {
        let mut reversed = checkpoint();
        reversed.reverse();
        for sizes in [vec![16 << 30], checkpoint(), reversed, vec![16 * MIB; 1024]] {
            let device = device_with(rig, AllocatorOptions::new().release_after(None));
            let [stream] = streams(&device);
            rig.lease().reset_calls();
            let held = sizes
                .iter()
                .map(|&size| stream.allocate::<u8>(size))
                .collect::<Result<Vec<_>>>()?;
            let (calls, reserved) =
                (rig.lease().calls(), device.allocator().stats().reserved_bytes);
            println!("{} buffers: {} calls, {reserved} bytes", sizes.len(), calls.total());
            assert!(calls.total() < 1000, "{calls:?}");
            assert!(reserved <= 17 << 30, "{reserved}");
            drop(held);
            assert_eq!(device.trim(), reserved);
        }
        Ok(())
    }

    fn default_buffers_can_be_registered_and_exported(rig: &Rig) -> Result<()> {
        default_buffers_are_shared_as(rig, (true, true))
    }

    #[with(simulator(|options| options.mapping_quirk(MappingQuirk::RefusesRdma)))]
    fn a_driver_that_refuses_rdma_is_not_asked_again(rig: &Rig) -> Result<()> {
        default_buffers_are_shared_as(rig, (false, true))
    }

    #[with(simulator(|options| options.mapping_quirk(MappingQuirk::RefusesSharing)))]
    fn a_driver_that_refuses_shareable_handles_is_not_asked_again(rig: &Rig) -> Result<()> {
        default_buffers_are_shared_as(rig, (true, false))
    }

    #[with(simulator(|options| options.mapping_quirk(MappingQuirk::RefusesAll)))]
    fn a_device_that_advertises_pages_and_refuses_them_grows_by_regions(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        assert_eq!(stream.download(&new_iota(rig, &stream, 1, 8)?)?, counting(1, 8));
        rig.lease().reset_calls();
        drop(stream.allocate::<u8>(8 * MIB)?);
        assert_eq!(
            ["cuMemCreate", "cuMemAlloc"].map(|name| rig.lease().calls().count(name)),
            [0, 1]
        );
        Ok(())
    }

    fn a_later_refusal_by_any_of_the_calls_falls_back_too(rig: &Rig) -> Result<()> {
        for (name, status) in [("cuMemCreate", 800), ("cuMemMap", 801), ("cuMemSetAccess", 101)] {
            let device = device(rig);
            let _paged = device.allocator().allocate(PAGE, 1)?;
            let refusal = rig.lease().fail(Call::named(name), status);
            let _region = device.allocator().allocate(PAGE, 1)?;
            assert!(refusal.fired() && device.allocator().snapshot().segments.len() == 2);
        }
        Ok(())
    }

    #[with(memory(16 << 20), simulator(|options| options.mapping_quirk(MappingQuirk::NotReadyWhenFull)))]
    fn a_full_device_that_says_not_ready_gets_the_cache_back(rig: &Rig) -> Result<()> {
        let (device, _theirs) = (device(rig), rig.executor(0).allocate(6 * MIB)?);
        let [stream] = streams(&device);
        let [mut early, _kept] = [(); 2].map(|()| stream.allocate::<u32>(MIB).unwrap());
        iota(rig, &stream, early.view_mut(..4)?, 0)?;
        drop(early);
        let _moved = stream.allocate::<u8>(6 * MIB)?;
        let error = stream.allocate::<u8>(PAGE).unwrap_err();
        assert_eq!(account(&error).refusal().and_then(Error::driver_code), Some(600));
        Ok(())
    }

    fn every_call_that_takes_memory_can_say_that_there_is_none(rig: &Rig) -> Result<()> {
        let (executor, lease) = (rig.executor(0), rig.lease());
        let mut range = executor.reserve_addresses(1)?;
        for status in [2, 304, 600] {
            for name in ["cuMemCreate", "cuMemMap", "cuMemSetAccess"] {
                lease.fail(Call::named(name), status);
                assert_eq!(code(range.commit(0..1)), Code::ResourceExhausted, "{name}: {status}");
            }
            lease.fail(Call::named("cuMemAlloc"), status);
            assert_eq!(code(executor.allocate(1)), Code::ResourceExhausted);
            lease.fail(Call::named("cuMemHostAlloc"), status);
            assert_eq!(code(executor.allocate_pinned(1)), Code::ResourceExhausted);
        }
        Ok(())
    }
);
