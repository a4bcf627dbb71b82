//! How each example is run on CUDA, and what it must give. One that is not named here is run with
//! no arguments, and must succeed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::generate;
use crate::gpu::require;
use crate::run::{die_with_parent, output};

const TOLERANCE: f32 = 1e-4;

#[derive(clap::Args)]
pub struct Options {
    program: PathBuf,
    /// The folder of the digits.
    data: PathBuf,
    /// How many devices there are.
    #[arg(long, default_value_t = 1)]
    devices: usize,
    /// Run it under this compute-sanitizer.
    #[arg(long)]
    sanitizer: Option<PathBuf>,
    #[arg(long, default_value = "memcheck")]
    tool: String,
}

pub fn run(options: &Options) -> Result<()> {
    let mut command = options.command(&options.program);
    let on_cuda = ["--platform", "cuda"];
    match options.program.file_name().and_then(|name| name.to_str()) {
        Some("classify") => ["4096", "100"].iter().try_for_each(|batch| classify(options, batch)),
        Some(generate::NAME) => {
            generate::check(|| options.command(&options.program), options.devices)
        }
        Some("train") => train(options),
        Some("inspect") => {
            let logits = options.data.join("logits.npy");
            let shown = output(command.args(on_cuda).arg("--json").arg(&logits))?;
            let hex: String = elements(&logits)?.iter().map(|byte| format!("{byte:02x}")).collect();
            ensure!(shown.contains(&hex), "the values that came back are not the file's");
            Ok(())
        }
        Some("soak") => show(command.args(on_cuda).args(["--executions=4000", "--items=20000"])),
        Some("devices") => {
            let devices = output(&mut command)?;
            ensure!(devices.contains("cuda:0 "), "it lists no GPU: {devices}");
            Ok(())
        }
        _ => show(&mut command),
    }
}

impl Options {
    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(self.sanitizer.as_deref().unwrap_or(program));
        if self.sanitizer.is_some() {
            // Asking the driver for what it may refuse, such as more memory, is no mistake.
            command.args(["--tool", &self.tool, "--report-api-errors", "no"]);
            command.args(["--error-exitcode", "1", "--target-processes", "all"]).arg(program);
        }
        die_with_parent(&mut command);
        command
    }

    fn check_logits(&self, logits: &[f32]) -> Result<()> {
        let reference = floats(&elements(&self.data.join("logits.npy"))?);
        compare("logit", logits, &reference).context("beside the reference")
    }

    /// What the example gives on CUDA, and what the same kernels give on the host platform.
    fn on_both_platforms<T>(&self, run: impl Fn(Command) -> Result<T>) -> Result<[T; 2]> {
        // The sanitizer fails a program that makes no CUDA call.
        let (mut cuda, mut host) = (self.command(&self.program), Command::new(&self.program));
        cuda.args(["--platform", "cuda"]);
        die_with_parent(&mut host).args(["--platform", "host"]);
        Ok([run(cuda)?, run(host).context("on the host platform")?])
    }
}

fn compare(what: &str, found: &[f32], wanted: &[f32]) -> Result<()> {
    ensure!(found.len() == wanted.len(), "there are {} {what}s, not {}", found.len(), wanted.len());
    for (index, (found, wanted)) in found.iter().zip(wanted).enumerate() {
        ensure!((found - wanted).abs() <= TOLERANCE, "{what} {index} is {found}, not {wanted}");
    }
    Ok(())
}

/// Lets the output through as it comes, so that a hang shows how far it got.
fn show(command: &mut Command) -> Result<()> {
    output(command.stdout(Stdio::inherit())).map(drop)
}

/// What follows the header of a version 1 .npy file, read without the code under test.
fn elements(path: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let header = bytes.get(8..10).map(|length| u16::from_le_bytes([length[0], length[1]]));
    let elements = header.and_then(|header| bytes.get(10 + usize::from(header)..));
    Ok(elements.with_context(|| format!("{} has no header", path.display()))?.to_vec())
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

fn classify(options: &Options, batch: &str) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let [on_card, on_host] = options.on_both_platforms(|mut command| {
        let logits = scratch.path().join("logits.npy");
        show(command.args(["--batch", batch, "--output"]).arg(&logits))?;
        Ok(floats(&elements(&logits)?))
    })?;
    compare("logit", &on_card, &on_host).context("beside the host platform")?;
    options.check_logits(&on_card)?;
    println!("these are the host platform's logits, and the reference's");
    Ok(())
}

/// Trains on all the machine's cards together, through NCCL even if there is only one.
fn train(options: &Options) -> Result<()> {
    let (cards, mut command) = (options.devices, options.command(&options.program));
    command.args(["--platform", "cuda", "--timeout", "20", "--devices", &cards.to_string()]);
    let ended = command.stderr(Stdio::piped()).output()?;
    let [report, complaint] = [&ended.stdout, &ended.stderr].map(|it| String::from_utf8_lossy(it));
    println!("{report}{complaint}");
    require(!complaint.contains("collectives on CUDA need NCCL"), "NCCL")?;
    ensure!(ended.status.success(), "{command:?} ended with {}", ended.status);

    let last = report.lines().rfind(|line| line.starts_with("epoch")).unwrap_or_default();
    let numbers: Vec<f32> = last.split(' ').flat_map(str::parse).collect();
    let has_learnt = matches!(numbers[..], [correct, tried] if correct >= 0.95 * tried);
    ensure!(has_learnt, "on {cards} cards it gets less than 95% of the held-out digits");

    // One step only, after which a difference in rounding has had no time to grow.
    let scratch = tempfile::tempdir()?;
    let [on_cards, on_host] = options.on_both_platforms(|mut command| {
        let model = scratch.path().join("model.safetensors");
        command.args(["--epochs", "1", "--batch", "1024", "--devices", &cards.to_string()]);
        output(command.arg("--output").arg(&model))?;
        let bytes = fs::read(&model)?;
        let (length, rest) = bytes.split_first_chunk().context("the model has no header")?;
        Ok(floats(rest.get(u64::from_le_bytes(*length) as usize..).context("it has no data")?))
    })?;
    compare("weight", &on_cards, &on_host).context("beside the host platform")
}
