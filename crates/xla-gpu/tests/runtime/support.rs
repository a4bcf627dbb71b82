//! Short ways to say what most tests need.

use std::sync::Arc;

use se_memory::Device;
use se_memory::recording::Recording;
pub use test_service::*;
use test_support::Rig;
use xla_gpu::{GpuTransferManager, InfeedManager, InfeedProducer, QueueOptions, Queues};
use xla_service::*;

/// A service with default queues.
pub type Site = test_service::Site<GpuTransferManager>;

pub fn infeed_of(device: &Device, items: usize) -> (InfeedProducer, InfeedManager) {
    InfeedManager::open(device, QueueOptions::new().max_items(items))
}

/// Sends each infeed item, plus 100, to the outfeed, until the feed ends.
pub fn relay(rig: &Rig, devices: usize) -> Arc<Script> {
    let kernels: Vec<_> = (0..devices).map(|index| rig.kernels(index).clone()).collect();
    Script::new(Signature::new().with_infeed().with_outfeed(), true, move |run, _| {
        while let Some(mut item) = run.recv_infeed()? {
            add_to(&kernels[run.replica()], run.stream(), &mut item, 100)?;
            run.send_outfeed(&item)?;
        }
        Ok(DeviceValue::unit())
    })
}

/// The number in an item that must be there.
#[track_caller]
pub fn taken(item: Result<Option<xla_gpu::InfeedBuffer>>) -> u32 {
    read(&item.unwrap().expect("an item")).unwrap().to_scalar().unwrap()
}

/// The number in an outfeed item that must be there.
#[track_caller]
pub fn received(item: Result<Option<Download>>) -> u32 {
    item.unwrap().expect("an item").leaf::<u32>(0).unwrap()[0]
}

/// Every number up to the end of the feed.
pub fn drain(infeed: &InfeedManager) -> Result<Vec<u32>> {
    let items = std::iter::from_fn(|| infeed.recv().transpose());
    items.map(|item| read(&*item?)?.to_scalar()).collect()
}

/// Ends a recording, and gives the events of its timeline.
pub fn recorded(recording: Recording) -> Vec<serde_json::Value> {
    let mut json = Vec::new();
    recording.finish().write_json(&mut json).unwrap();
    let trace: serde_json::Value = serde_json::from_slice(&json).unwrap();
    trace["traceEvents"].as_array().unwrap().clone()
}
