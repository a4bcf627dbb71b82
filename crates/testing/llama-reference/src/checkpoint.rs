//! Random weights for a configuration, saved as `transformers` saves them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Map, Value, json};

/// The sizes of HuggingFaceTB/SmolLM2-135M-Instruct, with no end token.
pub fn smollm2_135m() -> Value {
    json!({
        "model_type": "llama", "vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536,
        "num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3,
        "max_position_embeddings": 8192, "rms_norm_eps": 1e-5, "rope_theta": 100000,
        "tie_word_embeddings": true, "eos_token_id": null,
    })
}

/// A model, with its `config.json`.
#[derive(Debug)]
pub struct Llama {
    /// Changing it changes what is saved and how the model runs, but not the weights.
    pub config: Value,
    /// The type, dimensions and values of each tensor. Every value is exact in that type.
    pub tensors: BTreeMap<String, (Dtype, Vec<usize>, Vec<f32>)>,
}

impl Llama {
    /// The same weights every time.
    pub fn random(config: Value, dtype: Dtype) -> Self {
        let mut model = Self { config, tensors: BTreeMap::new() };
        let (hidden, inner) = (model.hidden(), model.size("intermediate_size", 11008));
        let [queries, kv] = [model.heads(), model.kv_heads()].map(|heads| heads * model.head_dim());
        let (vocabulary, layers, is_tied) =
            (model.size("vocab_size", 32000), model.layers(), model.is_tied());

        let mut random = fastrand::Rng::with_seed(1);
        let mut add = |name: &str, dims: &[usize], gain: f32| {
            // Norms lie around 1, and a matrix scales its input by the gain.
            let (middle, reach) = match dims {
                [_, columns] => (0.0, gain * (3.0 / *columns as f32).sqrt()),
                _ => (1.0, gain),
            };
            let values = (0..dims.iter().product())
                .map(|_| round(middle + reach * (2.0 * random.f32() - 1.0), dtype));
            model.tensors.insert(format!("{name}.weight"), (dtype, dims.into(), values.collect()));
        };
        // Large embeddings keep a model from settling on one token, unless they are also its output.
        let gain = if is_tied { 1.0 } else { (hidden as f32).sqrt() };
        add("model.embed_tokens", &[vocabulary, hidden], gain);
        for layer in 0..layers {
            // Sharp attention makes the tokens depend on every position, and so on RoPE and the cache.
            for (part, dims, gain) in [
                ("input_layernorm", &[hidden][..], 0.5),
                ("self_attn.q_proj", &[queries, hidden], 1.5),
                ("self_attn.k_proj", &[kv, hidden], 1.5),
                ("self_attn.v_proj", &[kv, hidden], 1.0),
                ("self_attn.o_proj", &[hidden, queries], 1.0),
                ("post_attention_layernorm", &[hidden], 0.5),
                ("mlp.gate_proj", &[inner, hidden], 1.0),
                ("mlp.up_proj", &[inner, hidden], 1.0),
                ("mlp.down_proj", &[hidden, inner], 1.0),
            ] {
                add(&format!("model.layers.{layer}.{part}"), dims, gain);
            }
        }
        add("model.norm", &[hidden], 0.5);
        if !is_tied {
            add("lm_head", &[vocabulary, hidden], 1.0);
        }
        model
    }

    /// Writes `config.json` and the tensors: in one file, or in several with an index.
    ///
    /// # Errors
    /// If writing fails.
    ///
    /// # Panics
    /// If a tensor is not of a float type.
    pub fn save(&self, folder: &Path, files: usize) -> Result<()> {
        fs::write(folder.join("config.json"), format!("{:#}\n", self.config))?;
        let mut weight_map = Map::new();
        for file in 0..files {
            let file_name = match files {
                1 => "model.safetensors".into(),
                _ => format!("model-{:05}-of-{files:05}.safetensors", file + 1),
            };
            let own = self.tensors.iter().skip(file).step_by(files);
            let bytes: Vec<_> =
                own.clone().map(|(_, (dtype, _, values))| encode(values, *dtype)).collect();
            let mut views = Vec::new();
            for ((name, (dtype, dims, _)), bytes) in own.zip(&bytes) {
                weight_map.insert(name.clone(), file_name.as_str().into());
                views.push((name, TensorView::new(*dtype, dims.clone(), bytes)?));
            }
            safetensors::serialize_to_file(views, None, &folder.join(file_name))?;
        }
        if files > 1 {
            let index = json!({"metadata": {}, "weight_map": weight_map});
            fs::write(folder.join("model.safetensors.index.json"), format!("{index:#}\n"))?;
        }
        Ok(())
    }

    /// The size of all tensors as they are saved.
    pub fn bytes(&self) -> usize {
        self.tensors.values().map(|(dtype, _, values)| values.len() * dtype.bitsize() / 8).sum()
    }

    fn size(&self, key: &str, default: usize) -> usize {
        self.config[key].as_u64().map_or(default, |size| size as usize)
    }

    fn hidden(&self) -> usize {
        self.size("hidden_size", 4096)
    }

    pub(crate) fn layers(&self) -> usize {
        self.size("num_hidden_layers", 32)
    }

    pub(crate) fn heads(&self) -> usize {
        self.size("num_attention_heads", 32)
    }

    pub(crate) fn kv_heads(&self) -> usize {
        self.size("num_key_value_heads", self.heads())
    }

    pub(crate) fn head_dim(&self) -> usize {
        self.size("head_dim", self.hidden() / self.heads())
    }

    pub(crate) fn is_tied(&self) -> bool {
        self.config["tie_word_embeddings"] == true
    }
}

fn round(value: f32, dtype: Dtype) -> f32 {
    match dtype {
        Dtype::F16 => f16::from_f32(value).into(),
        Dtype::BF16 => bf16::from_f32(value).into(),
        _ => value,
    }
}

fn encode(values: &[f32], dtype: Dtype) -> Vec<u8> {
    let values = values.iter().copied();
    match dtype {
        Dtype::F16 => values.flat_map(|it| f16::from_f32(it).to_le_bytes()).collect(),
        Dtype::BF16 => values.flat_map(|it| bf16::from_f32(it).to_le_bytes()).collect(),
        Dtype::F32 => values.flat_map(f32::to_le_bytes).collect(),
        Dtype::F64 => values.flat_map(|it| f64::from(it).to_le_bytes()).collect(),
        other => panic!("{other} is no float"),
    }
}
