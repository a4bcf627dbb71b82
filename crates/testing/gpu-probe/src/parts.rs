//! What a bundle runs, and in what order.
//!
//! A bundle's folder holds `tests` and `bin` (test binaries and examples, packed by xz or not), `data` (the
//! digits), `sim` (the simulator, for a machine with no GPU) and a file `commit`.

use std::fs::{self, File};
use std::io::BufReader;
use std::num::NonZeroUsize;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use anyhow::{Context, Result, bail, ensure};
use lzma_rust2::XzReader;
use serde_json::json;

use crate::machine::{self, Setting};
use crate::report::{BENCHMARKS, Data, Entry, FORMAT, Machine, Report, Status};
use crate::run::{Batch, Job, Runner};
use crate::{generate, goals, instructions, questions};

pub struct Part {
    name: &'static str,
    /// The fraction of the time that is kept for it. It also gets what earlier parts leave.
    share: f64,
    jobs: fn(&Bundle) -> Result<Vec<Job>>,
}

/// The most valuable come first.
pub const PARTS: [Part; 6] = [
    Part { name: "examples", share: 0.1, jobs: |bundle| example_jobs(bundle, None) },
    Part { name: questions::PART, share: 0.2, jobs: |bundle| Ok(questions::jobs(&bundle.setting)) },
    Part {
        name: instructions::PART,
        share: 0.1,
        jobs: |bundle| Ok(instructions::jobs(&bundle.setting, bundle.seed)),
    },
    Part { name: BENCHMARKS, share: 0.1, jobs: benchmark_jobs },
    Part { name: "tests", share: 0.4, jobs: test_jobs },
    Part { name: "sanitizer", share: 0.1, jobs: sanitizer_jobs },
];

const GPU_BENCH: &str = "gpu_bench";
const SANITIZER: &str = "compute-sanitizer";

#[derive(clap::Args)]
pub struct Options {
    /// Only jobs whose part and name, with a space between, contain this.
    filter: Option<String>,
    /// Only these parts.
    #[arg(long, value_name = "PART", value_delimiter = ',', value_parser = PARTS.map(|part| part.name))]
    only: Vec<String>,
    /// Where to write the report.
    #[arg(long, value_name = "FILE", default_value = "gpu-report.json")]
    report: PathBuf,
    /// End with the benchmarks' figures and goals as one line of JSON.
    #[arg(long)]
    json: bool,
    /// The time for the whole run.
    #[arg(long, default_value_t = 560, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// How many jobs run at once [default: the number of cores, from 4 to 8]
    #[arg(long)]
    jobs: Option<NonZeroUsize>,
    /// The seed of the instructions' random operands.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Fail where there is no GPU, instead of running on the simulator.
    #[arg(long)]
    require_gpu: bool,
    /// Run on the simulator even if there is a GPU.
    #[arg(long, conflicts_with = "require_gpu")]
    simulate: bool,
    /// The compute-sanitizer to use [default: that on PATH or in /usr/local/cuda/bin, on a GPU]
    #[arg(long, value_name = "FILE")]
    sanitizer: Option<PathBuf>,
    /// The bundle [default: the folder of this program]
    #[arg(long, value_name = "DIR")]
    folder: Option<PathBuf>,
}

/// What a part makes its jobs from.
struct Bundle {
    folder: PathBuf,
    /// Removed when the run ends.
    scratch: tempfile::TempDir,
    setting: Setting,
    machine: Machine,
    sanitizer: Option<PathBuf>,
    seed: u64,
    deadline: Instant,
}

pub fn default_workers() -> usize {
    thread::available_parallelism().map_or(1, usize::from).clamp(4, 8)
}

