//! The job itself: a thread that feeds, an execution that computes, and this thread, which reads.

use std::ops::Range;
use std::sync::Arc;

use xla_gpu::se_memory::Device;
use xla_gpu::xla_literal::{Shape, npy};
use xla_gpu::xla_service::{Backend, ExecuteOptions, ExecutionProfile, Service};
use xla_gpu::{
    Error, InfeedManager, InfeedProducer, OutfeedManager, QueueOptions, QueueStats, Result,
};

use crate::model::Model;

/// How much input is converted at a time: little enough to stay in the CPU's cache.
const PIECE_VALUES: usize = 32 << 10;

pub struct Job<'a> {
    pub devices: &'a [Device],
    pub model: &'a Model,
    pub scale: f32,
    pub input: npy::Reader,
    pub rows: Range<usize>,
    pub batch_rows: usize,
}

pub struct Figures {
    pub profile: ExecutionProfile,
    /// Each device's infeed and outfeed.
    pub queues: Vec<(QueueStats, QueueStats)>,
}

impl Job<'_> {
    /// Gives `on_logits` each batch's logits as they come, in the order of the rows.
    pub fn run(mut self, mut on_logits: impl FnMut(&[f32]) -> Result<()>) -> Result<Figures> {
        let mut options = ExecuteOptions::new().devices(0..self.devices.len());
        let (mut infeeds, mut outfeeds) = (Vec::new(), Vec::new());
        for (replica, device) in self.devices.iter().enumerate() {
            // Enough to keep the device busy, and few enough to stay in the CPU's cache.
            let limits = QueueOptions::new().max_items(3);
            let (infeed, batches) = InfeedManager::open(device, limits.clone());
            let (logits, outfeed) = OutfeedManager::open(device, limits);
            options = options.extension(replica, batches).extension(replica, logits);
            infeeds.push(infeed);
            outfeeds.push(outfeed);
        }

        let max_rows = self.batch_rows.min(self.rows.len());
        let program = Arc::new(self.model.program(self.scale, max_rows, self.devices)?);
        let service = Service::new(Backend::new(self.devices.to_vec())?);
        let execution = service.execute_async(program, &[], options)?;

        // An error in any stage travels down the queues, so the reader always hears of it.
        let stop = |error: &Error| infeeds.iter().for_each(|infeed| infeed.fail(error.clone()));
        std::thread::scope(|scope| {
            scope.spawn(|| match self.feed(&infeeds) {
                Ok(()) => infeeds.iter().for_each(InfeedProducer::close),
                Err(error) => stop(&error),
            });
            let mut read = || {
                for outfeed in outfeeds.iter().cycle() {
                    let Some(logits) = outfeed.recv()? else { break };
                    on_logits(logits.leaf(0)?)?;
                }
                Ok(())
            };
            read().inspect_err(stop)
        })?;

        let profile = service.wait(execution)?.profile;
        let queues = infeeds
            .iter()
            .zip(&outfeeds)
            .map(|(infeed, outfeed)| (infeed.stats(), outfeed.stats()));
        Ok(Figures { profile, queues: queues.collect() })
    }

    /// Deals the batches out to the devices in rotation, writing each into pinned memory once.
    fn feed(&mut self, infeeds: &[InfeedProducer]) -> Result<()> {
        self.input.seek(self.rows.start)?;
        let width = self.model.inputs;
        let mut piece = vec![0.0; PIECE_VALUES.next_multiple_of(width)];
        for (first, infeed) in
            self.rows.clone().step_by(self.batch_rows).zip(infeeds.iter().cycle())
        {
            let rows = self.batch_rows.min(self.rows.end - first);
            infeed.reserve(&Shape::array::<f32>(&[rows, width])?)?.commit_with(|slot| {
                let mut batch = slot.leaf_writer(0)?;
                while let len @ 1.. = batch.remaining().min(piece.len()) {
                    self.input.read_rows_as_f32(&mut piece[..len])?;
                    batch.extend_from_slice(&piece[..len])?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
