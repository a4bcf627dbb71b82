//! Cubins and fatbins, which only CUDA loads.

use se_platform::{Code, Parameter, Result};
use test_support::{Rig, on_cuda, on_simulator};

use crate::modules::{PTX, check_store};
use crate::support::*;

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

on_cuda!(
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
);

on_simulator!(
    #[with(seeds(1))]
    fn a_binarys_signature_comes_from_the_driver_or_the_caller(rig: &Rig) -> Result<()> {
        let module = unsafe { rig.executor(0).load_binary(FATBIN) }?;
        refused(module.kernel_with_signature("store", &[8]), Code::InvalidArgument, &["[8, 4]"]);
        let declared = [Parameter::value::<u64>("out"), Parameter::value::<u16>("value")];
        let mentions = ["`value: u16`", "4 bytes, not 2"];
        refused(module.declared_kernel("store", &declared), Code::InvalidArgument, &mentions);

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
