//! Compares the backend and the simulator with real drivers, which answer much with no card.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::declarations::Sources;
use super::install::Software;
use super::{Programs, expect_planted};
use crate::shell;

/// What the `describe_driver` example prints.
#[derive(Clone, Deserialize)]
struct Driver {
    version: i32,
    exports: BTreeSet<String>,
    error_names: BTreeMap<u32, String>,
    /// By function name and then by flags.
    lookups: BTreeMap<String, Vec<Lookups>>,
}

/// What `cuGetProcAddress` answers from each CUDA version on: the names of the function that it
/// picks, or why it picks none.
type Lookups = BTreeMap<i32, Vec<String>>;

const UNKNOWN: &str = "CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND";
const TOO_NEW: &str = "CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT";

pub fn check(nvidia: &Software, programs: &Programs, sources: &Sources) -> Result<Vec<String>> {
    let libraries: Vec<_> =
        nvidia.driver_folders.iter().map(|it| it.join("libcuda.so.1")).collect();
    let mut symbols = BTreeSet::new();
    for library in &libraries {
        symbols.extend(exported_symbols(library)?);
    }
    let describe = |driver: &OsStr| -> Result<Driver> {
        let json = shell::output(programs.command("describe_driver")?.arg(driver).args(&symbols))?;
        Ok(serde_json::from_str(&json)?)
    };
    let simulator = describe("simulator".as_ref())?;
    let needed = sources.backend()?.function_names();

    let mut found = Vec::new();
    for (library, folder) in libraries.iter().zip(&nvidia.driver_folders) {
        let real = describe(library.as_ref())?;
        found.extend(compare(&needed, &simulator, &real));
        falls_back(programs, folder)?;
        println!(
            "driver {}: {} functions of the backend, {} of the simulator, {} error names",
            real.version,
            needed.len(),
            simulator.exports.len(),
            real.error_names.len(),
        );
        finds_planted_faults(needed.clone(), simulator.clone(), &real)?;
    }
    Ok(found)
}

pub fn exported_symbols(library: &Path) -> Result<Vec<String>> {
    let mut nm = Command::new("nm");
    let table = shell::output(nm.args(["--dynamic", "--defined-only"]).arg(library))?;
    let names = table.lines().filter_map(|line| line.split_whitespace().last());
    Ok(names.filter(|name| super::declarations::is_function(name)).map(str::to_owned).collect())
}

/// Runs the main job on a real driver that sees no GPU.
fn falls_back(programs: &Programs, driver_folder: &Path) -> Result<()> {
    let mut classify = programs.command("classify")?;
    classify.env("LD_LIBRARY_PATH", driver_folder).env("CUDA_VISIBLE_DEVICES", "");
    let output = classify.output().with_context(|| format!("cannot start {classify:?}"))?;
    let report = String::from_utf8_lossy(&output.stdout);
    ensure!(
        output.status.success()
            && output.stderr.is_empty()
            && report.contains("cuInit reported CUDA_ERROR_")
            && report.contains("accuracy: 1763 of 1797"),
        "{classify:?} did not fall back cleanly ({}):\n{report}{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}

fn compare(needed: &BTreeSet<String>, simulator: &Driver, real: &Driver) -> Vec<String> {
    let mut found = Vec::new();
    let mut differs = |what: String| found.push(format!("driver {}: {what}", real.version));
    // An older driver lacks some of what the simulator has.
    let is_older = real.version < simulator.version;

    for name in needed.difference(&real.exports) {
        differs(format!("the backend needs {name}, which is not exported"));
    }
    for name in simulator.exports.difference(&real.exports).filter(|_| !is_older) {
        differs(format!("only the simulator exports {name}"));
    }
    for code in BTreeSet::from_iter(simulator.error_names.keys().chain(real.error_names.keys())) {
        let (ours, theirs) = (simulator.error_names.get(code), real.error_names.get(code));
        if ours != theirs && !(is_older && theirs.is_none()) {
            differs(format!("error {code} is {theirs:?}, and in the simulator {ours:?}"));
        }
    }
    for (name, theirs) in &real.lookups {
        for (flags, (ours, theirs)) in simulator.lookups[name].iter().zip(theirs).enumerate() {
            let changes = BTreeSet::from_iter(ours.keys().chain(theirs.keys()));
            for &version in
                changes.into_iter().filter(|it| **it <= simulator.version.min(real.version))
            {
                let (ours, theirs) = (answer(ours, version), answer(theirs, version));
                let is_newer_than_driver = is_older && theirs == [UNKNOWN];
                let is_newer_than_simulator = ours == [UNKNOWN] && theirs == [TOO_NEW];
                // The simulator may have one function under two names.
                let is_same = theirs.iter().any(|name| ours.contains(name));
                if !(is_same || is_newer_than_driver || is_newer_than_simulator) {
                    differs(format!(
                        "cuGetProcAddress({name}, version {version}, flags {flags}) gives \
                         {theirs:?}, and in the simulator {ours:?}"
                    ));
                }
            }
        }
    }
    found
}

fn answer(lookups: &Lookups, version: i32) -> &[String] {
    lookups.range(..=version).next_back().map_or(&[], |(_, answer)| answer)
}

fn finds_planted_faults(
    mut needed: BTreeSet<String>,
    mut simulator: Driver,
    real: &Driver,
) -> Result<()> {
    needed.insert("cuMemAlloc_v9".into());
    simulator.error_names.insert(2, "CUDA_ERROR_MISNAMED".into());
    for (name, flags, version, picked) in
        [("cuMemAlloc", 0, 12_000, "cuMemAlloc"), ("cuLaunchKernel", 2, 7000, "cuLaunchKernel")]
    {
        let lookups = simulator.lookups.get_mut(name).context("a lookup is missing")?;
        lookups[flags].insert(version, vec![picked.into()]);
    }
    expect_planted(
        &compare(&needed, &simulator, real),
        &[
            "needs cuMemAlloc_v9",
            "CUDA_ERROR_MISNAMED",
            "cuMemAlloc, version 12000, flags 0",
            "cuLaunchKernel, version 7000, flags 2",
        ],
    )
}
