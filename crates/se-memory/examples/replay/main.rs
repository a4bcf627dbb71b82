//! Replays an allocation trace through the real allocator, over addresses with no memory.
//!
//! ```text
//! cargo run --release --example replay -- crates/se-memory/data/traces/gpt2_train.trace.gz
//! ```

mod picture;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use allocator_support::script::{Script, play};
use anyhow::{Context, Result};
use clap::Parser;
use se_memory::allocator::{AllocatorOptions, Growth};

use crate::picture::{COLUMNS, Picture};

const ALIGNMENT: usize = 256;

/// Replays an allocation trace, and prints its figures as one line of JSON.
///
/// Running out of memory is a result, not a failure: `completed` is then false and the status is 0.
#[derive(Parser)]
struct Arguments {
    /// Lines of `a ID BYTES` and `f ID`, compressed with gzip or not.
    trace: PathBuf,
    /// The most memory that the allocator may hold.
    #[arg(long, value_name = "BYTES")]
    limit: Option<usize>,
    /// Use regions instead of 2 MiB pages: one as large as the limit, or without one, as needed.
    #[arg(long)]
    regions: bool,
    /// Draw the address space over time into this file.
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

impl Arguments {
    fn options(&self) -> AllocatorOptions {
        let growth = match (self.regions, self.limit) {
            (false, _) => Growth::Paged,
            (true, None) => Growth::Regions,
            (true, Some(_)) => Growth::Arena,
        };
        self.limit.into_iter().fold(AllocatorOptions::new().growth(growth), AllocatorOptions::limit)
    }
}

#[derive(serde::Serialize)]
struct Report {
    completed: bool,
    /// The operations that succeeded. The other figures cover these.
    operations: usize,
    peak_live: usize,
    peak_reserved: usize,
    maps: u64,
    unmaps: u64,
    ns_per_op: f64,
}

fn measure(script: &Script, options: AllocatorOptions) -> Report {
    let allocator = allocator_support::allocator(options);
    let mut table = script.table();
    let start = Instant::now();
    let outcome = play(
        &script.steps,
        &mut table,
        |bytes| allocator.allocate(bytes, ALIGNMENT),
        |entry| *entry = None,
    );
    let elapsed = start.elapsed();
    let operations = outcome.as_ref().map_or_else(|(index, _)| *index, |()| script.steps.len());
    if let Err((_, error)) = &outcome {
        eprintln!("operation {} of {}: {error}", operations + 1, script.steps.len());
    }
    let stats = allocator.stats();
    Report {
        completed: outcome.is_ok(),
        operations,
        peak_live: script.peak_live(operations),
        peak_reserved: stats.peak_reserved_bytes,
        maps: stats.maps,
        unmaps: stats.unmaps,
        ns_per_op: (elapsed.as_nanos() as f64 / operations.max(1) as f64 * 10.0).round() / 10.0,
    }
}

/// A second, equal run, so that the snapshots are not timed.
fn draw(script: &Script, steps: usize, options: AllocatorOptions, path: &Path) -> Result<()> {
    let allocator = allocator_support::allocator(options);
    let (mut table, mut picture) = (script.table(), Picture::default());
    for stretch in script.steps[..steps].chunks(steps.div_ceil(COLUMNS).max(1)) {
        play(
            stretch,
            &mut table,
            |bytes| allocator.allocate(bytes, ALIGNMENT),
            |entry| *entry = None,
        )
        .map_err(|(_, error)| error)?;
        picture.add(&allocator.snapshot());
    }
    std::fs::write(path, picture.to_svg(steps)?).with_context(|| path.display().to_string())
}

fn run(arguments: &Arguments, mut output: impl Write) -> Result<()> {
    let script = Script::load(&arguments.trace)?;
    let report = measure(&script, arguments.options());
    if let Some(path) = &arguments.svg {
        draw(&script, report.operations, arguments.options(), path)?;
    }
    Ok(writeln!(output, "{}", serde_json::to_string(&report)?)?)
}

fn main() -> ExitCode {
    match run(&Arguments::parse(), io::stdout()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn replay(text: &[u8], flags: &[&str]) -> Result<Value> {
        let trace = tempfile::NamedTempFile::new()?;
        std::fs::write(&trace, text)?;
        let words = ["replay", trace.path().to_str().context("a plain path")?];
        let mut output = Vec::new();
        run(&Arguments::try_parse_from(words.iter().chain(flags))?, &mut output)?;
        Ok(serde_json::from_slice(&output)?)
    }

    const TRACE: &[u8] = b"a 7 3000000\na 8 100\nf 7\na 7 5000000\n";

    #[test]
    fn each_mode_reports_its_figures() -> Result<()> {
        for (flags, completed, peak_live, peak_reserved, unmaps) in [
            (&[][..], true, 5_000_100, 8 << 20, 0),
            (&["--limit", "6291456"], true, 5_000_100, 6 << 20, 1),
            (&["--limit", "6291456", "--regions"], false, 3_000_100, 6 << 20, 0),
            (&["--limit", "0"], false, 0, 0, 0),
        ] {
            let report = replay(TRACE, flags)?;
            assert_eq!(report["completed"], completed, "{flags:?}");
            assert_eq!(report["peak_live"], peak_live, "{flags:?}");
            assert_eq!(report["peak_reserved"], peak_reserved, "{flags:?}");
            assert_eq!(report["unmaps"], unmaps, "{flags:?}");
        }
        Ok(())
    }

    #[test]
    fn the_picture_shows_live_and_cached_memory() -> Result<()> {
        let svg = tempfile::NamedTempFile::new()?;
        let flags = ["--svg", svg.path().to_str().context("a plain path")?];
        replay(TRACE, &flags)?;
        assert_eq!(std::fs::read_to_string(&svg)?.matches(r#"d="M0 "#).count(), 2);
        replay(b"# nothing\n", &flags)?;
        assert!(std::fs::read_to_string(&svg)?.contains("0 operations"));
        Ok(())
    }

    #[test]
    fn a_malformed_or_truncated_trace_gets_its_line_number() {
        let error = replay(b"a 1 8\n\nf 2\n", &[]).unwrap_err();
        assert!(
            format!("{error:#}").ends_with(": line 3: frees 2, which is not live"),
            "{error:#}"
        );
        let packed = include_bytes!("../../data/traces/resnet50_train.trace.gz");
        let error = replay(&packed[..packed.len() / 2], &[]).unwrap_err();
        assert!(format!("{error:#}").contains(": line "), "{error:#}");
    }
}
