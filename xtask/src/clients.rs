//! Runs other people's test suites, unchanged, on the simulator.
//!
//! A client is a module with a [`Client`], a row in [`CLIENTS`], and a list of the cases that are
//! expected to fail in `xtask/clients/NAME.txt`.

mod candle;
mod cudarc;
mod cust;
mod expected;
mod journal;
mod numba;
mod nvcc;
mod programs;
mod pytest;
mod rust_tests;
mod session;
mod tinygrad;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use self::expected::Expected;
use self::journal::{Journal, Outcome, Results};
use self::session::{Selection, Session};
use crate::{shell, sim_driver};

const PAGE: &str = "docs/clients.md";

const CLIENTS: &[Client] = &[
    cudarc::CLIENT,
    cust::CLIENT,
    nvcc::CLIENT,
    candle::CLIENT,
    tinygrad::CLIENT,
    // Last, since it takes the longest.
    numba::CLIENT,
];

struct Client {
    name: &'static str,
    /// Installs the suite in the session's `home`, unless it is there, and runs the selected cases.
    run: fn(&mut Session) -> Result<()>,
    /// The beginnings of the names of the cases that `--sample` runs. With none, it installs nothing.
    sample: &'static [&'static str],
    devices: u32,
    /// For each case.
    timeout: Duration,
}

#[derive(clap::Args)]
pub struct Options {
    /// The client to run, instead of all.
    #[arg(value_parser = Vec::from_iter(CLIENTS.iter().map(|client| client.name)))]
    name: Option<String>,
    /// Run only the few cases that CI does.
    #[arg(long, group = "part")]
    sample: bool,
    /// Run only the cases whose names begin like this. It can be repeated.
    #[arg(long, group = "part", requires = "name")]
    case: Vec<String>,
    /// Run only the cases that failed or had a finding when they last ran.
    #[arg(long, group = "part")]
    failed: bool,
    /// Run only the cases that have no result yet, to finish a run that was interrupted.
    #[arg(long, group = "part")]
    resume: bool,
    /// Run nothing, and judge the results so far.
    #[arg(long, group = "part")]
    report: bool,
    /// Run whole suites, and write their counts to docs/clients.md.
    #[arg(long, group = "part")]
    markdown: bool,
    /// Use this `cuda-sim` command, instead of building an optimised one.
    #[arg(long, value_name = "FILE")]
    simulator: Option<PathBuf>,
}

pub fn run(options: Options) -> Result<()> {
    let mut surprises = Vec::new();
    for client in CLIENTS {
        let is_named = options.name.as_ref().is_none_or(|name| name == client.name);
        if is_named && !(options.sample && client.sample.is_empty()) {
            let found = check(client, &options).context(client.name)?;
            surprises.extend(found.iter().map(|surprise| format!("{}: {surprise}", client.name)));
        }
    }
    ensure!(
        surprises.is_empty(),
        "{} results differ from the lists in xtask/clients. The output is in {}.\n{}",
        surprises.len(),
        results_folder().display(),
        surprises.join("\n")
    );
    Ok(())
}

fn results_folder() -> PathBuf {
    shell::target_dir().join("clients")
}

/// A file of `xtask/clients`.
fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("clients").join(name)
}

/// Runs a client, prints its counts, and returns what its list does not expect.
fn check(client: &Client, options: &Options) -> Result<Vec<String>> {
    let list = data(&format!("{}.txt", client.name));
    let text = fs::read_to_string(&list).with_context(|| format!("no {}", list.display()))?;
    let expected = Expected::parse(&text).with_context(|| list.display().to_string())?;
    fs::create_dir_all(results_folder())?;
    let path = results_folder().join(client.name).with_extension("jsonl");
    let earlier = Journal::whole(&path)?.results()?;
    if options.report {
        println!("{}: {}", client.name, counts(&earlier));
        return Ok(expected.surprises(&earlier));
    }

    let selection = select(client, options, &earlier);
    let is_whole = selection == Selection::Except(Default::default());
    let journal = if is_whole { Journal::empty(&path)? } else { Journal::continued(&path)? };
    let simulator =
        options.simulator.as_ref().map_or_else(sim_driver::command, |it| Ok(it.canonicalize()?))?;
    let mut session = Session::new(client, simulator, selection, journal)?;
    let started = Instant::now();
    (client.run)(&mut session)?;

    let (results, all) = (session.journal.results()?, Journal::whole(&path)?.results()?);
    println!("{}: {} in {:.0?}", client.name, counts(&results), started.elapsed());
    if all.len() > results.len() {
        println!("{}, with earlier runs: {}", client.name, counts(&all));
    }
    if options.markdown {
        let page = shell::workspace_root().join(PAGE);
        fs::write(&page, with_count(&fs::read_to_string(&page)?, client.name, &results)?)?;
    }
    let mut surprises = expected.surprises(&results);
    let is_absent = |start: &&str| !results.keys().any(|case| case.starts_with(start));
    let asked: Vec<&str> = match &session.selection {
        Selection::Starting(starts) => starts.iter().map(String::as_str).collect(),
        _ if is_whole => expected.cases().chain([""]).collect(),
        _ => Vec::new(),
    };
    surprises.extend(asked.into_iter().filter(is_absent).map(|it| format!("no case `{it}` ran")));
    Ok(surprises)
}

fn select(client: &Client, options: &Options, earlier: &Results) -> Selection {
    if options.sample {
        Selection::Starting(client.sample.iter().map(|&start| start.to_owned()).collect())
    } else if !options.case.is_empty() {
        Selection::Starting(options.case.clone())
    } else if options.failed {
        let failed = earlier
            .iter()
            .filter(|(_, result)| result.outcome == Outcome::Failed || !result.findings.is_empty());
        Selection::Only(failed.map(|(case, _)| case.clone()).collect())
    } else {
        Selection::Except(earlier.keys().filter(|_| options.resume).cloned().collect())
    }
}

/// Replaces the third cell of the client's row.
fn with_count(page: &str, client: &str, results: &Results) -> Result<String> {
    let count = |outcome| results.values().filter(|result| result.outcome == outcome).count();
    let passed =
        format!("{} of {}", count(Outcome::Passed), results.len() - count(Outcome::Skipped));
    let row = page.lines().find(|line| line.starts_with(&format!("| `{client}` ")));
    let row = row.with_context(|| format!("{PAGE} has no row for it"))?;
    let mut cells = Vec::from_iter(row.split(" | "));
    *cells.get_mut(2).context("its row has no count")? = &passed;
    Ok(page.replace(row, &cells.join(" | ")))
}

fn counts(results: &Results) -> String {
    let count = |outcome| results.values().filter(|result| result.outcome == outcome).count();
    let (passed, failed) = (count(Outcome::Passed), count(Outcome::Failed));
    let with_findings = results
        .values()
        .filter(|result| result.outcome == Outcome::Passed && !result.findings.is_empty());
    format!(
        "{passed} of {} passed ({:.1}%, {} with a finding), {failed} failed, and {} more were skipped",
        passed + failed,
        100.0 * passed as f64 / (passed + failed).max(1) as f64,
        with_findings.count(),
        count(Outcome::Skipped),
    )
}

#[test]
fn every_client_has_a_well_formed_list_and_a_row() {
    let page = fs::read_to_string(shell::workspace_root().join(PAGE)).unwrap();
    for client in CLIENTS {
        assert!(with_count(&page, client.name, &Results::new()).unwrap().contains("| 0 of 0 |"));
        let text = fs::read_to_string(data(&format!("{}.txt", client.name))).unwrap();
        Expected::parse(&text).unwrap();
    }
}
