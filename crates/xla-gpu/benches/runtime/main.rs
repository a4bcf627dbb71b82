//! Executions, queues and the whole classifier, each beside the least that the same work can cost.

mod classify;
mod execute;
mod infeed;
mod load_weights;
mod overlap;

use criterion::Criterion;
use se_memory::{Device, Platform};

fn host_device() -> se_memory::Result<Device> {
    Platform::host().executor(0).map(Device::new)
}

fn main() -> anyhow::Result<()> {
    let mut criterion = Criterion::default().configure_from_args();
    execute::bench(&mut criterion)?;
    infeed::small(&mut criterion)?;
    infeed::large(&mut criterion)?;
    load_weights::bench(&mut criterion)?;
    overlap::bench(&mut criterion)?;
    classify::bench(&mut criterion);
    criterion.final_summary();
    Ok(())
}
