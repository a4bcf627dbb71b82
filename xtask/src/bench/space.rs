//! The allocator's use of space on each trace, and the rows made from it.

use serde::Deserialize;
use serde_json::Value;

use super::keys::Key;
use super::row::Row;

#[derive(Clone, Copy)]
pub enum Space {
    TightLimit,
    Reserved,
    Arena,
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

#[derive(Default)]
pub struct Traces(Vec<Trace>);

impl Traces {
    /// Keeps a line of a benchmark's output, if it describes a trace.
    pub fn read(&mut self, line: &Value) {
        let recorded =
            |trace: &Trace| !trace.trace.contains('~') && !trace.trace.starts_with("churn");
        self.0.extend(Trace::deserialize(line).ok().filter(recorded));
    }

    pub fn row(&self, key: &'static Key, space: Space) -> Option<Row> {
        let (traces, count) = (self.0.iter(), self.0.len());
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
