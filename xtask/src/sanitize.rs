//! The tests under AddressSanitizer, with leak checking.
//!
//! It watches the heap and the stacks. Pooled device memory is beyond it, and is the simulator's and
//! the model checker's to watch.

mod coverage;
mod exceptions;

use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::exceptions::{EXCEPTIONS, Exception, Treatment, is_named};
use crate::shell;

const FLAGS: [&str; 3] = [
    "-Zsanitizer=address",
    "-Cforce-frame-pointers=yes",
    // The simulated driver's shared library finds the sanitizer in the program that loads it.
    "-Clink-arg=-Wl,--export-dynamic-symbol=__asan_*",
];

#[derive(clap::Args)]
pub struct Options {
    /// The crates to test. The default is each that has unsafe code or is built on one that has.
    #[arg(short, long, value_name = "CRATE")]
    package: Vec<String>,
}

pub fn run(options: Options) -> Result<()> {
    let crates = if options.package.is_empty() { coverage::exposed()? } else { options.package };
    let suite = Suite { target: host_target()?, crates };
    // This also builds the examples, which some tests start.
    shell::run(suite.cargo().arg("--no-run"))?;

    let listing = shell::output(suite.tests().arg("--list"))?;
    let tests: Vec<_> = listing.lines().filter_map(|line| line.strip_suffix(": test")).collect();
    let exceptions: Vec<_> =
        EXCEPTIONS.iter().filter(|it| suite.crates.iter().any(|name| name == it.package)).collect();
    let (mut unchecked, mut not_run, mut stale) = (Vec::new(), Vec::new(), Vec::new());
    for exception in &exceptions {
        for name in exception.tests {
            let named: Vec<_> = tests.iter().copied().filter(|test| is_named(test, name)).collect();
            if named.is_empty() {
                stale.push(name);
            }
            match exception.treatment {
                Treatment::MayLeak => unchecked.extend(named),
                Treatment::NotRun => not_run.extend(named),
            }
        }
    }
    ensure!(stale.is_empty(), "these are excused, but there are no such tests: {stale:?}");
    let checked = tests.len() - unchecked.len() - not_run.len();
    ensure!(checked > 0, "there is no test to run");

    let skips = unchecked.iter().chain(&not_run).flat_map(|test| ["--skip", test]);
    let mut outcome = shell::run(suite.tests().env("ASAN_OPTIONS", asan(true)).args(skips));
    if !unchecked.is_empty() {
        let leaking = shell::run(suite.tests().env("ASAN_OPTIONS", asan(false)).args(&unchecked));
        outcome = outcome.and(leaking);
    }

    println!("\nUnder AddressSanitizer: {}", suite.crates.join(", "));
    for Exception { package, tests, treatment, reason } in exceptions {
        tests.iter().for_each(|test| println!("{treatment}: {package} {test}: {reason}"));
    }
    println!("not run: the examples in the documentation");
    outcome.context("a test failed, or the sanitizer found a fault")?;
    let (unchecked, not_run) = (unchecked.len(), not_run.len());
    println!("{checked} tests clean, {unchecked} more without the leak check, {not_run} not run");
    Ok(())
}

fn asan(detect_leaks: bool) -> String {
    // Tests ask for more memory than there is, and expect an error.
    format!("detect_leaks={detect_leaks}:allocator_may_return_null=1")
}

struct Suite {
    target: String,
    crates: Vec<String>,
}

impl Suite {
    fn cargo(&self) -> Command {
        let mut command = shell::cargo();
        // Naming the target keeps build scripts and macros uninstrumented.
        command.args(["test", "--all-features", "--no-fail-fast", "--target", &self.target]);
        command.args(self.crates.iter().flat_map(|name| ["--package", name]));
        command.env("CARGO_TARGET_DIR", shell::target_dir().join("sanitize"));
        // The stable toolchain ships the sanitizer, but not the flag.
        command.env("RUSTC_BOOTSTRAP", "1");
        command.env("CARGO_ENCODED_RUSTFLAGS", FLAGS.join("\x1f"));
        command
    }

    /// Takes the harness's arguments next.
    fn tests(&self) -> Command {
        let mut command = self.cargo();
        command.args(["--tests", "--", "--exact", "--format=terse"]);
        let suppressions = shell::workspace_root().join("xtask/src/sanitize/leaks.supp");
        let options = format!("suppressions='{}':print_suppressions=0", suppressions.display());
        command.env("LSAN_OPTIONS", options);
        command
    }
}

fn host_target() -> Result<String> {
    let about = shell::output(shell::cargo().args(["--version", "--verbose"]))?;
    let host = about.lines().find_map(|line| line.strip_prefix("host: "));
    Ok(host.context("cargo does not name its host")?.to_owned())
}
