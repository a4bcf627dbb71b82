//! Continues prompts with a Llama-architecture model, on a GPU or on the host platform.
//!
//! ```text
//! cargo run --release --features cuda --example generate -- --prompt "The capital of France is"
//! ```

mod hub;
mod text;

use std::io::{Write, stdout};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{ArgGroup, Parser};
use generate::{Client, Config, Engine, Limits, MAX_ROWS, Reply, Request};
use serde_json::json;
use xla_gpu::se_memory::allocator::AllocatorOptions;
use xla_gpu::se_memory::recording::Recording;
use xla_gpu::se_memory::{Device, DeviceOptions, HostOptions, Platform, PlatformKind};
use xla_gpu::xla_literal::safetensors::Checkpoint;

use self::text::Text;

/// Continues prompts with a Llama-architecture model. Several are served in one batch.
#[derive(Parser)]
#[command(group(ArgGroup::new("input").required(true)))]
struct Flags {
    /// Text to continue. Repeat it for several requests.
    #[arg(long, group = "input", allow_hyphen_values = true)]
    prompt: Vec<String>,
    /// Tokens to continue, such as 1,2,3. Repeat it for several requests. It needs no tokenizer.
    #[arg(long, group = "input")]
    tokens: Vec<String>,
    /// A folder, or a name on the Hugging Face Hub.
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// The most tokens to add to each prompt.
    #[arg(long, value_name = "N", default_value_t = 64)]
    max_new: usize,
    /// Sample at this temperature. At 0, decoding is greedy.
    #[arg(long, default_value_t = 0.0)]
    temperature: f32,
    /// The first request's seed. Each later one adds 1.
    #[arg(long, default_value_t = 0)]
    seed: u32,
    /// Send each request this long after the one before.
    #[arg(long, value_name = "MS", default_value_t = 0)]
    interval: u64,
    /// host or cuda [default: cuda if there is a GPU]
    #[arg(long)]
    platform: Option<PlatformKind>,
    /// Split the model over this many devices.
    #[arg(long, value_name = "N", default_value = "1")]
    shards: NonZeroUsize,
    /// Use at most this much of each device's memory.
    #[arg(long, value_name = "MIB")]
    memory: Option<usize>,
    /// Print no text, but a line of figures and then {"tokens": [[...], ...]}.
    #[arg(long)]
    json: bool,
    /// Write a timeline of the devices' work, for Perfetto.
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Write the first device's allocations and frees, for the replay example.
    #[arg(long, value_name = "FILE")]
    allocations: Option<PathBuf>,
}

fn main() -> ExitCode {
    match run(&Flags::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(flags: &Flags) -> Result<()> {
    let devices = open_devices(flags)?;
    if flags.allocations.is_some() {
        devices[0].allocator().start_recording();
    }
    let has_text = !flags.prompt.is_empty();
    let folder = hub::locate(&flags.model, has_text)?;
    let (config, checkpoint) = (Config::read(&folder)?, Checkpoint::open(&folder)?);
    let text = if has_text { Text::open(&folder)? } else { Text::Numbers };
    let inputs = if has_text { &flags.prompt } else { &flags.tokens };
    let prompts: Vec<_> = inputs.iter().map(|input| text.encode(input)).collect();

    let longest = prompts.iter().flatten().map(Vec::len).max().unwrap_or(0);
    let limits = Limits {
        batch: prompts.len().min(MAX_ROWS),
        context: longest.saturating_add(flags.max_new).clamp(1, config.positions()),
    };
    let (client, engine) = Engine::new(&config, &checkpoint, &devices, limits)?;
    let recording = flags.trace.as_ref().map(|_| Recording::start(&devices)).transpose()?;
    let engine = thread::Builder::new().spawn(|| engine.run())?;
    let (started, (sender, replies)) = (Instant::now(), mpsc::channel());
    let outcome = thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || submit(flags, client, prompts, sender))?;
        show(flags, &text, replies, started, &folder, &devices)
    });
    engine.join().map_err(|_| anyhow!("the engine panicked"))??;
    if let Some((recording, path)) = recording.zip(flags.trace.as_ref()) {
        recording.finish().save(path)?;
    }
    if let Some((trace, path)) =
        devices[0].allocator().stop_recording().zip(flags.allocations.as_ref())
    {
        fs::write(path, trace.to_string())
            .with_context(|| format!("writing {}", path.display()))?;
    }
    outcome
}

