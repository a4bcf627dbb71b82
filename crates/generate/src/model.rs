//! One device's part of the model, and the forward pass over it.

use xla_gpu::Result;
use xla_gpu::se_memory::{
    Collective, Communicator, DeviceBuffer, Reduction, Stream, Value, buffer_set,
};
use xla_gpu::xla_literal::safetensors::Checkpoint;

use crate::Config;
use crate::kernels::{BLOCK_TOKENS, CacheLayout, Candidate, Heads, Kernels, Row, TILE_ROWS};
use crate::weights::{Matrix, Split, Weights};

/// The most tokens in one step, and so the most requests in a batch.
pub const MAX_ROWS: usize = 32;

/// What an engine is built for. The KV cache takes memory only as it fills.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How many requests run at once, up to [`MAX_ROWS`]. Each has a *slot*.
    pub batch: usize,
    /// How many tokens a request may have, up to the model's [positions](Config::positions).
    pub context: usize,
}

impl Limits {
    pub(crate) fn blocks_per_slot(self) -> usize {
        self.context.div_ceil(BLOCK_TOKENS)
    }

    /// The token that is sampled at the last position is stored too.
    pub(crate) fn slot_tokens(self) -> usize {
        self.context + 1
    }

    /// The numbers of rows that have a graph: one, and then whole tiles.
    pub(crate) fn graph_sizes(self) -> impl Iterator<Item = usize> {
        let (tile, most) = (TILE_ROWS as usize, MAX_ROWS.min(self.batch * self.context));
        [1].into_iter().chain((1..=most.div_ceil(tile)).map(move |tiles| tiles * tile))
    }
}

/// What changes from step to step.
pub struct State {
    pub rows: DeviceBuffer<Row>,
    /// Each slot's sequence.
    pub tokens: DeviceBuffer<u32>,
    pub block_table: DeviceBuffer<u32>,
    pub cache: DeviceBuffer<f32>,
    /// Each row's next token.
    pub sampled: DeviceBuffer<u32>,
}

buffer_set!(State { rows, tokens, block_table, cache, sampled });

/// What stays the same.
pub struct Model {
    weights: Weights,
    frequencies: DeviceBuffer<f32>,
    kernels: Kernels,
    /// `None` if the model is whole.
    pub peers: Option<Communicator>,
    limits: Limits,
    heads: Heads,
    layout: CacheLayout,
    hidden: u32,
    neurons: u32,
    first_token: u32,
    vocabulary: u32,
    epsilon: f32,
}

buffer_set!(Model { weights, frequencies });

impl Model {
    pub fn load(
        stream: &Stream,
        config: &Config,
        checkpoint: &Checkpoint,
        peers: Option<Communicator>,
        limits: Limits,
    ) -> anyhow::Result<Self> {
        let (rank, ranks) = peers.as_ref().map_or((0, 1), |it| (it.rank(), it.size()));
        let (split, group) = (Split::new(config, rank, ranks)?, config.heads / config.kv_heads);
        // `Config` keeps every size far below 2^32.
        Ok(Self {
            weights: Weights::load(stream, config, checkpoint, &split)?,
            frequencies: stream.upload(&config.frequencies)?,
            kernels: Kernels::load(stream.device())?,
            peers,
            limits,
            heads: Heads {
                queries: split.heads.len() as u32,
                kv: split.kv_heads.len() as u32,
                dim: config.head_dim as u32,
                group: group as u32,
                skipped: (split.heads.start % group) as u32,
            },
            layout: CacheLayout { layers: config.layers as u32, slots: limits.batch as u32 },
            hidden: config.hidden as u32,
            neurons: split.neurons.len() as u32,
            first_token: split.tokens.start as u32,
            vocabulary: split.tokens.len() as u32,
            epsilon: config.epsilon,
        })
    }

    /// The number of floats in one block of the KV cache.
    pub fn block_len(&self) -> usize {
        self.weights.layers.len() * 2 * BLOCK_TOKENS * (self.heads.kv * self.heads.dim) as usize
    }

    /// With every slot free, and a cache that has addresses for all of them but no memory yet.
    pub fn new_state(&self, stream: &Stream) -> Result<State> {
        let blocks = self.limits.batch * self.limits.blocks_per_slot();
        Ok(State {
            rows: stream.zeros(MAX_ROWS)?,
            tokens: stream.zeros(self.limits.batch * self.limits.slot_tokens())?,
            block_table: stream.zeros(blocks)?,
            cache: stream
                .device()
                .reserve(blocks.saturating_mul(self.block_len()))?
                .with_label("KV cache"),
            sampled: stream.zeros(MAX_ROWS)?,
        })
    }

