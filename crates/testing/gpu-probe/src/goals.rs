//! What the benchmarks must reach on a GPU.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::generate::BATCHES;
use crate::report::Data;

#[derive(Deserialize, Serialize)]
pub struct Goal {
    name: String,
    /// `None` if it was not measured.
    ratio: Option<f64>,
    target: f64,
    /// `met`, `MISSED` or `not measured`.
    result: String,
}

/// `figures` is the data of the benchmarks' jobs.
pub fn judge(figures: &Data) -> Vec<Goal> {
    let goal = |name: &str, ratio: Option<f64>, meets: fn(&f64, &f64) -> bool, target| {
        let result =
            ratio.map_or("not measured", |it| if meets(&it, &target) { "met" } else { "MISSED" });
        Goal { name: name.into(), ratio, target, result: result.into() }
    };
    let figure = |key| figures.get(key)?.as_f64();
    let idle = |batch| figures.get(&format!("batch_{batch}"))?["idle_share"].as_f64();
    let worst_idle = BATCHES.into_iter().try_fold(0.0, |worst, it| Some(idle(it)?.max(worst)));
    vec![
        goal("infeed_share", figure("infeed_share"), f64::ge, 0.95),
        goal("launch_ratio", figure("launch_ratio"), f64::le, 1.05),
        goal("idle_share", worst_idle, f64::lt, 0.02),
    ]
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, ratio, target, result } = self;
        let ratio = ratio.map_or("-".into(), |ratio| format!("{ratio:.3}"));
        write!(f, "{name:14}{ratio:>6}  goal {target:.2}  {result}")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn results(figures: Value) -> Vec<String> {
        judge(&serde_json::from_value(figures).unwrap()).into_iter().map(|it| it.result).collect()
    }

    #[test]
    fn each_goal_has_its_direction_and_the_worse_batch_counts() {
        let figures = |infeed, launch, [one, full]: [f64; 2]| {
            json!({
                "infeed_share": infeed, "launch_ratio": launch,
                "batch_1": {"idle_share": one}, "batch_32": {"idle_share": full},
            })
        };
        assert_eq!(results(figures(0.95, 1.05, [0.019, 0.0])), ["met"; 3]);
        assert_eq!(results(figures(0.94, 1.06, [0.0, 0.02])), ["MISSED"; 3]);
    }

    #[test]
    fn a_goal_that_lacks_a_figure_is_not_met() {
        let figures = json!({"launch_ratio": null, "batch_1": {"idle_share": 0.0}});
        assert_eq!(results(figures), ["not measured"; 3]);
    }
}
