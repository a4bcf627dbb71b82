//! The devices that a model is split over, driven as one. All hold the same sequences and block table.

use std::thread;

use xla_gpu::se_memory::recording::Scope;
use xla_gpu::se_memory::{Communicator, CommunicatorOptions, Device, Graph, Stream, View};
use xla_gpu::xla_literal::Shape;
use xla_gpu::xla_literal::safetensors::Checkpoint;
use xla_gpu::{Error, OutfeedProducer, Result};

use crate::kernels::Row;
use crate::model::{Model, State};
use crate::{Config, Limits, MAX_ROWS};

struct Shard {
    stream: Stream,
    model: Model,
    state: State,
    /// By number of rows. They share the weights, the state and one scratch area.
    graphs: Vec<(usize, Graph)>,
}

pub struct Shards {
    shards: Vec<Shard>,
    slot_tokens: usize,
    /// What the devices' rows hold once the queued steps have run.
    rows: [Row; MAX_ROWS],
    sampled_shape: Shape,
}

impl Shards {
    pub fn new(
        config: &Config,
        checkpoint: &Checkpoint,
        devices: &[Device],
        limits: Limits,
    ) -> anyhow::Result<Self> {
        let peers = match devices {
            [_] => Vec::new(),
            _ => Communicator::local(devices, &CommunicatorOptions::new())?,
        };
        let mut shards = Vec::new();
        for (rank, device) in devices.iter().enumerate() {
            let stream = device.create_stream()?;
            stream.set_name("model");
            let model = Model::load(&stream, config, checkpoint, peers.get(rank).cloned(), limits)?;
            shards.push(Shard {
                state: model.new_state(&stream)?,
                stream,
                model,
                graphs: Vec::new(),
            });
        }
        in_parallel(&mut shards, |Shard { stream, model, state, graphs }| {
            for len in limits.graph_sizes() {
                // SAFETY: the graph runs only in `step`, whose caller promises what this needs.
                let graph =
                    stream.capture_shared(|stream| unsafe { model.forward(stream, state, len) })?;
                graphs.push((len, graph));
            }
            Ok(())
        })?;
        let (rows, sampled_shape) = ([Row::default(); MAX_ROWS], Shape::array::<u32>(&[MAX_ROWS])?);
        Ok(Self { shards, slot_tokens: limits.slot_tokens(), rows, sampled_shape })
    }

    pub fn write_prompt(&mut self, slot: usize, prompt: &View<'_, u32>) -> Result<()> {
        let start = slot * self.slot_tokens;
        self.shards.iter_mut().try_for_each(|Shard { stream, state, .. }| {
            stream.copy(prompt.clone(), state.tokens.view_mut(start..start + prompt.len())?)
        })
    }

    pub fn write_block_table(&mut self, entries: &[u32]) -> Result<()> {
        self.shards.iter_mut().try_for_each(|Shard { stream, state, .. }| {
            stream.write(entries, state.block_table.view_mut(..entries.len())?)
        })
    }

    /// Grows or shrinks every device's cache, or none of them.
    pub fn resize_cache(&mut self, blocks: usize) -> Result<()> {
        let before = self.shards[0].state.cache.len() / self.shards[0].model.block_len();
        let mut resize = |blocks| self.shards.iter_mut().try_for_each(|it| it.resize_cache(blocks));
        resize(blocks).or_else(|error| resize(before).and(Err(error)))
    }

    /// Queues one step, and sends the token that each row samples to `outfeed`. A recording shows `name`.
    ///
    /// # Safety
    /// As [`Model::forward`], for these rows and the block table that was last written.
    pub unsafe fn step(
        &mut self,
        rows: &[Row],
        name: &str,
        outfeed: &OutfeedProducer,
    ) -> Result<()> {
        let mut padded = [Row::default(); MAX_ROWS];
        padded[..rows.len()].copy_from_slice(rows);
        // While the same requests decode, the devices have moved their rows on by themselves.
        let is_new = padded != self.rows;
        in_parallel(&mut self.shards, |Shard { stream, model, state, graphs }| {
            let _scope = Scope::enter(stream, name);
            if is_new {
                stream.write(&padded, &mut state.rows)?;
            }
            let smallest = graphs.partition_point(|(len, _)| *len < rows.len());
            stream.replay_shared(&mut graphs[smallest].1, (&*model, state))
        })?;
        self.rows = padded
            .map(|row| Row { position: row.position + u32::from(row.role == Row::SAMPLES), ..row });

        let Shard { stream, state, .. } = &self.shards[0];
        outfeed.send_on(stream, &state.sampled, &self.sampled_shape)
    }
}

impl Shard {
    fn resize_cache(&mut self, blocks: usize) -> Result<()> {
        let (cache, len) = (&mut self.state.cache, blocks * self.model.block_len());
        let kept = cache.len().min(len);
        cache.resize(len)?;
        self.stream.fill(cache.view_mut(kept..)?, 0.0)
    }
}

/// NCCL may block a rank until the others have made the same call, so each gets a thread.
fn in_parallel(shards: &mut [Shard], work: impl Fn(&mut Shard) -> Result<()> + Sync) -> Result<()> {
    if let [only] = shards {
        return work(only);
    }
    // The other ranks then fail at once, instead of waiting for the one that failed.
    let abort = |peers: &Option<Communicator>, error: Error| {
        peers.iter().for_each(|it| it.abort(error.clone()));
        error
    };
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for shard in shards {
            let peers = shard.model.peers.clone();
            let run = || work(shard).map_err(|error| abort(&shard.model.peers, error));
            let thread = thread::Builder::new().spawn_scoped(scope, run);
            threads.push(thread.map_err(|error| abort(&peers, error.into()))?);
        }
        threads.into_iter().try_for_each(|thread| thread.join().expect("a shard's thread panicked"))
    })
}
