//! An infeed that several threads fill, since one core writes memory more slowly than a link takes it.

use std::thread;

use anyhow::{Context, Result};
use se_memory::{Device, Stream};
use xla_gpu::{InfeedManager, InfeedProducer, QueueOptions};
use xla_literal::{Literal, Shape};

const MAX_THREADS: usize = 8;

/// Where an item's bytes come from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// Zeros, written straight into pinned memory.
    InPlace(&'a Shape),
    Pageable(&'a Literal),
}

pub struct Feed {
    producer: InfeedProducer,
    pub infeed: InfeedManager,
    stream: Stream,
    threads: usize,
}

impl Feed {
    pub fn new(device: &Device) -> Result<Self> {
        // Half of the items are being filled, and the rest keep the link busy.
        let options = QueueOptions::new().max_items(2 * MAX_THREADS);
        let (producer, infeed) = InfeedManager::open(device, options);
        let threads = thread::available_parallelism()?.get().min(MAX_THREADS);
        Ok(Self { producer, infeed, stream: device.create_stream()?, threads })
    }

    /// Sends `items` while `consume` takes them.
    pub fn run(
        &self,
        items: usize,
        source: Source<'_>,
        consume: impl FnOnce() -> xla_gpu::Result<()>,
    ) -> xla_gpu::Result<()> {
        let producer = &self.producer;
        let send = move |_| match source {
            Source::InPlace(shape) => {
                producer.reserve(shape)?.commit_with(|slot| slot.leaf_bytes_mut(0).map(drop))
            }
            Source::Pageable(literal) => producer.send(literal),
        };
        thread::scope(|scope| {
            for first in 0..self.threads {
                let mut own = (first..items).step_by(self.threads);
                scope.spawn(move || own.try_for_each(send).map_err(|error| producer.fail(error)));
            }
            consume().inspect_err(|error| producer.fail(error.clone()))
        })
    }

    /// Returns once the last of the items, which hold `u32`, is on the device.
    pub fn upload(&self, items: usize, source: Source<'_>) -> Result<()> {
        let mut last = None;
        self.run(items, source, || {
            (0..items).try_for_each(|_| self.infeed.recv().map(|item| last = item))
        })?;
        self.stream.download(last.context("the feed ended early")?.leaf::<u32>(0)?.slice(0..1)?)?;
        Ok(())
    }
}