pub fn run(options: Options) -> Result<()> {
    let (started, budget) = (Instant::now(), Duration::from_secs(options.seconds.into()));
    let folder = match &options.folder {
        Some(folder) => std::path::absolute(folder)?,
        None => env::current_exe()?.with_file_name(""),
    };
    let commit = fs::read_to_string(folder.join("commit")).unwrap_or_default().trim().to_owned();
    let mut report = Report { format: FORMAT, commit, seed: options.seed, ..Report::default() };
    report.save(&options.report)?;

    unpack_examples(&folder.join("bin"))?;
    let deadline = started + budget;
    let (setting, machine) = match choose_driver(&options, &folder, deadline)? {
        Ok(chosen) => chosen,
        Err(entry) => {
            report.jobs.push(entry.clone());
            report.save(&options.report)?;
            bail!("there is no GPU to run on ({}): {}", entry.status, entry.log);
        }
    };
    ensure!(
        !(options.require_gpu && machine.simulated),
        "libcuda.so.1 is the simulator, not a GPU"
    );
    println!("running {machine}");
    if !machine.simulated {
        machine::keep_driver_loaded();
    }
    report.machine = machine.clone();
    let usual = if machine.exclusive { 1 } else { default_workers() };
    let workers = options.jobs.map_or(usual, usize::from);
    let scratch = tempfile::tempdir()?;
    let sanitizer = options.sanitizer.clone().or_else(|| installed_sanitizer(&machine));
    let bundle =
        Bundle { folder, scratch, setting, machine, sanitizer, seed: options.seed, deadline };

    let runner = Runner { report, path: Some(&options.report), started, budget, workers };
    let mut report = runner.run(&batches(&bundle, &options));
    let mut figures = Data::from_iter(report.benchmarks().flat_map(|entry| entry.data.clone()));
    if report.benchmarks().next().is_some() {
        report.goals = goals::judge(&figures);
    }
    print_outcome(&report);
    report.save(&options.report)?;
    println!(
        "{}: {:.0} s, reported in {}",
        report.machine,
        report.seconds,
        options.report.display()
    );
    if options.json {
        figures.insert("goals".into(), json!(report.goals));
        println!("{}", json!(figures));
    }
    let statuses = || report.jobs.iter().map(|entry| entry.status);
    ensure!(statuses().all(Status::is_acceptable), "not every job passed");
    ensure!(statuses().any(|status| status == Status::Passed), "no job ran");
    Ok(())
}

fn choose_driver(
    options: &Options,
    folder: &Path,
    deadline: Instant,
) -> Result<Result<(Setting, Machine), Entry>> {
    let rehearsal = |setting: Setting| {
        let setting = setting.with("CUDA_SIM_STRICT", "1").with_default("CUDA_SIM_DEVICES", "2");
        setting.with_default("CUDA_SIM_MODES", "all").with("CUDA_SIM_FREE_WAITS", "0")
    };
    if !options.simulate {
        // Only the simulator reads these variables, and it may be the system's driver.
        let setting = rehearsal(Setting::system()?);
        match setting.machine(deadline) {
            Err(entry) if entry.status == Status::NotRun && !options.require_gpu => {
                println!("no GPU: {}", entry.log);
            }
            outcome => return Ok(outcome.map(|machine| (setting, machine))),
        }
    }
    let setting = rehearsal(Setting::simulator(&folder.join("sim"))?);
    Ok(setting.machine(deadline).map(|machine| (setting, machine)))
}

fn batches(bundle: &Bundle, options: &Options) -> Vec<Batch> {
    let filter = options.filter.as_deref().unwrap_or_default();
    let is_chosen =
        |part: &&Part| options.only.is_empty() || options.only.iter().any(|only| only == part.name);
    let batch = |&Part { name, share, jobs }: &Part| {
        let jobs = match jobs(bundle) {
            Ok(mut jobs) => {
                jobs.retain(|job| format!("{name} {}", job.name).contains(filter));
                jobs
            }
            Err(error) => vec![Job::foregone("listing", Status::Failed, format!("{error:#}"))],
        };
        Batch { part: name, share, jobs }
    };
    PARTS.iter().filter(is_chosen).map(batch).filter(|batch| !batch.jobs.is_empty()).collect()
}

/// The report has every log. The terminal gets the first few.
fn print_outcome(report: &Report) {
    let has_news = |entry: &&Entry| !entry.status.is_acceptable() && !entry.log.is_empty();
    for Entry { part, name, status, log, .. } in report.jobs.iter().filter(has_news).take(10) {
        println!("\n---- {status}: {part} {name}\n{log}");
    }
    for entry in report.benchmarks().filter(|entry| entry.status == Status::Passed) {
        println!("{}\n", entry.log);
    }
    report.goals.iter().for_each(|goal| println!("{goal}"));
    println!("\n{}", report.summary().join("\n"));
}

/// The name and path of each file in a folder.
fn files(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let entries = folder.read_dir().with_context(|| format!("cannot list {}", folder.display()))?;
    let mut files = Vec::new();
    for entry in entries {
        let entry = entry?;
        files.push((entry.file_name().to_string_lossy().into_owned(), entry.path()));
    }
    files.sort();
    Ok(files)
}

/// `sanitizer` is the program, and the tool that it is to use.
fn example_jobs(bundle: &Bundle, sanitizer: Option<(&Path, &str)>) -> Result<Vec<Job>> {
    let job = |(name, path): (String, PathBuf)| {
        let job = bundle.setting.own_job(&name, "example", 180);
        let job = job.args([path, bundle.folder.join("data")]);
        let job = job.args(["--devices", &bundle.machine.devices.len().to_string()]);
        match sanitizer {
            Some((program, tool)) => Job { name: format!("{name} {tool}"), ..job }
                .args(["--tool", tool, "--sanitizer"])
                .args([program]),
            None => job,
        }
    };
    let examples = files(&bundle.folder.join("bin"))?;
    Ok(examples.into_iter().filter(|(name, _)| name != GPU_BENCH).map(job).collect())
}

