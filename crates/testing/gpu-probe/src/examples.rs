//! How each example is run on CUDA, and what it must give. One that is not named here is run with
//! no arguments, and must succeed.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::run::die_with_parent;

const PIXELS: usize = 64;
const CLASSES: usize = 10;
const TOLERANCE: f32 = 1e-4;

#[derive(clap::Args)]
pub struct Options {
    program: PathBuf,
    /// The folder of the digits.
    data: PathBuf,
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
        Some("serve") => serve(options),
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
        die_with_parent(&mut command).stderr(Stdio::inherit());
        command
    }

    /// `logits` must be the first `rows` of the reference.
    fn check_logits(&self, logits: &[f32], rows: Option<usize>) -> Result<()> {
        let mut reference = floats(&elements(&self.data.join("logits.npy"))?);
        reference.truncate(rows.map_or(usize::MAX, |rows| rows * CLASSES));
        compare("logit", logits, &reference).context("beside the reference")
    }

    /// What the example gives on CUDA, and what the same kernels give on the host platform.
    fn on_both_platforms<T>(&self, run: impl Fn(Command) -> Result<T>) -> Result<[T; 2]> {
        // The sanitizer fails a program that makes no CUDA call.
        let (mut cuda, mut host) = (self.command(&self.program), Command::new(&self.program));
        cuda.args(["--platform", "cuda"]);
        die_with_parent(&mut host).stderr(Stdio::inherit()).args(["--platform", "host"]);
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

fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    ensure!(output.status.success(), "{text}{command:?} ended with {}", output.status);
    Ok(text)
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
    options.check_logits(&on_card, None)?;
    println!("these are the host platform's logits, and the reference's");
    Ok(())
}

fn serve(options: &Options) -> Result<()> {
    const REQUESTS: usize = 20;
    // The shell tells the server's process id, which under the sanitizer is not our child's.
    let mut command = options.command(Path::new("/bin/sh"));
    command.args(["-c", r#"echo "process $$"; exec "$@""#, "sh"]).arg(&options.program);
    command.args(["--platform", "cuda", "--port", "0", "--model"]);
    let mut server =
        command.arg(options.data.join("model.safetensors")).stdout(Stdio::piped()).spawn()?;
    let lines = BufReader::new(server.stdout.take().context("no output")?).lines();
    let mut lines = lines.map_while(Result::ok).inspect(|line| println!("{line}"));
    let mut line_after = |prefix: &str| {
        let rest = lines.find_map(|line| line.strip_prefix(prefix).map(str::to_owned));
        rest.with_context(|| format!("the server never printed `{prefix}`"))
    };
    let process: i32 = line_after("process ")?.parse()?;
    let address = line_after("serving http://")?.split('/').next().unwrap_or_default().parse()?;

    let images = elements(&options.data.join("images.npy"))?;
    let replies = images.chunks(PIXELS).take(REQUESTS).map(|pixels| request(address, pixels));
    let logits = replies.collect::<Result<Vec<_>>>();
    // SAFETY: `kill` has no preconditions. The process is the server that we started.
    unsafe { libc::kill(process, libc::SIGTERM) };
    lines.for_each(drop);
    let exit = server.wait()?;
    options.check_logits(&logits?.concat(), Some(REQUESTS))?;
    ensure!(exit.success(), "the server ended with {exit}");
    Ok(())
}

fn request(server: SocketAddr, pixels: &[u8]) -> Result<Vec<f32>> {
    let (body, mut connection) =
        (json!({ "pixels": pixels }).to_string(), TcpStream::connect(server)?);
    let head = format!("POST /classify HTTP/1.0\r\nContent-Length: {}\r\n\r\n", body.len());
    connection.write_all((head + &body).as_bytes())?;
    let mut reply = String::new();
    connection.read_to_string(&mut reply)?;
    let body = reply.split_once("\r\n\r\n").and_then(|(_, body)| body.parse::<Value>().ok());
    let logits = body.and_then(|mut body| serde_json::from_value(body["logits"].take()).ok());
    logits.with_context(|| format!("the reply has no logits: {reply}"))
}
