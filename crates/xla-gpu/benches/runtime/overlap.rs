//! Upload, kernel and download together, beside the kernels alone. The simulated driver makes each
//! take the same time, so this measures how the runtime orders work and says nothing of any GPU.

use std::time::Duration;

use anyhow::Result;
use criterion::{Criterion, SamplingMode, Throughput};
use cuda_sim::Lease;
use se_memory::{Device, Platform};

use crate::stages::Stages;

const STAGE: Duration = Duration::from_millis(2);
const ITEMS: usize = 100;

pub fn bench(criterion: &mut Criterion) -> Result<()> {
    let delays = Lease::builder().upload_delay(STAGE).kernel_delay(STAGE).download_delay(STAGE);
    let lease = delays.build()?;
    let device = Device::new(Platform::cuda()?.executor(lease.ordinal())?);
    let stages = Stages::new(&device, 256)?;
    criterion
        .benchmark_group("overlap")
        .throughput(Throughput::Elements(ITEMS as u64))
        .sampling_mode(SamplingMode::Flat)
        .sample_size(10)
        .bench_function("ours", |bencher| bencher.iter(|| stages.all(ITEMS).expect("a run")))
        .bench_function("baseline", |bencher| {
            bencher.iter(|| stages.kernels(ITEMS).expect("a run"));
        });
    lease.assert_clean();
    Ok(())
}
