//! cudarc's safe API, unchanged, on the simulator.

use cuda_sim::Lease;
use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};

const PTX: &str = include_str!("../kernels/kernels.ptx");

#[test]
fn cudarc_runs_a_kernel_across_two_streams() -> Result<(), Box<dyn std::error::Error>> {
    for seed in 0..8 {
        let lease = Lease::builder().seed(seed).build()?;
        {
            let context = CudaContext::new(lease.ordinal())?;
            let add = context.load_module(PTX.into())?.load_function("add")?;
            let (upload, compute) = (context.new_stream()?, context.new_stream()?);
            let values: Vec<u32> = (0..3000).collect();
            let input = upload.clone_htod(&values)?;
            let mut output = compute.alloc_zeros::<u32>(values.len())?;
            let mut launch = compute.launch_builder(&add);
            launch.arg(&mut output).arg(&input).arg(&5_u32).arg(&3000_u32);
            // SAFETY: the arguments are the kernel's.
            unsafe { launch.launch(LaunchConfig::for_num_elems(3000)) }?;
            assert_eq!(upload.clone_dtoh(&output)?, (5..3005).collect::<Vec<_>>());
        }
        lease.assert_clean();
        assert_eq!(lease.calls().count("cuLaunchKernel"), 1);
        assert_eq!(lease.leaks(), []);
    }
    Ok(())
}
