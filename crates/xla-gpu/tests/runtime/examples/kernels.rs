//! The examples' kernels give the same on CUDA as on the host platform. The GPU bundle runs these on
//! the card.

use classify::dense::Dense;
use se_memory::{Device, LaunchDims, Platform, Result, Stream};
use test_support::{Rig, on_cuda};

use super::assert_close;

/// Numbers from -1 to 1 whose products need rounding.
fn numbers(count: u32, seed: u32) -> Vec<f32> {
    (0..count).map(|index| ((7 * index + seed) as f32).sin()).collect()
}

fn assert_agrees(rig: &Rig, run: impl Fn(&Stream) -> Result<Vec<f32>>) -> Result<()> {
    let run_on = |executor| run(&Device::new(executor).create_stream()?);
    assert_close(&run_on(rig.executor(0).clone())?, &run_on(Platform::host().executor(0)?)?);
    Ok(())
}

on_cuda!(
    #[with(seeds(1))]
    fn classifys_dense_agrees_with_the_host(rig: &Rig) -> Result<()> {
        // No size is a whole number of tiles.
        let (rows, inputs, outputs) = (19, 37, 21);
        assert_agrees(rig, |stream| {
            let dense = Dense::for_devices(std::slice::from_ref(stream.device()))?;
            let upload = |count, seed| stream.upload(&numbers(count, seed));
            let (x, w, b) =
                (upload(rows * inputs, 1)?, upload(inputs * outputs, 2)?, upload(outputs, 3)?);
            let mut y = stream.allocate((rows * outputs) as usize)?;
            dense.launch(stream, &x, &w, &b, &mut y, rows, inputs, outputs, 0.3, 1)?;
            stream.download(&y)
        })
    }

    #[with(seeds(1))]
    fn the_manuals_axpy_agrees_with_the_host(rig: &Rig) -> Result<()> {
        assert_agrees(rig, |stream| {
            let ptx = include_str!("../../../../../docs/axpy.ptx");
            let axpy = stream.device().executor().load_ptx(ptx)?.kernel("axpy")?;
            let (x, mut y) = (stream.upload(&numbers(300, 1))?, stream.upload(&numbers(300, 2))?);
            // SAFETY: the kernel reads 300 elements of `x` and updates 300 of `y`.
            unsafe { stream.launch(&axpy, LaunchDims::linear(300), (0.3f32, &x, &mut y, 300u32)) }?;
            stream.download(&y)
        })
    }

    #[with(seeds(1))]
    fn the_existing_programs_accumulate_agrees_with_the_host(rig: &Rig) -> Result<()> {
        assert_agrees(rig, |stream| {
            let ptx = include_str!("../../../examples/existing_program/accumulate.ptx");
            let accumulate = stream.device().executor().load_ptx(ptx)?.kernel("accumulate")?;
            let (mut sum, batch) =
                (stream.upload(&numbers(300, 1))?, stream.upload(&numbers(300, 2))?);
            // SAFETY: the kernel updates 300 elements of `sum` and reads 300 of `batch`.
            unsafe {
                stream.launch(&accumulate, LaunchDims::linear(300), (&mut sum, &batch, 300u32))
            }?;
            stream.download(&sum)
        })
    }
);
