//! Allocating, copying and filling.

use std::ptr::null_mut;

use se_platform::{Code, DeviceAddress, LaunchDims, Result};
use test_support::{Rig, on_every_platform};

use crate::support::*;

on_every_platform!(
    fn allocations_are_aligned_and_pinned_ones_are_zeroed(rig: &Rig) -> Result<()> {
        for bytes in [1, 255, 257, 1 << 20, 1] {
            let memory = rig.executor(0).allocate(bytes)?;
            let mut pinned = rig.executor(0).allocate_pinned(bytes)?;
            assert_eq!((memory.size(), memory.address().get() % 256), (bytes, 0));
            assert_eq!(pinned.address().get() % 256, 0);
            assert!(*pinned == *vec![0; bytes]);
            pinned.fill(0xFF);
        }
        Ok(())
    }

    fn copies_go_in_every_direction_at_any_offset(rig: &Rig) -> Result<()> {
        let (device, stream) = (rig.executor(0), new_stream(rig, 0)?);
        let bytes: Vec<u8> = (0..=255).cycle().take(1001).collect();
        let (from, to) = (upload(&stream, &bytes)?, upload(&stream, &[7u8; 1001])?);
        unsafe {
            stream.copy_from_device(device, from.address().offset(3), to.address().offset(1), 997)
        }?;
        assert_eq!(download::<u8>(&stream, &to)?, [&[7], &bytes[3..1000], &[7; 3]].concat());
        Ok(())
    }

    fn pageable_memory_can_be_copied_too(rig: &Rig) -> Result<()> {
        let (stream, memory) = (new_stream(rig, 0)?, rig.executor(0).allocate(3)?);
        let (from, mut to) = ([1u8, 2, 3], [0u8; 3]);
        unsafe {
            stream.copy_to_device(from.as_ptr(), memory.address(), 3)?;
            stream.copy_to_host(memory.address(), to.as_mut_ptr(), 3)?;
        }
        stream.synchronize()?;
        assert_eq!(to, from);
        Ok(())
    }

    #[with(devices(2))]
    fn a_peer_copy_follows_the_other_devices_work(rig: &Rig) -> Result<()> {
        copy_there_and_back(rig)
    }

    #[with(devices(2), simulator(|options| options.peer_access(false)))]
    fn a_peer_copy_needs_no_direct_link(rig: &Rig) -> Result<()> {
        copy_there_and_back(rig)
    }

    #[with(devices(2))]
    fn pinned_memory_serves_every_device(rig: &Rig) -> Result<()> {
        let (mut pinned, stream) = (rig.executor(0).allocate_pinned(2)?, new_stream(rig, 1)?);
        let memory = upload(&stream, &[4u8, 5])?;
        let gate = rig.stall(&stream);
        unsafe { stream.copy_to_host(memory.address(), pinned.as_mut_ptr(), 2) }?;
        gate.open();
        stream.synchronize()?;
        assert_eq!(*pinned, [4, 5]);
        Ok(())
    }

    fn a_fill_takes_any_element_at_any_address(rig: &Rig) -> Result<()> {
        let stream = new_stream(rig, 0)?;
        let memory = rig.executor(0).allocate(128)?;
        let elements: [&[u8]; 8] = [
            &[1],
            &[1, 2],
            &[1, 2, 3],
            &[1, 2, 3, 4],
            &[1, 2, 1, 2, 1, 2],
            &[1, 2, 3, 4, 1, 2],
            &[1, 2, 3, 4, 5, 6, 7, 8],
            &[9; 16],
        ];
        for (element, offset, count) in elements.into_iter().flat_map(|element| {
            [(0, 7), (1, 5), (2, 1), (4, 4)].map(|(offset, count)| (element, offset, count))
        }) {
            unsafe {
                stream.fill(memory.address(), &[0xEE], 128)?;
                stream.fill(memory.address().offset(offset), element, count)?;
            }
            let mut expected = [vec![0xEE; offset], element.repeat(count)].concat();
            expected.resize(128, 0xEE);
            assert_eq!(download::<u8>(&stream, &memory)?, expected, "{element:?} at {offset}");
        }
        let endless = unsafe { stream.fill(memory.address(), &[1, 2], usize::MAX) };
        refused(endless, Code::InvalidArgument, &["overflow"]);
        Ok(())
    }

    #[with(memory(64 << 20))]
    fn a_full_device_refuses_and_then_recovers(rig: &Rig) -> Result<()> {
        let device = rig.executor(0);
        assert_eq!(device.description().total_memory, 64 << 20);
        let free = device.free_memory()?;
        let held = device.allocate(40 << 20)?;
        assert_eq!(device.free_memory()?, free - (40 << 20));
        refused(device.allocate(30 << 20), Code::ResourceExhausted, &["31457280", "67108864"]);
        drop(held);
        device.allocate(30 << 20).map(drop)
    }

    fn absurd_sizes_are_refused(rig: &Rig) -> Result<()> {
        let device = rig.executor(0);
        for bytes in [1 << 60, usize::MAX] {
            refused(device.allocate(bytes), Code::ResourceExhausted, &[&bytes.to_string()]);
        }
        refused(device.allocate_pinned(usize::MAX), Code::ResourceExhausted, &[]);
        refused(device.reserve_addresses(usize::MAX), Code::ResourceExhausted, &[]);
        device.allocate(1).map(drop)
    }

    fn nothing_at_all_succeeds_and_reaches_no_driver(rig: &Rig) -> Result<()> {
        let (device, stream) = (rig.executor(0), new_stream(rig, 0)?);
        let calls = || rig.simulator().map(|lease| lease.calls());
        let before = calls();
        let (memory, pinned) = (device.allocate(0)?, device.allocate_pinned(0)?);
        let (mut range, null) = (device.reserve_addresses(0)?, DeviceAddress::NULL);
        assert_eq!([memory.address(), pinned.address(), range.address()], [null; 3]);
        range.commit(0..0)?;
        unsafe {
            stream.copy_to_device(pinned.as_ptr(), null, 0)?;
            stream.copy_to_host(null, null_mut(), 0)?;
            stream.copy_from_device(device, null, null, 0)?;
            stream.fill(null, &[1, 2, 3], 0)?;
            stream.fill(null, &[], 5)?;
            for dims in [LaunchDims::linear(0), LaunchDims::new([1, 1, 0], [1; 3])] {
                stream.launch(&rig.kernels(0).fault, dims, &arguments(&[], &[]))?;
            }
        }
        drop((memory, pinned, range));
        assert_eq!(calls(), before);
        stream.synchronize()
    }
);

fn copy_there_and_back(rig: &Rig) -> Result<()> {
    let (near, far) = (new_stream(rig, 0)?, new_stream(rig, 1)?);
    let (here, there) = (rig.executor(0).allocate(8)?, rig.executor(1).allocate(8)?);
    launch(&near, &rig.kernels(0).iota, &[&here], &[1, 2])?;
    far.wait_event(&recorded(&near)?)?;
    unsafe { far.copy_from_device(rig.executor(0), here.address(), there.address(), 8) }?;
    launch(&far, &rig.kernels(1).add_constant, &[&there], &[10, 2])?;
    near.wait_event(&recorded(&far)?)?;
    unsafe { near.copy_from_device(rig.executor(1), there.address(), here.address(), 8) }?;
    assert_eq!(download::<u32>(&near, &here)?, [11, 12]);
    Ok(())
}
