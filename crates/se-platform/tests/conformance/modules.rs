//! GPU code: images, signatures, globals and shared memory.

use se_platform::{Code, LaunchDims, Module, Result};
use test_support::{Rig, on_cuda, on_simulator};

use crate::launches::FEATURES;
use crate::support::*;

const PTX: &str = include_str!("data/image.ptx");
const CUBIN: &[u8] = include_bytes!("data/image.cubin");
const FATBIN: &[u8] = include_bytes!("data/image.fatbin");

/// An older driver cannot read what CUDA 13's compiler wrote.
fn require_a_driver_for_the_binaries(rig: &Rig) {
    let version = cust::CudaApiVersion::get().unwrap();
    rig.require(version.major() >= 13, "a driver for CUDA 13");
}

/// The simulator does not run machine code.
fn stand_in_for_store(rig: &Rig) {
    let simulated = rig.executor(0).description().name.contains("cuda-sim");
    rig.require(!simulated || rig.simulator().is_some(), "a GPU or a lease to run a cubin");
    if let Some(lease) = rig.simulator() {
        lease.stand_in("store", |kernel| kernel.write(kernel.arg(0)?, &[kernel.arg::<u32>(1)?]));
    }
}

fn check_store(rig: &Rig, module: Module) -> Result<()> {
    let (stream, out) = (new_stream(rig, 0)?, rig.executor(0).allocate(4)?);
    let store = module.kernel_with_signature("store", &[8, 4])?;
    drop(module);
    launch(&stream, &store, &[&out], &[77])?;
    assert_eq!(download::<u32>(&stream, &out)?, [77]);
    Ok(())
}

on_cuda!(
    fn ptx_loads_with_or_without_a_final_nul(rig: &Rig) -> Result<()> {
        check_store(rig, rig.executor(0).load_ptx(PTX)?)?;
        check_store(rig, rig.executor(0).load_ptx(&format!("{PTX}\0"))?)
    }

    fn a_fatbin_loads_from_any_address(rig: &Rig) -> Result<()> {
        require_a_driver_for_the_binaries(rig);
        let shifted = [&[0], FATBIN].concat();
        check_store(rig, unsafe { rig.executor(0).load_binary(&shifted[1..]) }?)
    }

    fn a_cubin_loads_on_its_own_architecture_only(rig: &Rig) -> Result<()> {
        require_a_driver_for_the_binaries(rig);
        stand_in_for_store(rig);
        let module = unsafe { rig.executor(0).load_binary(CUBIN) };
        match rig.executor(0).description().compute_capability {
            Some((9, _)) => check_store(rig, module?),
            _ => {
                refused(
                    module.and_then(|module| module.kernel("store")),
                    Code::InvalidArgument,
                    &[],
                );
                Ok(())
            }
        }
    }

    fn a_jit_failure_carries_its_log(rig: &Rig) -> Result<()> {
        let broken = PTX.replace("ret;", "frobnicate;");
        let line = broken.lines().position(|line| line.contains("frobnicate")).unwrap() + 1;
        let mentions = ["frobnicate", &format!("line {line}")];
        let error = refused(rig.executor(0).load_ptx(&broken), Code::InvalidArgument, &mentions);
        assert_eq!((error.driver_code(), error.to_string().lines().count()), (Some(218), 1));
        check_store(rig, rig.executor(0).load_ptx(PTX)?)
    }

    fn what_is_not_ptx_text_is_refused(rig: &Rig) {
        let load = |text| rig.executor(0).load_ptx(text);
        refused(load(""), Code::InvalidArgument, &["empty"]);
        refused(load(".version\0 8.0"), Code::InvalidArgument, &["byte 8"]);
        refused(load("\x7fELF, but cut short"), Code::InvalidArgument, &["cubin"]);
        refused(load("\x7fTileIR"), Code::InvalidArgument, &["binary image"]);
        refused(load("hello"), Code::InvalidArgument, &[]);
    }

    fn names_and_signatures_are_checked(rig: &Rig) -> Result<()> {
        let module = rig.executor(0).load_ptx(FEATURES)?;
        refused(module.kernel("absent"), Code::NotFound, &["kernel", "absent"]);
        refused(module.kernel("aff\0ine"), Code::NotFound, &[]);
        refused(module.global("absent"), Code::NotFound, &["global", "absent"]);
        let declared = module.kernel_with_signature("affine", &[8]);
        refused(declared, Code::InvalidArgument, &["[1, 24, 2, 8]"]);
        Ok(())
    }

    fn a_long_list_is_built_at_run_time(rig: &Rig) -> Result<()> {
        let (stream, out) = (new_stream(rig, 0)?, rig.executor(0).allocate(12)?);
        let ends = rig.executor(0).load_ptx(FEATURES)?.kernel("ends")?;
        launch(&stream, &ends, &[&out], &Vec::from_iter(100..140))?;
        assert_eq!(download::<u32>(&stream, &out)?, [100, 115, 139]);
        Ok(())
    }

    fn grids_and_blocks_have_three_dimensions(rig: &Rig) -> Result<()> {
        let (stream, out) = (new_stream(rig, 0)?, rig.executor(0).allocate(4 * 24 * 210)?);
        let kernel = rig.executor(0).load_ptx(FEATURES)?.kernel("coordinates")?;
        let dims = LaunchDims::new([2, 3, 4], [5, 6, 7]);
        unsafe { stream.launch(&kernel, dims, &arguments(&[&out], &[])) }?;
        assert_eq!(download::<u32>(&stream, &out)?.last(), Some(&123_456));
        Ok(())
    }

    /// The kernel also has 1 KiB of static shared memory, which counts against every limit.
    fn dynamic_shared_memory_goes_past_48_kib(rig: &Rig) -> Result<()> {
        let (stream, out) = (new_stream(rig, 0)?, rig.executor(0).allocate(16)?);
        let reverse = rig.executor(0).load_ptx(FEATURES)?.kernel("reverse")?;
        let run = |bytes: u32| {
            let dims = LaunchDims::new([1; 3], [4, 1, 1]).with_shared_bytes(bytes);
            unsafe { stream.launch(&reverse, dims, &arguments(&[&out], &[bytes / 4])) }
        };
        let most = rig.executor(0).description().max_shared_bytes - 1024;
        for bytes in [47 << 10, 48 << 10, most, 16] {
            unsafe { stream.fill(out.address(), &[0], 16) }?;
            run(bytes)?;
            assert_eq!(download::<u32>(&stream, &out)?, [2, 3, 0, 1]);
        }
        refused(run(most + 4), Code::InvalidArgument, &["`reverse`", &most.to_string()]);
        Ok(())
    }

    fn globals_can_be_read_and_written(rig: &Rig) -> Result<()> {
        let (stream, module) = (new_stream(rig, 0)?, rig.executor(0).load_ptx(FEATURES)?);
        let (total, weights) = (module.global("total")?, module.global("weights")?);
        assert_eq!((total.1, weights.1), (4, 12));
        write(&stream, weights.0, &[5u32, 6, 100])?;
        launch(&stream, &module.kernel("accumulate")?, &[], &[])?;
        assert_eq!(read::<u32>(&stream, total.0, 1)?, [137]);
        Ok(())
    }
);

