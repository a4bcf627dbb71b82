//! The `generate` example on generated weights: its tokens, its speed and how long the device idles.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use llama_reference::{Dtype, Llama, smollm2_135m};
use serde_json::{Value, json};

use crate::idle::{self, Shares};
use crate::report::answer;
use crate::run::{die_with_parent, output};

pub const NAME: &str = "generate";
pub const BATCHES: [usize; 2] = [1, 32];

const PROMPTS: [&[u32]; 3] = [&[50, 35, 28, 46, 31], &[16, 39], &[12, 36, 41]];
const CHECKED_TOKENS: usize = 4;

#[derive(clap::Args)]
pub struct Options {
    program: PathBuf,
    /// Use a far smaller model and fewer tokens, and give no figure.
    #[arg(long)]
    simulated: bool,
}

/// SmolLM2's heads, which do not split evenly, in a model that any device runs at once.
fn small_model() -> Llama {
    let mut config = smollm2_135m();
    for (key, size) in [
        ("vocab_size", 64),
        ("hidden_size", 72),
        ("intermediate_size", 96),
        ("num_hidden_layers", 2),
    ] {
        config[key] = size.into();
    }
    Llama::random(config, Dtype::BF16)
}

/// Returns the line of figures, and that of the tokens.
fn decode(
    command: &mut Command,
    folder: &Path,
    prompts: &[&[u32]],
    max_new: usize,
) -> Result<[Value; 2]> {
    command.args(["--platform", "cuda", "--json", "--max-new", &max_new.to_string()]);
    for prompt in prompts {
        command.args(["--tokens", &Vec::from_iter(prompt.iter().map(u32::to_string)).join(",")]);
    }
    let text = output(command.arg("--model").arg(folder))?;
    // A sanitizer writes lines of its own.
    let lines = Vec::from_iter(text.lines().flat_map(str::parse::<Value>));
    lines.try_into().ok().with_context(|| format!("it gave no figures and tokens: {text}"))
}

fn check_tokens(
    command: &mut Command,
    model: &Llama,
    folder: &Path,
    prompts: &[&[u32]],
) -> Result<()> {
    let [_, found] = decode(command, folder, prompts, CHECKED_TOKENS)?;
    let expected = Vec::from_iter(prompts.iter().map(|it| model.generate(it, CHECKED_TOKENS)));
    ensure!(found["tokens"] == json!(expected), "it gave {found}, not {expected:?}");
    Ok(())
}

/// Holds a small model to the reference, whole and, with several devices and NCCL, in two shards.
pub fn check(command: impl Fn() -> Command, devices: usize) -> Result<()> {
    let (model, folder) = (small_model(), tempfile::tempdir()?);
    model.save(folder.path(), 2)?;
    // SAFETY: NCCL and the simulator's stand-in for it are meant to be loaded so.
    let has_nccl =
        || unsafe { libloading::Library::new("libnccl.so.2") }.map(std::mem::forget).is_ok();
    for shards in ["1"].into_iter().chain((devices > 1 && has_nccl()).then_some("2")) {
        check_tokens(command().args(["--shards", shards]), &model, folder.path(), &PROMPTS)?;
        println!("with --shards {shards}, these are the reference tokens");
    }
    Ok(())
}

/// Times one request and a full batch.
pub fn measure(&Options { ref program, simulated }: &Options) -> Result<()> {
    let model = if simulated { small_model() } else { Llama::random(smollm2_135m(), Dtype::BF16) };
    let (folder, max_new) = (tempfile::tempdir()?, if simulated { 4 } else { 256 });
    let (folder, trace) = (folder.path(), folder.path().join("trace.json"));
    let command = || {
        let mut command = Command::new(program);
        die_with_parent(&mut command);
        command
    };
    model.save(folder, 1)?;
    if !simulated {
        answer("weight_bytes", model.bytes());
    }
    check_tokens(&mut command(), &model, folder, &PROMPTS[..1])?;

    for batch in BATCHES {
        let prompts = vec![&[1][..]; batch];
        let [figures, _] = decode(&mut command(), folder, &prompts, max_new)?;
        // In a run of its own, since recording adds driver calls.
        decode(command().arg("--trace").arg(&trace), folder, &prompts, max_new)?;
        let Shares { idle, recording } =
            idle::shares(&serde_json::from_slice(&fs::read(&trace)?)?)?;
        let rate = figures["tokens_per_second"].as_f64().context("it gave no rate")?;
        if simulated {
            println!("SIMULATED: a batch of {batch} was decoded and its recording read");
            continue;
        }
        let [idle_percent, recording_percent] = [idle, recording].map(|share| 100.0 * share);
        println!(
            "a batch of {batch}: {rate:.0} tokens a second, idle for {idle_percent:.2}% \
             (the recording's events took another {recording_percent:.2}%)"
        );
        let figures = json!({
            "tokens_per_second": rate,
            "idle_share": idle,
            "recording_share": recording,
            "peak_device_bytes": figures["peak_device_bytes"][0],
        });
        answer(&format!("batch_{batch}"), figures);
    }
    Ok(())
}