fn benchmark_jobs(bundle: &Bundle) -> Result<Vec<Job>> {
    let job = bundle.setting.job(GPU_BENCH, &bundle.folder.join("bin").join(GPU_BENCH), 180);
    let decoding = bundle.setting.own_job(generate::NAME, "generate", 180);
    let decoding = decoding.args([bundle.folder.join("bin").join(generate::NAME)]);
    let jobs =
        [job.args(["--json"]), decoding.args(bundle.machine.simulated.then_some("--simulated"))];
    Ok(jobs.map(|job| Job { alone: true, ..job }).into())
}

fn installed_sanitizer(machine: &Machine) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/local/cuda/bin".into()]);
    let mut programs = folders.map(|folder| folder.join(SANITIZER));
    programs.find(|program| program.is_file()).filter(|_| !machine.simulated)
}

fn sanitizer_jobs(bundle: &Bundle) -> Result<Vec<Job>> {
    let Some(program) = &bundle.sanitizer else {
        let why = "it is not installed, or there is no GPU";
        return Ok(vec![Job::foregone(SANITIZER, Status::NotRun, why)]);
    };
    let mut jobs = example_jobs(bundle, Some((program, "memcheck")))?;
    for tool in ["initcheck", "racecheck", "synccheck"] {
        let all = example_jobs(bundle, Some((program, tool)))?;
        jobs.extend(all.into_iter().filter(|job| {
            ["classify ", "generate "].iter().any(|name| job.name.starts_with(name))
        }));
    }
    Ok(jobs)
}

/// Each `*::cuda` test gets a process of its own, since a fault ruins a process.
fn test_jobs(bundle: &Bundle) -> Result<Vec<Job>> {
    // Streams that share a hardware queue would hold each other up at the tests' gates. A card
    // is given as many queues as it can have, and the simulator every mode but `shared-queue`.
    const MODES: &str = "blocking-free,blocking-mapping,blocking-load,blocking-pageable-copy";
    let setting = bundle.setting.clone().with("CUDA_DEVICE_MAX_CONNECTIONS", "32");
    let setting = setting.with_default("CUDA_SIM_MODES", MODES).with("SE_TEST_DRIVER", "system");
    let setting = setting.with_default("CUDA_SIM_QUEUE_DEPTH", "1024");
    let mut jobs = Vec::new();
    for (mut binary, mut path) in files(&bundle.folder.join("tests"))? {
        if let Some(stem) = binary.strip_suffix(".xz") {
            let unpacked = bundle.scratch.path().join(stem);
            unpack(&path, &unpacked).with_context(|| format!("cannot unpack {binary}"))?;
            (binary, path) = (stem.to_owned(), unpacked);
        }
        let list = |filter: Option<&str>| {
            let job = Job::new(&binary, &path, 10).args(filter);
            job.args(["--list", "--format", "terse"]).run(bundle.deadline)
        };
        let (listing, ignored) = (list(None), list(Some("--ignored")).log);
        if listing.status != Status::Passed {
            jobs.push(Job::foregone(binary, Status::Failed, listing.log));
            continue;
        }
        let tests = listing.log.lines().filter_map(|line| line.strip_suffix(": test"));
        jobs.extend(tests.filter(|test| test.ends_with("::cuda")).map(|test| {
            if ignored.lines().any(|line| line.strip_suffix(": test") == Some(test)) {
                let reason = "it is ignored, since only an xtask gives it what it needs";
                return Job::foregone(format!("{binary} {test}"), Status::NotRun, reason);
            }
            let job = setting.job(format!("{binary} {test}"), &path, 45);
            Job { proof: "test result: ok. 1 passed", ..job.args(["--exact", test, "--nocapture"]) }
        }));
    }
    Ok(jobs)
}

/// In place, so that they can also be run by hand afterwards.
fn unpack_examples(folder: &Path) -> Result<()> {
    for (name, packed) in files(folder)? {
        let Some(program) = name.strip_suffix(".xz").map(|stem| folder.join(stem)) else {
            continue;
        };
        // A run that was killed may have left part of it.
        let _ = fs::remove_file(&program);
        unpack(&packed, &program).with_context(|| format!("cannot unpack {name}"))?;
        fs::remove_file(packed)?;
    }
    Ok(())
}

fn unpack(packed: &Path, program: &Path) -> io::Result<u64> {
    let mut program = File::options().write(true).create_new(true).mode(0o700).open(program)?;
    io::copy(&mut XzReader::new(BufReader::new(File::open(packed)?), false), &mut program)
}