on_simulator!(
    #[with(seeds(1))]
    fn a_binarys_signature_comes_from_the_driver_or_the_caller(rig: &Rig) -> Result<()> {
        let module = unsafe { rig.executor(0).load_binary(FATBIN) }?;
        refused(module.kernel_with_signature("store", &[8]), Code::InvalidArgument, &["[8, 4]"]);

        let as_an_old_driver = |status| {
            rig.lease().fail(test_support::cuda_sim::Call::named("cuFuncGetParamInfo"), status);
        };
        for status in [36, 801] {
            as_an_old_driver(status);
            refused(module.kernel("store"), Code::FailedPrecondition, &["declare"]);
        }
        as_an_old_driver(801);
        check_store(rig, module)
    }

    /// 911 from these calls is a plain refusal, and 918 concerns only the graph being captured.
    #[with(seeds(1))]
    fn errors_that_the_header_does_not_call_fatal_leave_the_device_usable(rig: &Rig) -> Result<()> {
        let fail =
            |call, status| rig.lease().fail(test_support::cuda_sim::Call::named(call), status);
        fail("cuMemAlloc", 911);
        refused(rig.executor(0).allocate(4), Code::Internal, &["EXTERNAL_DEVICE"]);
        fail("cuStreamCreateWithPriority", 911);
        refused(new_stream(rig, 0), Code::Internal, &["EXTERNAL_DEVICE"]);
        fail("cuModuleLoadDataEx", 918);
        refused(rig.executor(0).load_ptx(PTX), Code::FailedPrecondition, &["GRAPH_RECAPTURE"]);
        check_store(rig, rig.executor(0).load_ptx(PTX)?)
    }
);
