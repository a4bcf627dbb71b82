//! A checkpoint's `config.json`, as `transformers` writes it.

use std::f32::consts::TAU;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::kernels::THREADS;

/// The kernels index activations with 32 bits, and hold positions and tokens in floats.
const MAX_SIZE: usize = 1 << 24;

/// The settings of a Llama model.
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) vocabulary: usize,
    pub(crate) hidden: usize,
    pub(crate) intermediate: usize,
    pub(crate) layers: usize,
    pub(crate) heads: usize,
    pub(crate) kv_heads: usize,
    pub(crate) head_dim: usize,
    pub(crate) positions: usize,
    pub(crate) epsilon: f32,
    pub(crate) is_tied: bool,
    /// By how many radians RoPE turns each pair of a head's dimensions, for each position.
    pub(crate) frequencies: Vec<f32>,
    pub(crate) end_tokens: Vec<u32>,
}

impl Config {
    /// Reads `config.json`, and the end tokens of `generation_config.json` if it names any.
    ///
    /// # Errors
    /// If a file is invalid, or a setting is not supported. The error names it.
    pub fn read(folder: &Path) -> Result<Self> {
        let mut config = Settings::read(&folder.join("config.json"), Self::new)?;
        let generation = folder.join("generation_config.json");
        if generation.exists()
            && let Some(tokens) = Settings::read(&generation, Settings::end_tokens)?
        {
            config.end_tokens = tokens;
        }
        Ok(config)
    }

    /// The longest sequence that the model takes.
    pub fn positions(&self) -> usize {
        self.positions
    }

    /// The defaults are those of `transformers.LlamaConfig`.
    fn new(settings: &Settings) -> Result<Self> {
        for (key, supported) in [
            ("model_type", json!("llama")),
            ("architectures", json!(["LlamaForCausalLM"])),
            ("hidden_act", json!("silu")),
            ("attention_bias", json!(false)),
            ("mlp_bias", json!(false)),
            ("partial_rotary_factor", json!(1)),
            ("rope_interleaved", json!(false)),
            ("quantization_config", Value::Null),
            ("sliding_window", Value::Null),
        ] {
            settings.require(key, &supported)?;
        }
        let hidden = settings.size("hidden_size", 4096)?;
        let heads = settings.size("num_attention_heads", 32)?;
        let kv_heads = settings.size("num_key_value_heads", heads)?;
        let head_dim = settings.size("head_dim", hidden / heads)?;
        ensure!(
            heads % kv_heads == 0,
            "num_attention_heads is {heads}, which is no multiple of num_key_value_heads, {kv_heads}"
        );
        ensure!(
            head_dim % 2 == 0 && head_dim <= THREADS as usize && heads * head_dim <= MAX_SIZE,
            "head_dim {head_dim} is not supported: it must be even, at most {THREADS}, and at most \
             {MAX_SIZE} over all heads"
        );
        let default_end = if settings.0.contains_key("eos_token_id") { vec![] } else { vec![2] };
        Ok(Self {
            vocabulary: settings.size("vocab_size", 32000)?,
            hidden,
            intermediate: settings.size("intermediate_size", 11008)?,
            layers: settings.size("num_hidden_layers", 32)?,
            heads,
            kv_heads,
            head_dim,
            positions: settings.size("max_position_embeddings", 2048)?,
            epsilon: settings.positive("rms_norm_eps")?.unwrap_or(1e-6),
            is_tied: settings.get("tie_word_embeddings")?.unwrap_or(false),
            frequencies: frequencies(settings, head_dim)?,
            end_tokens: settings.end_tokens()?.unwrap_or(default_end),
        })
    }
}

fn frequencies(settings: &Settings, head_dim: usize) -> Result<Vec<f32>> {
    // From `transformers` 5 on, these settings and `rope_theta` are together in `rope_parameters`.
    let rope = settings.get("rope_scaling")?.or(settings.get("rope_parameters")?);
    let rope = Settings(rope.unwrap_or_default());
    rope.require("partial_rotary_factor", &json!(1))?;
    let theta = rope.positive("rope_theta")?.or(settings.positive("rope_theta")?).unwrap_or(1e4);
    let plain = (0..head_dim).step_by(2).map(|i| theta.powf(i as f32 / head_dim as f32).recip());

    match rope.get::<String>("rope_type")?.or(rope.get("type")?).as_deref() {
        Some("llama3") => {}
        Some("default") => return Ok(plain.collect()),
        None if !rope.0.contains_key("factor") => return Ok(plain.collect()),
        None => bail!("rope_scaling has a factor but no rope_type"),
        Some(other) => {
            bail!("rope_scaling of rope_type {other:?} is not supported, only \"llama3\"")
        }
    }
    let needed = |key| rope.positive(key)?.with_context(|| format!("rope_scaling lacks {key}"));
    let (low, high) = (needed("low_freq_factor")?, needed("high_freq_factor")?);
    let (factor, trained) = (needed("factor")?, needed("original_max_position_embeddings")?);
    // Pairs that turned often within the trained length stay as they are, and those that turned
    // seldom slow down by the factor.
    let scale = |frequency: f32| match trained * frequency / TAU {
        turns if turns < low => frequency / factor,
        turns if turns >= high => frequency,
        turns => {
            let kept = (turns - low) / (high - low);
            (1.0 - kept) * frequency / factor + kept * frequency
        }
    };
    Ok(plain.map(scale).collect())
}

/// A JSON object, in which null counts as absent and an error names its key.
struct Settings(Map<String, Value>);

impl Settings {
    fn read<T>(path: &Path, interpret: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let read = || {
            let text = fs::read_to_string(path)?;
            interpret(&Self(serde_json::from_str(text.trim_start_matches('\u{feff}'))?))
        };
        read().with_context(|| path.display().to_string())
    }

    fn value(&self, key: &str) -> Option<&Value> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.value(key).map(T::deserialize).transpose().with_context(|| key.to_owned())
    }

    fn require(&self, key: &str, supported: &Value) -> Result<()> {
        let Some(value) = self.value(key) else { return Ok(()) };
        let is_same_number = value.is_number() && value.as_f64() == supported.as_f64();
        ensure!(
            value == supported || is_same_number,
            "{key} {value} is not supported, only {supported}"
        );
        Ok(())
    }

    fn size(&self, key: &str, default: usize) -> Result<usize> {
        let size = self.get(key)?.unwrap_or(default);
        ensure!((1..=MAX_SIZE).contains(&size), "{key} is {size}, not from 1 to {MAX_SIZE}");
        Ok(size)
    }

    fn positive(&self, key: &str) -> Result<Option<f32>> {
        match self.get::<f32>(key)? {
            Some(number) if number <= 0.0 => bail!("{key} is {number}, which is not positive"),
            number => Ok(number),
        }
    }

    fn end_tokens(&self) -> Result<Option<Vec<u32>>> {
        match self.value("eos_token_id") {
            Some(Value::Array(_)) => self.get("eos_token_id"),
            _ => Ok(self.get("eos_token_id")?.map(|token| vec![token])),
        }
    }
}
