//! What the benchmarks wrote and printed, and each key's row made from it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use super::keys::{Key, Measure, Space};

#[derive(Default)]
pub struct Figures {
    /// The lowest median time of each criterion id, for one element where it counts them.
    nanoseconds: BTreeMap<String, f64>,
    calls: BTreeMap<String, u64>,
    traces: Vec<Trace>,
    /// The most of the machine that other programs were seen to use.
    pub busy_share: f64,
}

#[derive(Deserialize)]
struct Trace {
    trace: String,
    completes_under_tight_limit: bool,
    paged_efficiency: f64,
    paged_unmaps: u64,
    arena_efficiency: f64,
    xalloc_arena_efficiency: f64,
}

pub struct Row {
    pub key: &'static Key,
    pub ours: String,
    pub baseline: String,
    pub ratio: f64,
    /// Ours and the baseline's.
    pub calls: Option<[u64; 2]>,
    /// PoCL's time for the same input, and that over the baseline's.
    pub pocl: Option<(String, f64)>,
    pub is_met: bool,
}

impl Row {
    fn new(key: &'static Key, ours: String, baseline: String, ratio: f64) -> Self {
        Self { key, ours, baseline, ratio, calls: None, pocl: None, is_met: ratio <= key.target }
    }
}

impl Figures {
    /// Picks the lines of JSON out of a benchmark's output.
    pub fn read_lines(&mut self, output: &str) {
        for line in output.lines().flat_map(serde_json::from_str::<Value>) {
            if let (Some(id), Some(calls)) = (line["id"].as_str(), line["calls"].as_u64()) {
                self.calls.insert(id.into(), calls);
            } else if let (Some(id), Some(time)) =
                (line["id"].as_str(), line["nanoseconds"].as_f64())
            {
                self.add_time(id, time);
            } else if let Ok(trace) = Trace::deserialize(line) {
                // The targets are for the recorded traces, not for their variations.
                if !trace.trace.contains('~') && !trace.trace.starts_with("churn") {
                    self.traces.push(trace);
                }
            }
        }
    }

    pub fn add_time(&mut self, id: &str, nanoseconds: f64) {
        let best = self.nanoseconds.entry(id.into()).or_insert(f64::INFINITY);
        *best = best.min(nanoseconds);
    }

    pub fn read_criterion(&mut self, folder: &Path) -> Result<()> {
        if folder.ends_with("new") {
            let read = |name| -> Result<Value> {
                Ok(serde_json::from_str(&fs::read_to_string(folder.join(name))?)?)
            };
            let (about, estimates) = (read("benchmark.json")?, read("estimates.json")?);
            let id = about["full_id"].as_str().context("criterion gave no id")?;
            let median = estimates["median"]["point_estimate"].as_f64().context("no median")?;
            let elements = about["throughput"]["Elements"].as_f64().unwrap_or(1.0);
            self.add_time(id, median / elements);
            return Ok(());
        }
        fs::read_dir(folder)?.try_for_each(|entry| match entry?.path() {
            path if path.is_dir() => self.read_criterion(&path),
            _ => Ok(()),
        })
    }

    pub fn row(&self, key: &'static Key) -> Result<Row> {
        let row = match key.measure {
            Measure::Time => self.worst_input(key),
            Measure::TimeAndCalls(most) => self.with_calls(key, most),
            Measure::TimeIfAwake(seconds) => self.against_capped_baseline(key, seconds * 1e9),
            Measure::Budget(seconds) => self.against_budget(key, seconds * 1e9),
            Measure::Space(space) => self.space(key, space),
        };
        row.with_context(|| format!("{} gave no figure for {}", key.suite.bench, key.name))
    }

    /// Each input is compared with its own baseline, or else with the key's only one.
    fn worst_input(&self, key: &'static Key) -> Option<Row> {
        let (ours, baseline) = (format!("{}/ours", key.name), format!("{}/baseline", key.name));
        let mut rows = Vec::new();
        for (id, &time) in &self.nanoseconds {
            let Some(input) = id.strip_prefix(&ours) else { continue };
            let own = self.nanoseconds.get(&format!("{baseline}{input}"));
            let &theirs = own.or(self.nanoseconds.get(&baseline))?;
            let pocl = self.nanoseconds.get(&format!("{}/PoCL{input}", key.name));
            let pocl = pocl.map(|&time| (duration(time), time / theirs));
            rows.push(Row {
                pocl,
                ..Row::new(key, duration(time), duration(theirs), time / theirs)
            });
        }
        rows.into_iter().max_by(|a, b| a.ratio.total_cmp(&b.ratio))
    }

    fn with_calls(&self, key: &'static Key, most: u64) -> Option<Row> {
        let calls_of = |side| {
            let prefix = format!("{}/{side}", key.name);
            self.calls.iter().filter(|(id, _)| id.starts_with(&prefix)).map(|(_, &n)| n).max()
        };
        let (row, calls) = (self.worst_input(key)?, [calls_of("ours")?, calls_of("baseline")?]);
        Some(Row { calls: Some(calls), is_met: row.is_met && calls[0] <= most, ..row })
    }

