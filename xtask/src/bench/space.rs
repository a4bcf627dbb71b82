//! The allocator's use of space on each trace, and the rows and the table made from it.

use serde::Deserialize;
use serde_json::Value;

use super::keys::Key;
use super::row::Row;

#[derive(Clone, Copy)]
pub enum Space {
    PagedWorst,
    PagedRandom,
    RegionsWorst,
    TightLimit,
    Reserved,
    Arena,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Recorded,
    Perturbed,
    Random,
}

/// Of one run in a new pool.
#[derive(Deserialize)]
struct Cost {
    /// Peak live bytes over peak reserved bytes.
    share: f64,
    calls: u64,
}

/// Of a pool in which the trace has been repeated until it reached no driver.
#[derive(Deserialize)]
struct Warm {
    share: f64,
    runs: u64,
}

#[derive(Deserialize)]
struct Trace {
    trace: String,
    kind: Kind,
    is_held_out: bool,
    paged: Cost,
    only_growing: Cost,
    regions: Cost,
    warm: Option<Warm>,
    fits_tight_limit: bool,
    arena: f64,
    xalloc_arena: f64,
}

#[derive(Default)]
pub struct Traces(Vec<Trace>);

fn least(traces: &[&Trace], share: impl Fn(&Trace) -> f64) -> Option<f64> {
    traces.iter().map(|trace| share(trace)).reduce(f64::min)
}

fn mean(traces: &[&Trace], share: impl Fn(&Trace) -> f64) -> Option<f64> {
    let sum = traces.iter().map(|trace| share(trace)).reduce(|sum, share| sum + share)?;
    Some(sum / traces.len() as f64)
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

impl Traces {
    /// Keeps a line of a benchmark's output, if it describes a trace.
    pub fn read(&mut self, line: &Value) {
        self.0.extend(Trace::deserialize(line).ok());
    }

    fn select(&self, is_wanted: impl Fn(&Trace) -> bool) -> Vec<&Trace> {
        self.0.iter().filter(|trace| is_wanted(trace)).collect()
    }

    pub fn row(&self, key: &'static Key, space: Space) -> Option<Row> {
        let models = self.select(|trace| trace.kind != Kind::Random);
        let live = |share| format!("{} live", percent(share));
        let paged = |traces: &[&Trace]| {
            let share = least(traces, |trace| trace.paged.share)?;
            let repeated = least(traces, |trace| trace.warm.as_ref().map_or(1.0, |it| it.share))?;
            let ours = format!("{} ({} repeated)", live(share), percent(repeated));
            Some(Row::new(key, ours, live(1.0), share))
        };
        match space {
            Space::PagedWorst => paged(&models),
            Space::PagedRandom => paged(&self.select(|trace| trace.kind == Kind::Random)),
            Space::RegionsWorst => least(&models, |trace| trace.regions.share)
                .map(|share| Row::new(key, live(share), live(1.0), share)),
            Space::TightLimit => {
                let ratio = mean(&models, |trace| f64::from(!trace.fits_tight_limit))?;
                let failed = models.iter().filter(|trace| !trace.fits_tight_limit).count();
                let all = format!("{} traces", models.len());
                Some(Row::new(key, format!("{failed} fail"), all, ratio))
            }
            Space::Reserved => {
                let recorded = self.select(|trace| trace.kind == Kind::Recorded);
                let share = least(&recorded, |trace| trace.only_growing.share)?;
                let perturbed = least(&models, |trace| trace.only_growing.share)?;
                let ours = format!("{} ({} perturbed)", live(share), percent(perturbed));
                Some(Row::new(key, ours, live(1.0), 1.0 / share))
            }
            Space::Arena => {
                let ours = mean(&models, |trace| trace.arena)?;
                let xalloc = mean(&models, |trace| trace.xalloc_arena)?;
                Some(Row::new(key, live(ours), live(xalloc), xalloc / ours))
            }
        }
    }

    /// Two lines for each family of traces: the worst of those that were tuned on, and of the rest.
    pub fn markdown(&self) -> Option<String> {
        let groups = self.0.chunk_by(|a, b| (&a.trace, a.is_held_out) == (&b.trace, b.is_held_out));
        let lines = groups.map(|group| line(&Vec::from_iter(group))).collect::<Option<String>>()?;
        let head = "| Trace | Forms | Default | Repeated | Only growing | Regions | Arena | `xalloc` |\n\
            |---|---|--:|--:|--:|--:|--:|--:|\n";
        (!lines.is_empty()).then(|| format!("{head}{lines}"))
    }
}

fn line(traces: &[&Trace]) -> Option<String> {
    let cost = |of: fn(&Trace) -> &Cost| {
        let calls = traces.iter().map(|trace| of(trace).calls).max()?;
        Some(format!("{} ({calls})", percent(least(traces, |trace| of(trace).share)?)))
    };
    let warm = traces.iter().map(|trace| trace.warm.as_ref()).collect::<Option<Vec<_>>>();
    let warm = warm.map_or("never warm".into(), |all| {
        let share = all.iter().map(|warm| warm.share).fold(1.0, f64::min);
        let runs = all.iter().map(|warm| warm.runs).max().unwrap_or(0);
        format!("{} after {runs}", percent(share))
    });
    let first = traces.first()?;
    let cells = [
        format!("`{}`", first.trace),
        format!("{} {}", traces.len(), if first.is_held_out { "held out" } else { "tuned on" }),
        cost(|trace| &trace.paged)?,
        warm,
        cost(|trace| &trace.only_growing)?,
        cost(|trace| &trace.regions)?,
        percent(least(traces, |trace| trace.arena)?),
        percent(least(traces, |trace| trace.xalloc_arena)?),
    ];
    Some(format!("| {} |\n", cells.join(" | ")))
}

#[test]
fn the_worst_trace_counts_whether_or_not_it_was_tuned_on() -> anyhow::Result<()> {
    let mut traces = Traces::default();
    assert_eq!(traces.markdown(), None);
    for (kind, is_held_out, share, calls) in [
        ("recorded", false, 0.99, 30),
        ("perturbed", false, 0.97, 20),
        ("perturbed", true, 0.95, 10),
    ] {
        let (cost, warm) = (serde_json::json!({"share": share, "calls": calls}), !is_held_out);
        traces.read(&serde_json::json!({
            "trace": "model", "kind": kind, "is_held_out": is_held_out,
            "paged": cost, "only_growing": cost, "regions": cost,
            "warm": warm.then(|| serde_json::json!({"share": 0.9, "runs": calls})),
            "fits_tight_limit": true, "arena": 0.8, "xalloc_arena": 0.7,
        }));
    }
    let key = super::keys::select(&["paged_worst".into()])?[0];
    let row = traces.row(key, Space::PagedWorst).expect("three traces");
    assert_eq!((row.ratio, row.is_met), (0.95, false));
    assert!(traces.row(key, Space::PagedRandom).is_none());
    let table = traces.markdown().expect("a table");
    assert!(table.contains("| `model` | 2 tuned on | 97.0% (30) | 90.0% after 30 |"), "{table}");
    assert!(table.contains("| `model` | 1 held out | 95.0% (10) | never warm |"), "{table}");
    Ok(())
}
