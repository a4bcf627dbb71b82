//! Platforms, descriptions, and using several devices from several threads.

use se_platform::{Code, Platform, PlatformKind, Result};
use test_support::{Rig, on_cuda, on_every_platform};

use crate::support::*;

on_every_platform!(
    fn a_device_describes_itself(rig: &Rig) -> Result<()> {
        let device = rig.executor(0);
        let about = device.description();
        assert!(!about.name.is_empty() && about.multiprocessors > 0);
        assert!((1..=about.total_memory).contains(&device.free_memory()?));
        assert_eq!((about.max_block_threads, about.max_block), (1024, [1024, 1024, 64]));
        assert_eq!(about.max_grid, [i32::MAX as u32, 65535, 65535]);
        assert!(about.max_shared_bytes > 48 << 10);
        assert_eq!(about.compute_capability.is_none(), rig.is_host());
        assert_eq!(about.pci_bus_id.is_none(), rig.is_host());
        assert_eq!(device.to_string(), format!("{}:{}", rig.platform().kind(), device.ordinal()));
        Ok(())
    }

    fn a_device_opened_again_is_the_same_device(rig: &Rig) -> Result<()> {
        let again = rig.platform().executor(rig.executor(0).ordinal())?;
        assert_eq!(&again, rig.executor(0));
        let event = again.create_event()?;
        drop(again);
        new_stream(rig, 0)?.record(&event)?;
        event.synchronize()
    }

    fn a_missing_device_is_refused(rig: &Rig) {
        let count = rig.platform().device_count();
        refused(rig.platform().executor(count), Code::InvalidArgument, &[&count.to_string()]);
    }

    #[with(devices(2))]
    fn two_devices_interleave_and_move_to_a_fresh_thread(rig: &Rig) -> Result<()> {
        let streams = [new_stream(rig, 0)?, new_stream(rig, 1)?];
        let memory = [upload(&streams[0], &[10u32; 3])?, upload(&streams[1], &[20u32; 3])?];
        let add = move |stream: &_, device: usize, memory: &_| {
            launch(stream, &rig.kernels(device).add_constant, &[memory], &[device as u32 + 1, 3])
        };
        for device in [0, 1, 1, 0] {
            add(&streams[device], device, &memory[device])?;
        }
        let finish = move || -> Result<()> {
            for (device, (stream, memory)) in streams.into_iter().zip(memory).enumerate() {
                add(&stream, device, &memory)?;
                assert_eq!(download::<u32>(&stream, &memory)?, [13 * (device as u32 + 1); 3]);
            }
            Ok(())
        };
        std::thread::scope(|scope| scope.spawn(finish).join().unwrap())
    }

    #[with(devices(2))]
    fn another_devices_objects_are_refused(rig: &Rig) -> Result<()> {
        let (stream, other) = (new_stream(rig, 0)?, rig.executor(1));
        let owner = other.to_string();
        refused(stream.record(&other.create_event()?), Code::InvalidArgument, &[&owner]);
        let mut graph = other.begin_capture()?.finish()?;
        refused(unsafe { stream.launch_graph(&mut graph) }, Code::InvalidArgument, &[&owner]);
        if !rig.is_host() {
            refused(
                launch(&stream, &rig.kernels(1).empty, &[], &[]),
                Code::InvalidArgument,
                &[&owner],
            );
        }
        stream.synchronize()
    }
);

on_cuda!(
    fn discovery_prefers_a_gpu(rig: &Rig) {
        let found = Platform::discover();
        assert!(found.why_no_gpu.is_none());
        assert_eq!(&found.platform, rig.platform());
    }

    fn host_objects_are_refused_on_a_gpu(rig: &Rig) -> Result<()> {
        let (stream, host) = (new_stream(rig, 0)?, Platform::host().executor(0)?);
        let kernel = se_platform::HostKernel::new("idle", || ());
        refused(launch(&stream, &kernel, &[], &[]), Code::InvalidArgument, &["host kernel"]);
        refused(stream.wait_event(&host.create_event()?), Code::InvalidArgument, &["host:0"]);
        let (from, to) = (host.allocate(4)?, rig.executor(0).allocate(4)?);
        let copied = unsafe { stream.copy_from_device(&host, from.address(), to.address(), 4) };
        refused(copied, Code::InvalidArgument, &["host:0"]);
        stream.synchronize()
    }
);

#[test]
fn platforms_are_found_by_name() {
    assert_eq!("CUDA".parse::<PlatformKind>().unwrap(), PlatformKind::Cuda);
    assert_eq!(Platform::new("host".parse().unwrap()).unwrap().kind(), PlatformKind::Host);
    refused("tpu".parse::<PlatformKind>(), Code::NotFound, &["tpu"]);
}

#[test]
fn the_host_has_no_machine_code_or_native_streams() -> Result<()> {
    let device = Platform::host().executor(0)?;
    refused(
        unsafe { device.load_binary(include_bytes!("data/image.cubin")) },
        Code::Unimplemented,
        &["PTX"],
    );
    refused(unsafe { device.wrap_stream(std::ptr::null_mut()) }, Code::Unimplemented, &[]);
    assert_ne!(device, Platform::host().executor(0)?);
    Ok(())
}