    fn against_capped_baseline(&self, key: &'static Key, cap: f64) -> Option<Row> {
        let (row, &baseline) =
            (self.worst_input(key)?, self.nanoseconds.get(&format!("{}/baseline", key.name))?);
        Some(Row { is_met: row.is_met && baseline <= cap, ..row })
    }

    fn against_budget(&self, key: &'static Key, budget: f64) -> Option<Row> {
        let &time = self.nanoseconds.get(&format!("{}/ours", key.name))?;
        Some(Row::new(key, duration(time), duration(budget), time / budget))
    }

    fn space(&self, key: &'static Key, space: Space) -> Option<Row> {
        let (traces, count) = (self.traces.iter(), self.traces.len());
        let least = traces.clone().map(|trace| trace.paged_efficiency).reduce(f64::min)?;
        let mean = |of: fn(&Trace) -> f64| traces.clone().map(of).sum::<f64>() / count as f64;
        let live = |share: f64| format!("{:.1}% live", 100.0 * share);
        Some(match space {
            Space::TightLimit => {
                let failed = traces.filter(|trace| !trace.completes_under_tight_limit).count();
                let ratio = failed as f64 / count as f64;
                Row::new(key, format!("{failed} fail"), format!("{count} traces"), ratio)
            }
            Space::Reserved => {
                let unmaps: u64 = traces.map(|trace| trace.paged_unmaps).sum();
                let ours = format!("{}, {unmaps} unmaps", live(least));
                let row = Row::new(key, ours, live(1.0), 1.0 / least);
                Row { is_met: row.is_met && unmaps == 0, ..row }
            }
            Space::Arena => {
                let ours = mean(|trace| trace.arena_efficiency);
                let xalloc = mean(|trace| trace.xalloc_arena_efficiency);
                Row::new(key, live(ours), live(xalloc), xalloc / ours)
            }
        })
    }
}

/// With three significant digits.
fn duration(nanoseconds: f64) -> String {
    let mut units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")].into_iter();
    let (scale, unit) = units.find(|&(scale, _)| nanoseconds >= scale).unwrap_or((1.0, "ns"));
    let value = nanoseconds / scale;
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$} {unit}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::bench::keys::select;

    fn row(name: &str, times: &[(&str, f64)], output: &str) -> Result<Row> {
        let (folder, mut figures) = (tempfile::tempdir()?, Figures::default());
        for (run, (side, time)) in times.iter().enumerate() {
            let (id, new) = (format!("{name}/{side}"), folder.path().join(format!("{run}/new")));
            fs::create_dir_all(&new)?;
            let about = json!({"full_id": id, "throughput": {"Elements": 10}});
            fs::write(new.join("benchmark.json"), about.to_string())?;
            let estimates = json!({"median": {"point_estimate": time}});
            fs::write(new.join("estimates.json"), estimates.to_string())?;
        }
        figures.read_criterion(folder.path())?;
        figures.read_lines(output);
        figures.row(select(&[name.into()])?[0])
    }

    #[test]
    fn the_worst_input_counts() -> Result<()> {
        let times =
            [("ours/a", 9e3), ("baseline/a", 9e3), ("ours/b", 400.0), ("baseline/b", 200.0)];
        let row = row("allocate_free", &times, "")?;
        assert_eq!((&*row.ours, row.ratio, row.is_met), ("40.0 ns", 2.0, true));
        assert!(!self::row("infeed_small", &times, "")?.is_met, "this one has a target");
        Ok(())
    }

    #[test]
    fn each_side_keeps_its_best_round() -> Result<()> {
        let times = [("ours", 900.0), ("baseline", 200.0), ("ours", 400.0), ("baseline", 700.0)];
        assert_eq!(row("allocate_free", &times, "")?.ratio, 2.0);
        Ok(())
    }

    #[test]
    fn a_call_too_many_misses_the_target_however_fast() -> Result<()> {
        for (calls, is_met) in [(1, true), (2, false)] {
            let lines = [("launch/ours", calls), ("launch/baseline", 8)]
                .map(|(id, calls)| format!("noise\n{}\n", json!({"id": id, "calls": calls})));
            let row = row("launch", &[("ours", 1.0), ("baseline", 9.0)], &lines.concat())?;
            assert_eq!((row.calls, row.is_met), (Some([calls, 8]), is_met));
        }
        Ok(())
    }

    #[test]
    fn a_round_trip_that_had_to_wait_for_a_core_proves_nothing() -> Result<()> {
        for (baseline, is_met) in [(3e3, true), (3e7, false)] {
            assert_eq!(
                row("execute", &[("ours", 2e4), ("baseline", baseline)], "")?.is_met,
                is_met
            );
        }
        Ok(())
    }

    #[test]
    fn a_missing_figure_or_an_unknown_key_is_an_error() {
        for name in ["execute", "launch", "arena", "no_such_key"] {
            assert!(row(name, &[("ours", 1.0)], "").is_err(), "{name}");
        }
    }
}
