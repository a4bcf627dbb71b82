//! What the benchmarks wrote and printed, and each key's row made from it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use super::keys::{Key, Measure};
use super::row::{Other, Row};
use super::space::Traces;

#[derive(Default)]
pub struct Figures {
    /// The lowest median time of each criterion id, for one element where it counts them.
    nanoseconds: BTreeMap<String, f64>,
    /// The mean for a step.
    calls: BTreeMap<String, f64>,
    bytes: BTreeMap<String, f64>,
    /// The folder of its libraries.
    pub null_driver: Option<PathBuf>,
    pub traces: Traces,
    /// The most of the machine that other programs were seen to use.
    pub busy_share: f64,
}

impl Figures {
    /// Picks the lines of JSON out of a benchmark's output.
    pub fn read_lines(&mut self, output: &str) {
        for line in output.lines().flat_map(serde_json::from_str::<Value>) {
            if let Some(id) = line["id"].as_str() {
                self.calls.extend(line["calls"].as_f64().map(|calls| (id.into(), rounded(calls))));
                self.bytes.extend(line["bytes"].as_f64().map(|bytes| (id.into(), bytes)));
                line["nanoseconds"].as_f64().inspect(|&time| self.add_time(id, time));
            } else if let Some(folder) = line["null_driver"].as_str() {
                self.null_driver = Some(folder.into());
            } else {
                self.traces.read(&line);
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
            Measure::Launch(seconds) => self.with_calls(key, 1).map(|row| {
                let mut ours = self.nanoseconds.iter().filter(|(id, _)| is_of(id, key, "ours"));
                Row { is_met: row.is_met && ours.all(|(_, &time)| time < seconds * 1e9), ..row }
            }),
            Measure::TimeIfAwake(seconds) => self.against_capped_baseline(key, seconds * 1e9),
            Measure::Budget(seconds) => self.against_budget(key, seconds * 1e9),
            Measure::Rate => self.worst_input(key).map(|row| Row {
                others: row.others,
                ..Row::new(key, row.ours, row.baseline, 1.0 / row.ratio)
            }),
            Measure::Calls => self.with_calls(key, u64::MAX).and_then(|row| {
                let ratio = row.calls?[0];
                Some(Row { ratio, is_met: key.target.is_met_by(ratio), ..row })
            }),
            Measure::Bytes => self.worst_of(key, &self.bytes, |bytes| format!("{bytes:.0} B")),
            Measure::Space(space) => self.traces.row(key, space),
        };
        row.with_context(|| format!("{} gave no figure for {}", key.suite.bench, key.name))
    }

    fn worst_input(&self, key: &'static Key) -> Option<Row> {
        self.worst_of(key, &self.nanoseconds, duration)
    }

    /// Each input is compared with its own baseline, or else with the key's only one.
    fn worst_of(
        &self,
        key: &'static Key,
        figures: &BTreeMap<String, f64>,
        show: fn(f64) -> String,
    ) -> Option<Row> {
        let (ours, baseline) = (format!("{}/ours", key.name), format!("{}/baseline", key.name));
        let mut rows = Vec::new();
        for (id, &figure) in figures {
            let Some(input) = id.strip_prefix(&ours) else { continue };
            let own = figures.get(&format!("{baseline}{input}"));
            let &theirs = own.or(figures.get(&baseline))?;
            let others = self.others(key, input, theirs);
            rows.push(Row { others, ..Row::new(key, show(figure), show(theirs), figure / theirs) });
        }
        rows.into_iter().max_by(|a, b| a.ratio.total_cmp(&b.ratio))
    }

    /// The times of every side but ours and the baseline, for one input.
    fn others(&self, key: &Key, input: &str, baseline: f64) -> Vec<Other> {
        let other = |(id, &time): (&String, &f64)| {
            let side = id.strip_prefix(key.name)?.strip_prefix('/')?;
            let side = side.strip_suffix(input).unwrap_or(side);
            let is_other = !side.contains('/') && !["ours", "baseline"].contains(&side);
            let figure = after_calls(self.calls.get(id).copied(), duration(time));
            is_other.then(|| Other { name: side.into(), figure, ratio: time / baseline })
        };
        self.nanoseconds.iter().filter_map(other).collect()
    }

    fn with_calls(&self, key: &'static Key, most: u64) -> Option<Row> {
        let calls_of = |side| {
            let of_side = self.calls.iter().filter(|(id, _)| is_of(id, key, side));
            of_side.map(|(_, &calls)| calls).reduce(f64::max)
        };
        let (row, calls) = (self.worst_input(key)?, [calls_of("ours")?, calls_of("baseline")?]);
        Some(Row {
            ours: after_calls(Some(calls[0]), row.ours),
            baseline: after_calls(Some(calls[1]), row.baseline),
            calls: Some(calls),
            is_met: row.is_met && calls[0] <= most as f64,
            ..row
        })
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
}

fn is_of(id: &str, key: &Key, side: &str) -> bool {
    id.split('/').take(2).eq([key.name, side])
}

/// A mean has a trace of what is done only once in thousands of steps.
fn rounded(calls: f64) -> f64 {
    (calls * 100.0).round() / 100.0
}

fn after_calls(calls: Option<f64>, time: String) -> String {
    match calls {
        Some(1.0) => format!("1 call, {time}"),
        Some(calls) => format!("{calls} calls, {time}"),
        None => time,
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
            assert_eq!((row.calls, row.is_met), (Some([calls.into(), 8.0]), is_met));
        }
        Ok(())
    }

    #[test]
    fn a_slow_launch_or_a_low_rate_misses_its_target() -> Result<()> {
        let calls = ["ours", "baseline"]
            .map(|side| format!("{}\n", json!({"id": format!("launch/{side}"), "calls": 1})));
        for (time, is_met) in [(2900.0, true), (3100.0, false)] {
            let times = [("ours", time), ("baseline", 4800.0)];
            assert_eq!(row("launch", &times, &calls.concat())?.is_met, is_met);
            assert_eq!(row("two_threads", &times, "")?.is_met, is_met);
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
