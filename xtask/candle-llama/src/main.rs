//! `candle-llama FOLDER MAX_NEW TOKEN...` decodes greedily in each element type that candle runs on the
//! CPU, and prints a line of JSON for each: the tokens, and the time for each after the first.

use std::path::{Path, PathBuf};
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result};
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::{Cache, Llama, LlamaConfig};
use serde_json::{Value, json};

fn main() -> Result<()> {
    let mut arguments = env::args().skip(1);
    let folder = PathBuf::from(arguments.next().context("no folder")?);
    let max_new = arguments.next().context("no number of tokens")?.parse()?;
    let prompt = arguments.map(|token| token.parse()).collect::<Result<Vec<u32>, _>>()?;
    for dtype in [DType::BF16, DType::F16, DType::F32] {
        match decode(&folder, dtype, &prompt, max_new) {
            Ok(figures) => println!("{figures}"),
            Err(error) => eprintln!("candle does not run {dtype:?}: {error}"),
        }
    }
    Ok(())
}

fn decode(folder: &Path, dtype: DType, prompt: &[u32], max_new: usize) -> Result<Value> {
    let config: LlamaConfig = serde_json::from_slice(&fs::read(folder.join("config.json"))?)?;
    let config = config.into_config(false);
    let weights = fs::read(folder.join("model.safetensors"))?;
    let weights = VarBuilder::from_buffered_safetensors(weights, dtype, &Device::Cpu)?;
    let model = Llama::load(weights, &config)?;
    let mut cache = Cache::new(true, dtype, &config, &Device::Cpu)?;
    let mut next = |input: &[u32], position| -> Result<u32> {
        let input = Tensor::new(input, &Device::Cpu)?.unsqueeze(0)?;
        Ok(model.forward(&input, position, &mut cache)?.squeeze(0)?.argmax(0)?.to_scalar()?)
    };

    let mut tokens = vec![next(prompt, 0)?];
    let start = Instant::now();
    for index in 0..max_new - 1 {
        tokens.push(next(&[tokens[index]], prompt.len() + index)?);
    }
    let seconds = start.elapsed().as_secs_f64() / (max_new - 1) as f64;
    Ok(json!({"dtype": dtype.as_str(), "tokens": tokens, "seconds_per_token": seconds}))
}
