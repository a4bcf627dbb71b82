//! The slice of the model that one device holds.
//!
//! Devices divide the attention heads, the MLP's neurons and the vocabulary among them. Each has the rows
//! of the matrices that produce its part, and the columns of those that consume it.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use xla_gpu::se_memory::{DeviceBuffer, Stream, Value, View, buffer_set};
use xla_gpu::xla_literal::ElementType;
use xla_gpu::xla_literal::safetensors::{Checkpoint, Tensor};
use xla_gpu::xla_service::WeightLoader;

use crate::Config;
use crate::kernels::WeightType;

const EMBEDDING: &str = "model.embed_tokens.weight";
const OUTPUT: &str = "lm_head.weight";

/// Each matrix starts on a cache line.
const ALIGNMENT: usize = 128;

/// One device's share.
pub struct Split {
    pub heads: Range<usize>,
    pub kv_heads: Range<usize>,
    pub neurons: Range<usize>,
    pub tokens: Range<usize>,
}

impl Split {
    pub fn new(config: &Config, rank: usize, ranks: usize) -> Result<Self> {
        let most = config.heads.min(config.intermediate).min(config.vocabulary);
        ensure!(ranks <= most, "this model splits into at most {most} shards, not {ranks}");
        // In whole units if there are enough of them.
        let share = |total: usize, unit: usize| {
            let unit = if total.is_multiple_of(unit) && total / unit >= ranks { unit } else { 1 };
            let start = |rank| total / unit * rank / ranks * unit;
            start(rank)..start(rank + 1)
        };
        // A KV head is duplicated only if there are more devices than those.
        let group = config.heads / config.kv_heads;
        let heads = share(config.heads, group);
        Ok(Self {
            kv_heads: heads.start / group..heads.end.div_ceil(group),
            heads,
            // The kernels load eight weights at once.
            neurons: share(config.intermediate, 8),
            tokens: share(config.vocabulary, 1),
        })
    }
}

/// Where a matrix lies among the weights.
#[derive(Clone)]
pub struct Matrix {
    bytes: Range<usize>,
    stored: WeightType,
}

pub struct Layer {
    pub attention_norm: Matrix,
    pub qkv: Matrix,
    pub attention_output: Matrix,
    pub mlp_norm: Matrix,
    pub gate_up: Matrix,
    pub down: Matrix,
}

pub struct Weights {
    memory: DeviceBuffer<u8>,
    pub embedding: Matrix,
    pub layers: Vec<Layer>,
    pub norm: Matrix,
    pub output: Matrix,
}

buffer_set!(Weights { memory });

impl Weights {
    /// Checks every tensor before it takes any memory.
    pub fn load(
        stream: &Stream,
        config: &Config,
        checkpoint: &Checkpoint,
        split: &Split,
    ) -> Result<Self> {
        if let Some(name) = checkpoint.names().find(|name| name.ends_with("_proj.bias")) {
            bail!("{name} is not supported: Llama's projections have no bias");
        }
        let &Config { hidden, intermediate, head_dim, vocabulary, .. } = config;
        let tensor = |name: &str, dims: &[usize]| {
            let tensor = checkpoint.tensor(name)?;
            let shape = tensor.shape();
            ensure!(shape.dims() == dims, "{name} is {shape}, but config.json implies {dims:?}");
            Ok(tensor)
        };
        let norm = |name: &str| tensor(name, &[hidden]);
        let rows = |name: &str, total, own: &Range<usize>| -> Result<Tensor> {
            Ok(tensor(name, &[total, hidden])?.slice(0, own.clone())?)
        };
        let columns = |name: &str, total, own: &Range<usize>| -> Result<Tensor> {
            Ok(tensor(name, &[hidden, total])?.slice(1, own.clone())?)
        };
        let [own_queries, own_kv] =
            [&split.heads, &split.kv_heads].map(|own| own.start * head_dim..own.end * head_dim);
        let (queries, kv) = (config.heads * head_dim, config.kv_heads * head_dim);

        let mut plan = Plan::default();
        let mut layers = Vec::new();
        for index in 0..config.layers {
            let name = |part| format!("model.layers.{index}.{part}.weight");
            layers.push(Layer {
                attention_norm: plan.stack([norm(&name("input_layernorm"))?])?,
                qkv: plan.stack([
                    rows(&name("self_attn.q_proj"), queries, &own_queries)?,
                    rows(&name("self_attn.k_proj"), kv, &own_kv)?,
                    rows(&name("self_attn.v_proj"), kv, &own_kv)?,
                ])?,
                attention_output: plan.stack([columns(
                    &name("self_attn.o_proj"),
                    queries,
                    &own_queries,
                )?])?,
                mlp_norm: plan.stack([norm(&name("post_attention_layernorm"))?])?,
                gate_up: plan.stack([
                    rows(&name("mlp.gate_proj"), intermediate, &split.neurons)?,
                    rows(&name("mlp.up_proj"), intermediate, &split.neurons)?,
                ])?,
                down: plan.stack([columns(
                    &name("mlp.down_proj"),
                    intermediate,
                    &split.neurons,
                )?])?,
            });
        }
        let norm = plan.stack([norm("model.norm.weight")?])?;
        let mut table = |name| plan.stack([rows(name, vocabulary, &split.tokens)?]);
        // Of two tied tensors, either may be the one that was saved.
        let is_renamed =
            config.is_tied && !checkpoint.contains(EMBEDDING) && checkpoint.contains(OUTPUT);
        let embedding = table(if is_renamed { OUTPUT } else { EMBEDDING })?;
        let output = if config.is_tied { embedding.clone() } else { table(OUTPUT)? };

        let mut memory = stream.allocate(plan.end)?.with_label("weights");
        let mut loader = WeightLoader::new(stream);
        for (tensor, bytes) in plan.tensors {
            loader.load_into(&tensor, memory.view_mut(bytes)?)?;
        }
        Ok(Self { memory, embedding, layers, norm, output })
    }

    /// A matrix as the kernels take it.
    pub fn get(&self, matrix: &Matrix) -> xla_gpu::Result<(View<'_, u8>, Value<WeightType>)> {
        Ok((self.memory.view(matrix.bytes.clone())?, Value(matrix.stored)))
    }
}

/// The place of each tensor in one buffer.
#[derive(Default)]
struct Plan {
    tensors: Vec<(Tensor, Range<usize>)>,
    end: usize,
}

impl Plan {
    /// Makes one matrix of the tensors' rows, so that one kernel multiplies by them all.
    fn stack<const N: usize>(&mut self, tensors: [Tensor; N]) -> Result<Matrix> {
        let first = tensors[0].clone();
        let stored = match first.shape().element_type() {
            ElementType::F32 => WeightType::F32,
            ElementType::F16 => WeightType::F16,
            ElementType::Bf16 => WeightType::BF16,
            other => bail!("{} is of type {other}, not f32, f16 or bf16", first.name()),
        };
        self.end = self.end.next_multiple_of(ALIGNMENT);
        let start = self.end;
        for tensor in tensors {
            let [found, wanted] = [&tensor, &first].map(|it| it.shape().element_type());
            ensure!(
                found == wanted,
                "{} is of type {found}, but {} is {wanted}",
                tensor.name(),
                first.name()
            );
            let bytes = self.end..self.end + tensor.shape().byte_size();
            self.end = bytes.end;
            self.tensors.push((tensor, bytes));
        }
        Ok(Matrix { bytes: start..self.end, stored })
    }
}
