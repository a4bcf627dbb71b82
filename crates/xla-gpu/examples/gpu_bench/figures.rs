//! Each side's times, as a table and as JSON.

use std::fmt;

use anyhow::{Context, Result};
use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub enum Side {
    Ours,
    Driver,
    Cudarc,
    CudarcUntracked,
    Pytorch,
}

const SIDE_NAMES: [&str; 5] = ["ours", "driver", "cudarc", "cudarc_untracked", "pytorch"];

#[derive(Clone, Copy)]
pub enum Unit {
    Nanoseconds,
    GigabytesPerSecond,
}

struct Row {
    key: &'static str,
    unit: Unit,
    /// The best time for one operation, by side.
    seconds: [Option<f64>; SIDE_NAMES.len()],
}

pub struct Figures {
    copy_bytes: usize,
    rows: Vec<Row>,
    /// An item's time through upload, kernel and download, over the slowest stage's alone.
    pub overlap: f64,
}

impl Figures {
    pub fn new(copy_bytes: usize) -> Self {
        Self { copy_bytes, rows: Vec::new(), overlap: f64::NAN }
    }

    pub fn add_row(&mut self, key: &'static str, unit: Unit) {
        self.rows.push(Row { key, unit, seconds: Default::default() });
    }

    pub fn add_time(&mut self, key: &str, side: Side, seconds: f64) -> Result<()> {
        let row = self.rows.iter_mut().find(|row| row.key == key);
        let best = &mut row.with_context(|| format!("{key} is no row"))?.seconds[side as usize];
        *best = Some(best.map_or(seconds, |best| best.min(seconds)));
        Ok(())
    }

    pub fn seconds(&self, key: &str, side: Side) -> Result<f64> {
        let row = self.rows.iter().find(|row| row.key == key);
        row.and_then(|row| row.seconds[side as usize]).with_context(|| format!("{key} has no time"))
    }

    /// The row's unit, and each side's figure in it.
    fn convert(&self, row: &Row) -> (&str, [Option<f64>; SIDE_NAMES.len()]) {
        let each = |convert: &dyn Fn(f64) -> f64| row.seconds.map(|seconds| seconds.map(convert));
        match row.unit {
            Unit::Nanoseconds => ("ns", each(&|seconds| seconds * 1e9)),
            Unit::GigabytesPerSecond => ("GB/s", each(&|it| self.copy_bytes as f64 / it / 1e9)),
        }
    }

    pub fn to_json(&self) -> Result<Value> {
        let ratio = |[(a, of_a), (b, of_b)]: [(&str, Side); 2]| {
            anyhow::Ok(self.seconds(a, of_a)? / self.seconds(b, of_b)?)
        };
        let mut json = json!({
            "launch_ratio": ratio([("launch", Side::Ours), ("launch", Side::Driver)])?,
            "infeed_share": ratio([("pinned_upload", Side::Driver), ("infeed", Side::Ours)])?,
            "overlap": self.overlap,
        });
        for row in &self.rows {
            let (unit, figures) = self.convert(row);
            json[row.key]["unit"] = unit.into();
            for (side, figure) in SIDE_NAMES.into_iter().zip(figures) {
                json[row.key][side] = figure.into();
            }
        }
        Ok(json)
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |side: &str| side.len().max(9) + 2;
        write!(f, "{:24}", "")?;
        SIDE_NAMES.iter().try_for_each(|side| write!(f, "{side:>0$}", width(side)))?;
        for row in &self.rows {
            let (unit, figures) = self.convert(row);
            write!(f, "\n{:19}{unit:>5}", row.key)?;
            for (side, figure) in SIDE_NAMES.into_iter().zip(figures) {
                let figure = figure.map_or("-".into(), |figure| format!("{figure:.1}"));
                write!(f, "{figure:>0$}", width(side))?;
            }
        }
        write!(f, "\nupload, kernel and download take {:.2} x the slowest alone", self.overlap)
    }
}

#[test]
fn each_side_keeps_its_best_time_and_an_absent_one_has_no_figure() -> Result<()> {
    let mut figures = Figures::new(1_000_000_000);
    figures.add_row("launch", Unit::Nanoseconds);
    figures.add_row("pinned_upload", Unit::GigabytesPerSecond);
    figures.add_row("infeed", Unit::GigabytesPerSecond);
    for (key, side, seconds) in [
        ("launch", Side::Ours, 0.75),
        ("launch", Side::Ours, 2.0),
        ("launch", Side::Driver, 0.5),
        ("pinned_upload", Side::Driver, 0.125),
        ("infeed", Side::Ours, 0.25),
    ] {
        figures.add_time(key, side, seconds)?;
    }
    let json = figures.to_json()?;
    assert_eq!(
        [&json["launch_ratio"], &json["infeed_share"], &json["infeed"]["ours"]],
        [1.5, 0.5, 4.0]
    );
    assert_eq!(
        (&json["launch"]["ours"], &json["launch"]["pytorch"]),
        (&json!(7.5e8), &Value::Null)
    );
    let table = figures.to_string();
    let words = |line| Vec::from_iter(table.lines().nth(line).unwrap().split_whitespace());
    assert_eq!(words(2), ["pinned_upload", "GB/s", "-", "8.0", "-", "-", "-"]);
    Ok(())
}
