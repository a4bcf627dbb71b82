//! Gathers what the simulator says in every process and under every seed, and prints each thing once.

use std::collections::BTreeSet;
use std::fmt::Arguments;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result};
use cpp_demangle::{DemangleOptions, Symbol};
use cuda_sim::__private::Record;

pub fn say(message: Arguments<'_>) {
    // One write, so that the program's output cannot split it. A closed stderr is no reason to stop.
    let _ = io::stderr().write_all(format!("cuda-sim: {message}\n").as_bytes());
}

/// Gives C++ kernels the names that they have in the source.
fn demangled(text: &str) -> String {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let readable = |piece: &str| {
        let (name, rest) = piece.split_at(piece.trim_end_matches(|it| !is_in_name(it)).len());
        let symbol = Symbol::new(name).ok().filter(|_| name.starts_with("_Z"))?;
        Some(
            symbol
                .demangle_with_options(&DemangleOptions::new().no_params().no_return_type())
                .ok()?
                + rest,
        )
    };
    text.split_inclusive(|it| !is_in_name(it))
        .map(|it| readable(it).unwrap_or(it.to_owned()))
        .collect()
}

pub struct Collector {
    records: BufReader<File>,
    /// The start of a record that is still being written.
    line: Vec<u8>,
    json: Option<File>,
    findings: BTreeSet<String>,
    warnings: BTreeSet<String>,
    saw_driver: bool,
}

impl Collector {
    /// Makes the file at `records`, for the processes to append to.
    pub fn new(records: &Path, json: Option<&Path>) -> Result<Self> {
        let create = |path: &Path| {
            File::create(path).with_context(|| format!("cannot write to {}", path.display()))
        };
        create(records)?;
        Ok(Self {
            records: BufReader::new(File::open(records)?),
            line: Vec::new(),
            json: json.map(create).transpose()?,
            findings: BTreeSet::new(),
            warnings: BTreeSet::new(),
            saw_driver: false,
        })
    }

    pub fn findings(&self) -> usize {
        self.findings.len()
    }

    pub fn warnings(&self) -> usize {
        self.warnings.len()
    }

    /// Whether any process initialized the simulated driver.
    pub fn saw_driver(&self) -> bool {
        self.saw_driver
    }

    /// Prints what is new.
    pub fn catch_up(&mut self) -> Result<()> {
        while self.records.read_until(b'\n', &mut self.line)? > 0 && self.line.ends_with(b"\n") {
            let record = serde_json::from_slice(&std::mem::take(&mut self.line));
            match record.context("a process left a damaged record: is the disk full?")? {
                Record::Started => self.saw_driver = true,
                Record::Warning(warning) => {
                    if self.warnings.insert(warning.clone()) {
                        say(format_args!("warning: {}", demangled(&warning)));
                    }
                }
                Record::Finding(identity, finding) => {
                    if self.findings.insert(identity) {
                        let text = demangled(&format!("{finding:#}"));
                        say(format_args!("{text}\n    replay: --seed {}", finding.seed));
                        if let Some(json) = &mut self.json {
                            let line = serde_json::to_string(&finding)? + "\n";
                            json.write_all(line.as_bytes()).context("cannot write the JSON")?;
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