    /// Queues a step over the first `len` rows. What it allocates during a capture is scratch memory.
    ///
    /// # Safety
    /// Whenever the work runs, each row's slot and position are within the limits, and unless it pads the
    /// batch, the block table has a block of the cache for that position and each one before it.
    pub unsafe fn forward(&self, stream: &Stream, state: &mut State, len: usize) -> Result<()> {
        let &Self { ref weights, ref kernels, hidden, neurons, first_token, vocabulary, .. } = self;
        let State { rows, tokens, block_table, cache, sampled } = state;
        let (heads, layout, count) = (Value(self.heads), Value(self.layout), len as u32);
        let (width, pairs) = (self.heads.query_width(), self.heads.dim / 2);
        let slot_tokens = self.limits.slot_tokens() as u32;
        let activations = |width: u32| stream.allocate::<f32>(len * width as usize);

        let (mut x, mut rotations) = (activations(hidden)?, stream.allocate(len * pairs as usize)?);
        let (table, stored) = weights.get(&weights.embedding)?;
        // SAFETY: the caller's contract.
        unsafe {
            kernels.embed.launch(
                stream,
                table,
                stored,
                rows.view(..len)?,
                &*tokens,
                &self.frequencies,
                &mut x,
                &mut rotations,
                hidden,
                pairs,
                slot_tokens,
                first_token,
                vocabulary,
            )?;
        }
        self.sum_over_shards(stream, &mut x)?;

        for (layer, index) in weights.layers.iter().zip(0..) {
            let normed = self.normalize(stream, &layer.attention_norm, &x)?;
            let (mut queries, mut attended) = (activations(width)?, activations(width)?);
            let (qkv, stored) = weights.get(&layer.qkv)?;
            // SAFETY: the caller's contract.
            unsafe {
                kernels.project_qkv.launch(
                    stream,
                    qkv,
                    stored,
                    &normed,
                    rows.view(..len)?,
                    &rotations,
                    &*block_table,
                    &mut queries,
                    cache.as_growing_mut(),
                    hidden,
                    count,
                    kernels.lanes_for(self.heads.qkv_width()),
                    heads,
                    layout,
                    index,
                )?;
                kernels.attend.launch(
                    stream,
                    &queries,
                    rows.view(..len)?,
                    &*block_table,
                    cache.as_growing(),
                    &mut attended,
                    heads,
                    layout,
                    index,
                )?;
            }
            self.add_projection(stream, &layer.attention_output, &attended, &mut x)?;

            let (normed, mut gated) =
                (self.normalize(stream, &layer.mlp_norm, &x)?, activations(neurons)?);
            let (gate_up, stored) = weights.get(&layer.gate_up)?;
            kernels.project_gated.launch(
                stream,
                gate_up,
                stored,
                &normed,
                &mut gated,
                hidden,
                neurons,
                count,
                kernels.lanes_for(2 * neurons),
            )?;
            self.add_projection(stream, &layer.down, &gated, &mut x)?;
        }

        let (normed, mut logits) =
            (self.normalize(stream, &weights.norm, &x)?, activations(vocabulary)?);
        let (output, stored) = weights.get(&weights.output)?;
        kernels.project_logits.launch(
            stream,
            output,
            stored,
            &normed,
            rows.view(..len)?,
            &mut logits,
            hidden,
            vocabulary,
            count,
            kernels.lanes_for(vocabulary),
        )?;
        let mut best = stream.allocate(len)?;
        kernels.find_best.launch(
            stream,
            &logits,
            rows.view(..len)?,
            &mut best,
            first_token,
            vocabulary,
        )?;
        let best = self.gather_from_shards(stream, best)?;
        let (rows, sampled) = (rows.view_mut(..len)?, sampled.view_mut(..len)?);
        let shards = (best.len() / len) as u32;
        // SAFETY: the caller's contract.
        unsafe {
            kernels.advance.launch(stream, &best, rows, tokens, sampled, count, shards, slot_tokens)
        }
    }

    fn normalize(
        &self,
        stream: &Stream,
        norm: &Matrix,
        x: &DeviceBuffer<f32>,
    ) -> Result<DeviceBuffer<f32>> {
        let ((norm, stored), mut y) = (self.weights.get(norm)?, stream.allocate(x.len())?);
        self.kernels.rms_norm.launch(stream, norm, stored, x, &mut y, self.hidden, self.epsilon)?;
        Ok(y)
    }

    /// `x += matrix * input`, where each shard has some of the matrix's columns.
    fn add_projection(
        &self,
        stream: &Stream,
        matrix: &Matrix,
        input: &DeviceBuffer<f32>,
        x: &mut DeviceBuffer<f32>,
    ) -> Result<()> {
        let ((matrix, stored), count) = (self.weights.get(matrix)?, x.len() as u32 / self.hidden);
        let columns = input.len() as u32 / count;
        let adds = u32::from(self.peers.as_ref().is_none_or(|it| it.rank() == 0));
        self.kernels.project_residual.launch(
            stream,
            matrix,
            stored,
            input,
            &mut *x,
            columns,
            self.hidden,
            count,
            self.kernels.lanes_for(self.hidden),
            adds,
        )?;
        self.sum_over_shards(stream, x)
    }

    fn sum_over_shards(&self, stream: &Stream, x: &mut DeviceBuffer<f32>) -> Result<()> {
        let Some(peers) = &self.peers else { return Ok(()) };
        peers.submit(stream, Collective::all_reduce_in_place(x, Reduction::Sum))
    }

    fn gather_from_shards(
        &self,
        stream: &Stream,
        own: DeviceBuffer<Candidate>,
    ) -> Result<DeviceBuffer<Candidate>> {
        let Some(peers) = &self.peers else { return Ok(own) };
        let mut all = stream.allocate(own.len() * peers.size())?;
        let (from, to) = (own.as_view().cast::<u32>()?, all.as_view_mut().cast::<u32>()?);
        peers.submit(stream, Collective::all_gather(from, to))?;
        Ok(all)
    }
}
