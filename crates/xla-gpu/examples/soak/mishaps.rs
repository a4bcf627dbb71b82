//! What goes wrong in a server's life: requests given up, producers that leave, and bursts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_lite::future::{block_on, poll_once};
use se_memory::Device;
use xla_gpu::{Code, InfeedManager, ProgramBuilder, QueueOptions};
use xla_literal::{Literal, Shape};
use xla_service::{ExecuteOptions, Service};

const BURST_ITEM_BYTES: usize = 4 << 20;

/// For what the runtime does in the background.
pub fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !condition() {
        if started.elapsed() > Duration::from_secs(60) {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}

/// Launches executions that read an infeed. Of each two, one is abandoned and one loses its producer.
pub fn abandon(service: &Service, device: &Device, pairs: u64) -> Result<()> {
    let mut builder = ProgramBuilder::new("drain");
    let (item, result) = (builder.temporary::<u64>([]), builder.result::<u64>([1024]));
    builder.fill(result, 0);
    builder.for_each_infeed(item, |_| {});
    let drain = Arc::new(builder.build()?);
    let launch = |items: u64| -> Result<_> {
        let (producer, infeed) = InfeedManager::open(device, QueueOptions::new());
        let options = ExecuteOptions::new().extension(0, infeed);
        let execution = Box::pin(service.execute_future(drain.clone(), &[], options));
        (0..items).try_for_each(|item| producer.send(&Literal::scalar(item)))?;
        Ok((producer, execution))
    };

    for number in 0..pairs {
        // Some are abandoned while they wait for input, and some at about the time they end.
        let (producer, mut execution) = launch(number % 4)?;
        block_on(poll_once(&mut execution));
        if number % 2 == 0 {
            producer.close();
        }
        drop(execution);
        producer.finish();

        let (producer, execution) = launch(number % 12)?;
        drop(producer);
        let outcome = block_on(execution);
        let is_aborted = outcome.as_ref().is_err_and(|error| error.code() == Code::Aborted);
        ensure!(is_aborted, "a feed that lost its producer gave {outcome:?}");
    }
    Ok(())
}

/// Holds `bytes` of device and pinned memory at once, and checks that the pools give them back.
pub fn burst(device: &Device, bytes: usize) -> Result<()> {
    let unlimited = QueueOptions::new().max_items(usize::MAX).max_bytes(usize::MAX);
    let (producer, infeed) = InfeedManager::open(device, unlimited);
    let shape = Shape::array::<u8>(&[BURST_ITEM_BYTES])?;
    let slots = (0..bytes / BURST_ITEM_BYTES).map(|_| producer.reserve(&shape));
    slots.collect::<Result<Vec<_>, _>>()?.into_iter().try_for_each(|slot| slot.commit())?;
    producer.finish();
    while infeed.recv()?.is_some() {}

    for pool in [device.allocator(), device.pinned_allocator()] {
        let reserved = || pool.stats().reserved_bytes;
        ensure!(eventually(|| reserved() < bytes / 2), "{} bytes stayed reserved", reserved());
    }
    Ok(())
}
