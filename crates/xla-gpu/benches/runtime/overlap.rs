//! Upload, kernel and download together, beside the kernels alone. The simulated driver makes each
//! take the same time, so this measures how the runtime orders work and says nothing of any GPU.

use std::time::Duration;

use anyhow::Result;
use criterion::{Criterion, SamplingMode, Throughput};
use cuda_sim::Lease;
use se_memory::{Device, Kernel, LaunchDims, Platform, Stream, ViewMut};
use test_support::Kernels;
use xla_gpu::{InfeedManager, OutfeedManager, QueueOptions};
use xla_literal::Literal;

const STAGE: Duration = Duration::from_millis(2);
const ITEMS: usize = 100;

fn launch(stream: &Stream, kernel: &Kernel, data: ViewMut<'_, u32>) -> xla_gpu::Result<()> {
    // SAFETY: the kernel touches one element, which every item has.
    unsafe { stream.launch(kernel, LaunchDims::single(), (data, 1u32, 1u32)) }
}

fn kernels_alone(stream: &Stream, kernel: &Kernel) -> xla_gpu::Result<()> {
    let mut data = stream.zeros(1)?;
    (0..ITEMS).try_for_each(|_| launch(stream, kernel, data.as_view_mut()))?;
    stream.block_host_until_done()
}

fn all_stages(stream: &Stream, kernel: &Kernel) -> xla_gpu::Result<()> {
    let (producer, infeed) = InfeedManager::open(stream.device(), QueueOptions::new());
    let (results, outfeed) = OutfeedManager::open(stream.device(), QueueOptions::new());
    let item = Literal::from(vec![0u32; 64]);
    std::thread::scope(|scope| {
        scope.spawn(|| producer.finish_with(|it| (0..ITEMS).try_for_each(|_| it.send(&item))));
        scope.spawn(move || {
            results.finish_with(|results| {
                while let Some(mut item) = infeed.recv()? {
                    launch(stream, kernel, item.leaf_mut(0)?)?;
                    results.send(&item)?;
                }
                Ok(())
            })
        });
        while outfeed.recv()?.is_some() {}
        Ok(())
    })
}

pub fn bench(criterion: &mut Criterion) -> Result<()> {
    let delays = Lease::builder().upload_delay(STAGE).kernel_delay(STAGE).download_delay(STAGE);
    let lease = delays.build()?;
    let device = Device::new(Platform::cuda()?.executor(lease.ordinal())?);
    let (stream, kernel) =
        (device.create_stream()?, Kernels::load(device.executor())?.add_constant);
    criterion
        .benchmark_group("overlap")
        .throughput(Throughput::Elements(ITEMS as u64))
        .sampling_mode(SamplingMode::Flat)
        .sample_size(10)
        .bench_function("ours", |bencher| {
            bencher.iter(|| all_stages(&stream, &kernel).expect("a run"))
        })
        .bench_function("baseline", |bencher| {
            bencher.iter(|| kernels_alone(&stream, &kernel).expect("a run"));
        });
    lease.assert_clean();
    Ok(())
}
