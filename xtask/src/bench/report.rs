//! The table, for a terminal and for programs.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::keys::{Key, Target};
use super::row::Row;
use crate::shell;

pub const HEADINGS: [&str; 6] = ["Key", "Ours", "Baseline", "Ratio", "Target", "Result"];

/// Rows that rest on a simulator say so wherever they go.
fn is_simulated(key: &Key) -> bool {
    ["overlap", "sim_digits", "flat_sim_gather", "flat_sim_executions"].contains(&key.name)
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

pub fn title(key: &Key, quote: &str) -> String {
    format!("{quote}{}{quote}{}", key.name, if is_simulated(key) { " (simulated)" } else { "" })
}

/// Those after the title.
pub fn cells(row: &Row) -> [String; 5] {
    let has_target = row.key.target != Target::Any;
    let others = row.others.iter().map(|other| format!("; {} {}", other.name, other.figure));
    [
        row.ours.clone(),
        row.baseline.clone() + &others.collect::<String>(),
        format!("{:.2}", row.ratio),
        match row.key.target {
            Target::AtMost(most) => format!("≤ {most:.2}"),
            Target::AtLeast(least) => format!("≥ {least:.2}"),
            Target::Any => "none".into(),
        },
        match row.is_met {
            true if has_target || row.calls.is_some() => "met",
            true => "",
            false => "MISSED",
        }
        .into(),
    ]
}

pub fn plain(rows: &[Row]) -> String {
    let mut lines = vec![HEADINGS.map(String::from).to_vec()];
    lines.extend(rows.iter().map(|row| [&[title(row.key, "")][..], &cells(row)].concat()));
    let width =
        |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
    let padded = |line: &Vec<String>| {
        let cells =
            line.iter().enumerate().map(|(column, cell)| format!("{cell:0$}", width(column)));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    lines.iter().map(padded).collect::<Vec<_>>().join("\n")
}

pub fn json(rows: &[Row]) -> Value {
    let entry = |row: &Row| {
        let target = match row.key.target {
            Target::AtMost(bound) | Target::AtLeast(bound) => Some(bound),
            Target::Any => None,
        };
        let mut entry = json!({"ratio": row.ratio, "target": target, "met": row.is_met});
        if let Some([ours, baseline]) = row.calls {
            (entry["calls"], entry["baseline_calls"]) = (ours.into(), baseline.into());
        }
        for other in &row.others {
            entry["others"][&other.name] = json!({"figure": other.figure, "ratio": other.ratio});
        }
        if matches!(row.key.target, Target::AtLeast(_)) {
            entry["higher_is_better"] = true.into();
        }
        if is_simulated(row.key) {
            entry["simulated"] = true.into();
        }
        (row.key.name, entry)
    };
    rows.iter().map(entry).collect()
}
