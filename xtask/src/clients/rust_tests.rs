//! Builds a crate's tests, and runs each in a process of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::programs;
use super::session::Session;
use crate::{install, shell};

/// `cargo test` for the crate in `folder`, which has its own target folder.
pub fn cargo_test(folder: &Path) -> Command {
    let mut cargo = shell::cargo();
    cargo.args(["test", "--quiet"]).current_dir(folder);
    cargo.env("CARGO_TARGET_DIR", folder.join("target")).env("CARGO_PROFILE_DEV_DEBUG", "false");
    cargo.env("CARGO_INCREMENTAL", "0").env("RUSTFLAGS", "--cap-lints=allow");
    cargo
}

/// Runs the unit tests, also those that are ignored because they need a process to themselves.
pub fn run_unit_tests(session: &Session, folder: &Path, cargo_test: Command) -> Result<()> {
    run_some_unit_tests(session, folder, cargo_test, |_| true)
}

pub fn run_some_unit_tests(
    session: &Session,
    folder: &Path,
    mut cargo_test: Command,
    is_wanted: fn(&str) -> bool,
) -> Result<()> {
    #[derive(Deserialize)]
    struct Artifact {
        executable: PathBuf,
    }
    cargo_test.args(["--lib", "--no-run", "--message-format=json-render-diagnostics"]);
    let messages = shell::output(&mut cargo_test)?;
    let built = messages.lines().find_map(|line| serde_json::from_str::<Artifact>(line).ok());
    let program = built.context("cargo built no tests")?.executable;

    let mut list = Command::new(&program);
    list.args(["--list", "--format=terse"]).env("LD_LIBRARY_PATH", session.simulator_libraries()?);
    let list = shell::output(&mut list)?;
    let cases = list.lines().filter_map(|line| line.strip_suffix(": test"));
    for case in cases.filter(|case| is_wanted(case)) {
        let mut test = Command::new(&program);
        test.args(["--include-ignored", "--nocapture", "--exact", case]).current_dir(folder);
        programs::run(session, case, &test)?;
    }
    Ok(())
}

/// Runs the examples in the documentation that are meant to run and to succeed.
pub fn run_doc_tests(session: &Session, folder: &Path, mut cargo_test: Command) -> Result<()> {
    let built = folder.join("target/doc-tests");
    let list = built.join("list.txt");
    install::once(&built, "", || {
        // Only an unstable option of rustdoc keeps the programs.
        let flags = ["--cap-lints=allow", "-Zunstable-options", "--no-run", "--persist-doctests"];
        let flags = format!("{}\x1f{}", flags.join("\x1f"), built.display());
        cargo_test.env("RUSTC_BOOTSTRAP", "1").env("CARGO_ENCODED_RUSTDOCFLAGS", flags);
        // An example that does not compile fails later, as a case.
        cargo_test.arg("--doc").output()?;
        Ok(fs::write(&list, shell::output(cargo_test.args(["--", "--list"]))?)?)
    })?;
    for case in fs::read_to_string(list)?.lines().filter_map(|line| line.strip_suffix(": test")) {
        // A case is called `FILE - ITEM (line N)`, after the line that opens its block.
        let place = case.split_once(' ').zip(case.trim_end_matches(')').rsplit_once(' '));
        let ((file, _), (_, line)) = place.with_context(|| format!("cannot read `{case}`"))?;
        let source = fs::read_to_string(folder.join(file))?;
        let opening = source.lines().nth(line.parse::<usize>()? - 1).unwrap_or_default();
        if opening.ends_with("```") || opening.ends_with("```rust") {
            let name = format!("{}_{line}_0/rust_out", file.replace(['/', '.'], "_"));
            programs::run(session, case, Command::new(built.join(name)).current_dir(folder))?;
        }
    }
    Ok(())
}
