//! The figures in the docs. Each block between two markers is written here, and nowhere else.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::keys::KEYS;
use super::report;
use super::row::Row;
use crate::shell;

const PERFORMANCE: &str = "docs/performance.md";
const README: &str = "README.md";
const END: &str = "<!-- end -->";

/// The keys that other bindings are measured on, and the work of each.
pub const STEPS: [(&str, &str); 5] = [
    ("launch", "Launch with three buffers"),
    ("alloc_launch_drop", "Allocate, launch, drop"),
    ("pipeline_step", "Upload, launch on a second stream, download"),
    ("pipeline_fresh", "The same into a fresh buffer"),
    ("decode_step", "Replay a graph, download 4 bytes, wait"),
];
const PEERS: [&str; 3] = ["cudarc untracked", "cuda-core", "cuda-async"];

/// Each with its work and its baseline.
const HEADLINES: [(&str, &str, &str); 4] = [
    (
        "paged_worst",
        "Device memory that is in use at the peak of one run, on the worst trace",
        "all of it",
    ),
    ("two_threads", "Allocate, launch and drop on two threads", "one thread"),
    ("vm_matmul", "A CUDA matrix product on the CPU", "C"),
    ("generate", "A token of SmolLM2-135M, from CUDA kernels on the CPU", "candle's CPU code"),
];

/// A table's line: its first cell, and the others if they were measured.
type Line = (String, Option<Vec<String>>);

/// Rewrites what `rows` cover. The rest stays, if it is from the same machine.
pub fn write(machine: &str, rows: &[Row], traces: Option<String>) -> Result<()> {
    let row = |name: &str| rows.iter().find(|row| row.key.name == name);
    let steps = STEPS.map(|(key, work)| (work.to_owned(), row(key).map(step_cells)));
    let steps_head =
        format!("| Step | Ours | cudarc | {} |\n|---{}|", PEERS.join(" | "), "|--:".repeat(5));
    let headlines = HEADLINES.map(|(key, work, baseline)| {
        let cells = |row: &Row| vec![row.ours.clone(), format!("{} ({baseline})", row.baseline)];
        (work.to_owned(), row(key).map(cells))
    });
    let others = KEYS.iter().filter(|key| !key.has_other_bindings());
    let others =
        Vec::from_iter(others.map(|key| {
            (report::title(key, "`"), row(key.name).map(|row| report::cells(row).into()))
        }));
    let others_head = format!("| {} |\n|---|--:|--:|--:|--:|---|", report::HEADINGS.join(" | "));

    replace(PERFORMANCE, "machine", |old| {
        let is_whole = rows.len() == KEYS.len();
        ensure!(is_whole || old.trim() == machine, "measure every key, since the rest say: {old}");
        Ok(format!("{machine}\n"))
    })?;
    replace(PERFORMANCE, "figures", |old| Ok(table(old, &others_head, &others)))?;
    replace(PERFORMANCE, "traces", |old| Ok(traces.unwrap_or_else(|| old.into())))?;
    replace(README, "headlines", |old| {
        Ok(table(old, "| | Ours | Beside |\n|---|--:|--:|", &headlines))
    })?;
    [PERFORMANCE, README]
        .iter()
        .try_for_each(|page| replace(page, "steps", |old| Ok(table(old, &steps_head, &steps))))
}

fn step_cells(row: &Row) -> Vec<String> {
    let peer = |name| row.others.iter().find(|other| other.name == name);
    let peers = PEERS.map(|name| peer(name).map(|it| it.figure.clone()).unwrap_or_default());
    let ours = format!("{}{}", row.ours, if row.is_met { "" } else { " MISSED" });
    [ours, row.baseline.clone()].into_iter().chain(peers).collect()
}

fn table(old: &str, head: &str, lines: &[Line]) -> String {
    let line = |(first, cells): &Line| match cells {
        Some(cells) => Some(format!("| {first} | {} |", cells.join(" | "))),
        None => old.lines().find(|it| it.starts_with(&format!("| {first} |"))).map(String::from),
    };
    lines.iter().filter_map(line).fold(format!("{head}\n"), |table, line| table + &line + "\n")
}

/// The text before a block's contents, those, and the text after.
fn split<'a>(page: &'a str, block: &str) -> Result<[&'a str; 3]> {
    let marker = format!("<!-- cargo xtask bench --markdown: {block} -->\n");
    let start = page.find(&marker).with_context(|| format!("no {marker}"))? + marker.len();
    let end =
        start + page[start..].find(END).with_context(|| format!("no {END} after {marker}"))?;
    Ok([&page[..start], &page[start..end], &page[end..]])
}

fn replace(page: &str, block: &str, new: impl FnOnce(&str) -> Result<String>) -> Result<()> {
    let path = shell::workspace_root().join(page);
    let text = fs::read_to_string(&path)?;
    let [before, old, after] = split(&text, block).context(page.to_owned())?;
    Ok(fs::write(path, [before, &new(old)?, after].concat())?)
}

#[test]
fn a_line_that_was_not_measured_stays_unless_its_key_is_gone() {
    let lines = [("a".into(), None), ("b".into(), Some(vec!["3".into()])), ("c".into(), None)];
    let old = "head\n| b | 2 |\n| gone | 0 |\n| a | 1 |\n";
    assert_eq!(table(old, "head", &lines), "head\n| a | 1 |\n| b | 3 |\n");
}

#[test]
fn the_pages_have_every_block_and_explain_every_key() -> Result<()> {
    let read = |page| fs::read_to_string(shell::workspace_root().join(page));
    let (readme, mut prose) = (read(README)?, read(PERFORMANCE)?);
    split(&readme, "steps").and(split(&readme, "headlines"))?;
    for block in ["machine", "steps", "figures", "traces"] {
        let [before, _, after] = split(&prose, block)?;
        prose = [before, after].concat();
    }
    for key in KEYS {
        assert!(prose.contains(&format!("`{}`", key.name)), "{}", key.name);
    }
    Ok(())
}
