//! The table, for a terminal, for the docs and for programs.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::keys::Target;
use super::row::Row;
use crate::shell;

const HEADINGS: [&str; 7] =
    ["Key", "Ours", "Baseline", "Ratio", "Target", "Driver calls", "Result"];
const START: &str = "<!-- cargo xtask bench --markdown writes from here -->\n";
const END: &str = "<!-- to here -->";

/// Rows that rest on a simulator say so wherever they go.
fn is_simulated(row: &Row) -> bool {
    ["overlap", "sim_digits"].contains(&row.key.name)
}

/// The share of the machine that others use while this process sleeps for a moment.
pub fn busy_share() -> Result<f64> {
    let ticks = || -> Result<[f64; 2]> {
        let stat = fs::read_to_string("/proc/stat")?;
        let all: Vec<f64> = stat.split_whitespace().skip(1).take(8).flat_map(str::parse).collect();
        let idle = all.get(3..5).context("/proc/stat has no idle time")?;
        Ok([idle.iter().sum(), all.iter().sum()])
    };
    let before = ticks()?;
    std::thread::sleep(Duration::from_millis(500));
    let after = ticks()?;
    Ok(1.0 - (after[0] - before[0]) / (after[1] - before[1]).max(1.0))
}

pub fn machine(busy_share: f64) -> Result<String> {
    let caveat = " Other programs kept it busy, so the times and their ratios are unreliable.";
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let field = |name| cpus.lines().find_map(|line| line.strip_prefix(name)?.split(": ").nth(1));
    // A virtual machine gives several generations the same name.
    let family = field("cpu family").map(|family| format!(" (family {family})"));
    let compiler = shell::output(Command::new("rustc").arg("--version"))?;
    Ok(format!(
        "Measured with no GPU, on {} cores of {}{}, with {}.{}",
        std::thread::available_parallelism()?,
        field("model name").unwrap_or(std::env::consts::ARCH),
        family.unwrap_or_default(),
        compiler.split(" (").next().unwrap_or_default().trim(),
        if busy_share > 0.25 { caveat } else { "" },
    ))
}

fn cells(row: &Row, quote: &str) -> [String; 7] {
    let label = if is_simulated(row) { " (simulated)" } else { "" };
    let has_target = row.key.target != Target::NoTarget;
    let others = row.others.iter().map(|(name, figure)| format!("; {name} {figure}"));
    [
        format!("{quote}{}{quote}{label}", row.key.name),
        row.ours.clone(),
        row.baseline.clone() + &others.collect::<String>(),
        format!("{:.2}", row.ratio),
        match row.key.target {
            Target::AtMost(most) => format!("≤ {most:.2}"),
            Target::AtLeast(least) => format!("≥ {least:.2}"),
            Target::NoTarget => "none".into(),
        },
        row.calls.map(|[ours, theirs]| format!("{ours} against {theirs}")).unwrap_or_default(),
        match row.is_met {
            true if has_target || row.calls.is_some() => "met",
            true => "",
            false => "MISSED",
        }
        .into(),
    ]
}

pub fn plain(rows: &[Row]) -> String {
    let mut lines = vec![HEADINGS.map(String::from)];
    lines.extend(rows.iter().map(|row| cells(row, "")));
    let width =
        |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
    let padded = |line: &[String; 7]| {
        let cells =
            line.iter().enumerate().map(|(column, cell)| format!("{cell:0$}", width(column)));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    lines.iter().map(padded).collect::<Vec<_>>().join("\n")
}

pub fn markdown(rows: &[Row]) -> String {
    let head = format!("| {} |\n|---|--:|--:|--:|--:|---|---|\n", HEADINGS.join(" | "));
    rows.iter().fold(head, |table, row| format!("{table}| {} |\n", cells(row, "`").join(" | ")))
}

pub fn replace_table(page: &str, table: &str) -> Result<String> {
    let parts =
        page.split_once(START).and_then(|(before, rest)| Some((before, rest.split_once(END)?.1)));
    let (before, after) = parts.with_context(|| format!("the page lacks {START:?} or {END:?}"))?;
    Ok([before, START, table, END, after].concat())
}

pub fn json(rows: &[Row]) -> Value {
    let entry = |row: &Row| {
        let target = match row.key.target {
            Target::AtMost(bound) | Target::AtLeast(bound) => Some(bound),
            Target::NoTarget => None,
        };
        let mut entry = json!({"ratio": row.ratio, "target": target, "met": row.is_met});
        if let Some([ours, baseline]) = row.calls {
            (entry["calls"], entry["baseline_calls"]) = (ours.into(), baseline.into());
        }
        if matches!(row.key.target, Target::AtLeast(_)) {
            entry["higher_is_better"] = true.into();
        }
        if is_simulated(row) {
            entry["simulated"] = true.into();
        }
        (row.key.name, entry)
    };
    rows.iter().map(entry).collect()
}

#[test]
fn the_page_has_a_place_for_the_table_and_explains_every_key() -> Result<()> {
    let page = fs::read_to_string(shell::workspace_root().join(super::PAGE))?;
    let prose = replace_table(&page, "")?;
    assert_eq!(replace_table(&replace_table(&prose, "a table\n")?, "")?, prose);
    for key in super::keys::KEYS {
        assert!(prose.contains(&format!("`{}`", key.name)), "{}", key.name);
    }
    Ok(())
}
