//! Streams the rows of a .npy file through a two-layer network: the command line and the report.

mod files;

use std::io::{Write, stdout};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use classify::model::Model;
use classify::pipeline::Job;
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use xla_gpu::QueueStats;
use xla_gpu::se_memory::recording::Recording;
use xla_gpu::se_memory::{Device, HostOptions, Platform, PlatformKind};
use xla_gpu::xla_service::Rank;

use self::files::Score;

/// Classify the rows of a .npy file. With no flags, classify the built-in handwritten digits.
///
/// Under mpirun, srun or torchrun, each process takes its own devices and its share of the rows.
#[derive(Parser)]
struct Flags {
    /// The arrays w1, b1, w2 and b2 of max(x @ w1 + b1, 0) @ w2 + b2.
    #[arg(long, value_name = "F.safetensors")]
    model: Option<PathBuf>,
    /// Rows of u8, f32, f64 or any other real type.
    #[arg(long, value_name = "F.npy")]
    input: Option<PathBuf>,
    /// The class of each row, to measure accuracy.
    #[arg(long, value_name = "F.npy")]
    labels: Option<PathBuf>,
    /// Where to write the logits, as f32. Process N of a launched job writes F.rankN.npy.
    #[arg(long, value_name = "F.npy")]
    output: Option<PathBuf>,
    /// What each input value is multiplied by.
    #[arg(long, default_value_t = 0.0625, allow_negative_numbers = true)]
    scale: f32,
    /// Rows in a batch.
    #[arg(long, default_value = "4096")]
    batch: NonZeroUsize,
    /// host or cuda [default: cuda if there is a GPU]
    #[arg(long)]
    platform: Option<PlatformKind>,
    /// How many devices to spread the batches over.
    #[arg(long, default_value = "1")]
    devices: NonZeroUsize,
    /// Where to write a timeline of every stream, for Perfetto.
    #[arg(long, value_name = "F.json")]
    trace: Option<PathBuf>,
}

fn main() -> ExitCode {
    match run(Flags::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(flags: Flags) -> Result<()> {
    ensure!(flags.scale.is_finite(), "--scale must be a finite number, not {}", flags.scale);
    let digits = tempfile::tempdir()?;
    classify::digits::unpack_into(digits.path())?;
    let built_in = |name: &str| digits.path().join(name);
    let labels = flags.labels.or_else(|| flags.input.is_none().then(|| built_in("labels.npy")));
    let model = Model::load(&flags.model.unwrap_or_else(|| built_in("model.safetensors")))?;
    let input =
        files::open_input(&flags.input.unwrap_or_else(|| built_in("images.npy")), model.inputs)?;

    let rank = Rank::from_env()?;
    let rows = rank.share_of(input.rows());
    let mut score = labels.map(|path| Score::open(&path, input.rows(), &rows)).transpose()?;
    let output_path = flags.output.map(|path| files::output_path(&path, rank));
    let mut output =
        output_path.as_ref().map(|path| files::create_output(path, model.classes)).transpose()?;
    // Open files stay readable, and an interrupted run now leaves nothing behind.
    drop(digits);

    let (platform, why) = choose_platform(flags.platform, flags.devices.get())?;
    let ordinals = rank.device_ordinals(flags.devices.get(), platform.device_count())?;
    let executors = ordinals.into_iter().map(|ordinal| platform.executor(ordinal).map(Device::new));
    let devices = executors.collect::<Result<Vec<_>, _>>()?;
    writeln!(stdout(), "platform: {} ({why})", platform.kind())?;

    let progress = ProgressBar::new(rows.len() as u64)
        .with_style(ProgressStyle::with_template(
            "{wide_bar} {human_pos} of {human_len} rows, {eta} left",
        )?)
        .with_finish(ProgressFinish::AndClear);
    let recording = flags.trace.is_some().then(|| Recording::start(&devices)).transpose()?;
    let started = Instant::now();
    let job = Job {
        devices: &devices,
        model: &model,
        scale: flags.scale,
        input,
        rows: rows.clone(),
        batch_rows: flags.batch.get(),
    };
    let figures = job.run(|logits| {
        output.as_mut().map(|output| output.write_rows(logits)).transpose()?;
        score.as_mut().map(|score| score.add(logits, model.classes)).transpose()?;
        progress.inc((logits.len() / model.classes) as u64);
        Ok(())
    })?;
    if let Some((recording, path)) = recording.zip(flags.trace) {
        recording.finish().save(files::output_path(&path, rank))?;
    }
    output.map(|output| output.finish()).transpose()?;
    let (elapsed, count) = (started.elapsed(), rows.len());
    drop(progress);

    // One write, so that the reports of a launched job's processes do not mix.
    let mut report = Vec::new();
    if rank.count() > 1 {
        writeln!(report, "process:  {} of {}, with rows {rows:?}", rank.index(), rank.count())?;
    }
    if let Some(Score { correct, .. }) = score {
        writeln!(
            report,
            "accuracy: {correct} of {count} ({:.2}%)",
            100.0 * correct as f64 / count.max(1) as f64
        )?;
    }
    writeln!(
        report,
        "speed:    {:.0} rows per second ({count} rows in {elapsed:.2?})",
        count as f64 / elapsed.as_secs_f64()
    )?;
    writeln!(report, "profile:  {}", figures.profile)?;
    for (device, (infeed, outfeed)) in devices.iter().zip(&figures.queues) {
        describe_device(&mut report, device, infeed, outfeed)?;
    }
    if let Some(path) = output_path {
        writeln!(report, "output:   {}", path.display())?;
    }
    Ok(stdout().write_all(&report)?)
}

fn choose_platform(asked: Option<PlatformKind>, devices: usize) -> Result<(Platform, String)> {
    let (platform, why) = match asked {
        Some(kind) => (Platform::new(kind)?, "as --platform asks".into()),
        None => {
            let found = Platform::discover();
            (
                found.platform,
                found.why_no_gpu.map_or("a GPU was found".into(), |why| format!("no GPU: {why}")),
            )
        }
    };
    Ok(match platform.kind() {
        PlatformKind::Host => (Platform::host_with(HostOptions::new().devices(devices)), why),
        _ => (platform, why),
    })
}

fn describe_device(
    report: &mut impl Write,
    device: &Device,
    infeed: &QueueStats,
    outfeed: &QueueStats,
) -> Result<()> {
    let size = |bytes: usize| HumanBytes(bytes as u64);
    let memory = device.allocator().stats();
    let pinned = [device.pinned_allocator(), device.download_allocator()]
        .map(|pool| pool.stats().peak_reserved_bytes);
    writeln!(
        report,
        "device:   {device} ({}), {} batches",
        device.executor().description().name,
        infeed.received
    )?;
    writeln!(
        report,
        "  memory: at most {} in use of {} reserved, and {} pinned",
        size(memory.peak_live_bytes),
        size(memory.peak_reserved_bytes),
        size(pinned[0] + pinned[1]),
    )?;
    writeln!(
        report,
        "  waited: {:.2?} for input, {:.2?} for room in the outfeed, {:.2?} for copies, {:.2?} for memory",
        infeed.consumer_wait,
        outfeed.producer_wait,
        infeed.copy_wait + outfeed.copy_wait,
        infeed.memory_wait + outfeed.memory_wait
    )?;
    Ok(())
}
