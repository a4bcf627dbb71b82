//! Holds the `generate` example, on the real SmolLM2, to its reference tokens.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::{shell, sim_driver};

const REFERENCE: &str = "crates/generate/data/smollm2-135m-instruct.json";

/// The keys and values of one position, in all layers.
const POSITION_BYTES: u64 = 30 * 2 * 192 * 4;

/// One row's logits. The rest of a graph's scratch memory is far smaller.
const ROW_BYTES: u64 = 49152 * 4;

#[derive(Deserialize)]
pub struct Case {
    text: String,
    pub prompt: Vec<u32>,
    pub max_new: usize,
    pub tokens: Vec<u32>,
    continuation: String,
}

#[derive(Deserialize)]
pub struct Figures {
    pub folder: PathBuf,
    pub tokens_per_second: f64,
    peak_device_bytes: Vec<u64>,
}

pub fn run() -> Result<()> {
    let (program, cases) = (build()?, cases()?);
    let on_host = || on_host(&program);
    for case in &cases {
        let max_new = case.max_new.to_string();
        let shown = shell::output(on_host().args(["--max-new", &max_new, "--prompt", &case.text]))?;
        ensure!(shown == format!("{}{}\n", case.text, case.continuation), "it printed {shown:?}");
        let figures = decode(&mut on_host(), &[case])?;
        check_memory(&figures, &[case])?;
    }
    let all = Vec::from_iter(&cases);
    check_memory(&decode(&mut on_host(), &all)?, &all)?;
    decode(on_host().args(["--shards", "2"]), &all)?;
    println!("host platform: the reference tokens alone, together and in two shards");

    let mut simulated = Command::new(sim_driver::command()?);
    simulated.args(["run", "--seeds", "1", "--"]).arg(&program).args(["--platform", "cuda"]);
    decode(&mut simulated, &all[..1])?;
    println!("simulated: the reference tokens, and no finding");
    Ok(())
}

pub fn build() -> Result<PathBuf> {
    shell::run(shell::cargo().args([
        "build",
        "--release",
        "--features=cuda",
        "--example=generate",
    ]))?;
    Ok(shell::target_dir().join("release/examples/generate"))
}

pub fn cases() -> Result<Vec<Case>> {
    Ok(serde_json::from_slice(&fs::read(shell::workspace_root().join(REFERENCE))?)?)
}

pub fn on_host(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.args(["--platform", "host"]);
    command
}

/// Runs the cases in one batch, and fails unless they give their tokens.
pub fn decode(command: &mut Command, cases: &[&Case]) -> Result<Figures> {
    #[derive(Deserialize)]
    struct Replies {
        tokens: Vec<Vec<u32>>,
    }
    command.args(["--json", "--max-new", &cases[0].max_new.to_string()]);
    for case in cases {
        command
            .args(["--tokens", &Vec::from_iter(case.prompt.iter().map(u32::to_string)).join(",")]);
    }
    let output = shell::output(command)?;
    let (figures, replies) = output.split_once('\n').context("it printed no figures")?;
    let Replies { tokens } = serde_json::from_str(replies)?;
    ensure!(tokens.iter().eq(cases.iter().map(|case| &case.tokens)), "{command:?} gave {tokens:?}");
    Ok(serde_json::from_str(figures)?)
}

fn check_memory(figures: &Figures, cases: &[&Case]) -> Result<()> {
    let weights = fs::metadata(figures.folder.join("model.safetensors"))?.len();
    let lengths = cases.iter().map(|case| (case.prompt.len() + case.max_new) as u64);
    let cache: u64 = lengths.clone().map(|len| len * POSITION_BYTES).sum();
    let scratch = lengths.sum::<u64>().min(32) * ROW_BYTES;
    let (peak, needed) = (figures.peak_device_bytes[0], weights + cache + scratch);
    let ratio = peak as f64 / needed as f64;
    println!("{:.1} tokens a second, in {ratio:.3} x the memory needed", figures.tokens_per_second);
    ensure!(ratio <= 1.05, "the device held {peak} bytes, where {needed} are needed");
    Ok(())
}