fn open_devices(flags: &Flags) -> Result<Vec<Device>> {
    let shards = flags.shards.get();
    let (mut platform, why) = match flags.platform {
        Some(kind) => (Platform::new(kind)?, "as --platform asks".into()),
        None => {
            let found = Platform::discover();
            (
                found.platform,
                found.why_no_gpu.map_or("a GPU was found".into(), |why| format!("no GPU: {why}")),
            )
        }
    };
    if platform.kind() == PlatformKind::Host {
        platform = Platform::host_with(HostOptions::new().devices(shards));
    }
    eprintln!("platform: {} ({why})", platform.kind());
    let present = platform.device_count();
    ensure!(shards <= present, "{shards} shards need as many devices, but there are {present}");
    // Buffers grow in place by pages of 2 MiB.
    let limit = |mib: usize| AllocatorOptions::new().limit((mib / 2).saturating_mul(2 << 20));
    let options =
        || DeviceOptions::new().memory(flags.memory.map_or_else(AllocatorOptions::new, limit));
    (0..shards)
        .map(|ordinal| Ok(Device::with_options(platform.executor(ordinal)?, options())))
        .collect()
}

/// A request's reply and its prompt, or why it was refused.
type Submitted = Result<(Reply, Vec<u32>)>;

fn submit(
    flags: &Flags,
    mut client: Client,
    prompts: Vec<Result<Vec<u32>>>,
    replies: mpsc::Sender<Submitted>,
) {
    let &Flags { max_new, temperature, seed, interval, .. } = flags;
    for (prompt, index) in prompts.into_iter().zip(0..) {
        if index > 0 {
            thread::sleep(Duration::from_millis(interval));
        }
        let submitted = prompt.and_then(|prompt| {
            let request = Request { prompt, max_new, temperature, seed: seed.wrapping_add(index) };
            Ok((client.submit(&request)?, request.prompt))
        });
        if replies.send(submitted).is_err() {
            return;
        }
    }
}

/// Shows the replies in order, each as its tokens come.
fn show(
    flags: &Flags,
    text: &Text,
    replies: mpsc::Receiver<Submitted>,
    started: Instant,
    folder: &Path,
    devices: &[Device],
) -> Result<()> {
    let (mut all_tokens, mut first_token, mut failures) = (Vec::new(), None, 0);
    for (index, reply) in replies.into_iter().enumerate() {
        let mut tokens = Vec::<u32>::new();
        let shown = reply.and_then(|(reply, prompt)| {
            let mut reply = reply.inspect(|token| {
                first_token.get_or_insert_with(Instant::now);
                tokens.extend(token.as_ref().ok());
            });
            if flags.json {
                reply.try_for_each(|it| it.map(drop))
            } else {
                text.show(prompt, reply)
            }
        });
        if let Err(error) = shown {
            eprintln!("request {}: {error:#}", index + 1);
            failures += 1;
        }
        all_tokens.push(tokens);
    }

    // Each request's first token comes of its prompt, and the others of decode steps.
    let decoded: usize = all_tokens.iter().map(|tokens| tokens.len().saturating_sub(1)).sum();
    let rate =
        first_token.filter(|_| decoded > 0).map(|at| decoded as f64 / at.elapsed().as_secs_f64());
    if flags.json {
        let peaks = devices.iter().map(|device| device.allocator().stats().peak_reserved_bytes);
        let figures = json!({
            "folder": folder.to_string_lossy(),
            "first_token_seconds": first_token.map(|at| (at - started).as_secs_f64()),
            "tokens_per_second": rate,
            "peak_device_bytes": Vec::from_iter(peaks),
        });
        writeln!(stdout(), "{figures}\n{{\"tokens\": {all_tokens:?}}}")
            .context("standard output")?;
    } else if let Some(rate) = rate {
        eprintln!("{rate:.1} tokens a second");
    }
    ensure!(failures == 0, "{failures} of {} requests failed", all_tokens.len());
    Ok(())
}
