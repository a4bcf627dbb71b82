//! The constants, structs and kernels of `kernels.cu`.

use bytemuck::{Pod, Zeroable};
use xla_gpu::Result;
use xla_gpu::se_memory::{Device, Value, kernel};

pub const THREADS: u32 = 256;
pub const BLOCK_TOKENS: usize = 16;
pub const TILE_ROWS: u32 = 4;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct WeightType(u32);

impl WeightType {
    pub const F32: Self = Self(0);
    pub const F16: Self = Self(1);
    pub const BF16: Self = Self(2);

    fn bytes(&self) -> u32 {
        if self.0 == Self::F32.0 { 4 } else { 2 }
    }
}

/// One token of one sequence. The default pads a batch.
#[derive(Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Row {
    pub role: u32,
    pub slot: u32,
    pub position: u32,
    pub temperature: f32,
    pub seed: u32,
}

impl Row {
    pub const PREFILLS: u32 = 1;
    pub const SAMPLES: u32 = 2;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Heads {
    pub queries: u32,
    pub kv: u32,
    pub dim: u32,
    pub group: u32,
    pub skipped: u32,
}

impl Heads {
    pub fn query_width(&self) -> u32 {
        self.queries * self.dim
    }

    pub fn qkv_width(&self) -> u32 {
        (self.queries + 2 * self.kv) * self.dim
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CacheLayout {
    pub layers: u32,
    pub slots: u32,
}

/// The bits of a score, and its token.
pub type Candidate = [u32; 2];

// The kernels that are `unsafe` index the sequences or the cache by what the rows and the table hold.
kernel! {
    pub unsafe struct Embed(
        weights: &[u8; vocabulary * columns * stored.field(WeightType::bytes)],
        stored: Value<WeightType>,
        rows: &[Row],
        tokens: &[u32],
        frequencies: &[f32; pairs],
        x: &out [f32; rows.len() * columns],
        rotations: &out [[f32; 2]; rows.len() * pairs],
        columns: u32,
        pairs: u32,
        slot_tokens: u32,
        first_token: u32,
        vocabulary: u32,
    ) { grid: [rows.len()], block: [THREADS], requires: [pairs <= THREADS] }

    pub struct RmsNorm(
        weights: &[u8; columns * stored.field(WeightType::bytes)],
        stored: Value<WeightType>,
        x: &[f32],
        y: &out [f32; x.len()],
        columns: u32,
        epsilon: f32,
    ) { grid: [x.len() / columns], block: [THREADS], requires: [x.len() % columns == 0] }

    pub unsafe struct ProjectQkv(
        weights: &[u8; heads.field(Heads::qkv_width) * columns * stored.field(WeightType::bytes)],
        stored: Value<WeightType>,
        x: &[f32; count * columns],
        rows: &[Row; count],
        rotations: &[[f32; 2]; count * heads.field(|it| it.dim) / 2],
        table: &[u32],
        queries: &out [f32; count * heads.field(Heads::query_width)],
        cache: &mut [f32],
        columns: u32,
        count: u32,
        lanes: u32,
        heads: Value<Heads>,
        layout: Value<CacheLayout>,
        layer: u32,
    ) {
        grid: [heads.field(Heads::qkv_width).div_ceil(2 * THREADS / lanes), count.div_ceil(TILE_ROWS)],
        block: [lanes, THREADS / lanes],
        requires: [
            count == 1 || count % TILE_ROWS == 0,
            lanes >= 8 && 32 % lanes == 0,
            weights.is_aligned_to(16) && x.is_aligned_to(16),
        ],
    }

    pub unsafe struct Attend(
        queries: &[f32; rows.len() * heads.field(Heads::query_width)],
        rows: &[Row],
        table: &[u32],
        cache: &[f32],
        y: &out [f32; queries.len()],
        heads: Value<Heads>,
        layout: Value<CacheLayout>,
        layer: u32,
    ) {
        grid: [heads.field(|it| it.queries), rows.len()],
        block: [THREADS],
        requires: [heads.field(|it| it.dim) <= THREADS],
    }

    pub struct ProjectGated(
        weights: &[u8; 2 * outputs * columns * stored.field(WeightType::bytes)],
        stored: Value<WeightType>,
        x: &[f32; count * columns],
        y: &out [f32; count * outputs],
        columns: u32,
        outputs: u32,
        count: u32,
        lanes: u32,
    ) {
        grid: [outputs.div_ceil(THREADS / lanes), count.div_ceil(TILE_ROWS)],
        block: [lanes, THREADS / lanes],
        requires: [
            count == 1 || count % TILE_ROWS == 0,
            lanes >= 8 && 32 % lanes == 0,
            weights.is_aligned_to(16) && x.is_aligned_to(16),
        ],
    }

    pub struct ProjectResidual(
        weights: &[u8; outputs * columns * stored.field(WeightType::bytes)],
        stored: Value<WeightType>,
        x: &[f32; count * columns],
        y: &mut [f32; count * outputs],
        columns: u32,
        outputs: u32,
        count: u32,
        lanes: u32,
        adds: u32,
    ) {
        grid: [outputs.div_ceil(2 * THREADS / lanes), count.div_ceil(TILE_ROWS)],
        block: [lanes, THREADS / lanes],
        requires: [
            count == 1 || count % TILE_ROWS == 0,
            lanes >= 8 && 32 % lanes == 0,
            weights.is_aligned_to(16) && x.is_aligned_to(16),
        ],
    }

    pub struct ProjectLogits(
        weights: &[u8; outputs * columns * stored.field(WeightType::bytes)],
        stored: Value<WeightType>,
        x: &[f32; count * columns],
        rows: &[Row; count],
        y: &out [f32; count * outputs],
        columns: u32,
        outputs: u32,
        count: u32,
        lanes: u32,
    ) {
        grid: [outputs.div_ceil(2 * THREADS / lanes), count.div_ceil(TILE_ROWS)],
        block: [lanes, THREADS / lanes],
        requires: [
            count == 1 || count % TILE_ROWS == 0,
            lanes >= 8 && 32 % lanes == 0,
            weights.is_aligned_to(16) && x.is_aligned_to(16),
        ],
    }

    pub struct FindBest(
        logits: &[f32; rows.len() * vocabulary],
        rows: &[Row],
        best: &out [Candidate; rows.len()],
        first_token: u32,
        vocabulary: u32,
    ) { grid: [rows.len()], block: [THREADS] }

    pub unsafe struct Advance(
        candidates: &[Candidate; shards * count],
        rows: &mut [Row; count],
        tokens: &mut [u32],
        sampled: &out [u32; count],
        count: u32,
        shards: u32,
        slot_tokens: u32,
    ) { grid: [1], block: [32], requires: [count <= 32, shards >= 1] }
}

pub struct Kernels {
    pub embed: Embed,
    pub rms_norm: RmsNorm,
    pub project_qkv: ProjectQkv,
    pub attend: Attend,
    pub project_gated: ProjectGated,
    pub project_residual: ProjectResidual,
    pub project_logits: ProjectLogits,
    pub find_best: FindBest,
    pub advance: Advance,
    multiprocessors: u32,
}

impl Kernels {
    pub fn load(device: &Device) -> Result<Self> {
        let module = device.executor().load_ptx(include_str!("kernels.ptx"))?;
        // SAFETY: each kernel of kernels.cu keeps to its declaration above.
        unsafe {
            Ok(Self {
                embed: Embed::load(&module, "embed")?,
                rms_norm: RmsNorm::load(&module, "rms_norm")?,
                project_qkv: ProjectQkv::load(&module, "project_qkv")?,
                attend: Attend::load(&module, "attend")?,
                project_gated: ProjectGated::load(&module, "project_gated")?,
                project_residual: ProjectResidual::load(&module, "project_residual")?,
                project_logits: ProjectLogits::load(&module, "project_logits")?,
                find_best: FindBest::load(&module, "find_best")?,
                advance: Advance::load(&module, "advance")?,
                multiprocessors: device.executor().description().multiprocessors,
            })
        }
    }

    /// How many threads share two of a matrix's `rows`. Fewer do less work in all, as long as there are
    /// still blocks enough for the device. The batch has no say, since this decides the order of sums.
    pub fn lanes_for(&self, rows: u32) -> u32 {
        let fills_device = |lanes: &u32| rows / 2 * lanes / THREADS >= 2 * self.multiprocessors;
        [8, 16].into_iter().find(fills_device).unwrap_or(32)
    }
}
