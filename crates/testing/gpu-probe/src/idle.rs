//! How long the device idles while `generate` decodes, from its recording.
//!
//! A recording distorts that in two ways. A span opens before its graph is launched, so on a device that
//! has run dry it includes the wait for the host. A step therefore counts only from when the host had
//! queued it. And the recording's own events take the device some time between spans, which is left out.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

#[derive(Debug, PartialEq)]
pub struct Shares {
    /// Of the time without the recording's events, the share in which no step's graph ran.
    pub idle: f64,
    /// Of the whole time, the share that was put down to those events.
    pub recording: f64,
}

/// Times are in microseconds.
struct Step {
    start: f64,
    end: f64,
    /// The time in which nothing ran since the step before, as far as copies or a late host explain it.
    explained_gap: f64,
}

/// From the end of the last step that took a prompt.
pub fn shares(trace: &Value) -> Result<Shares> {
    ensure!(trace["otherData"]["lost"] == 0, "the recording lost operations");
    let steps = decode_steps(trace["traceEvents"].as_array().context("the trace has no events")?)?;
    ensure!(steps.len() > 1, "the recording has no decode step");
    let unexplained =
        |pair: &[Step]| (pair[1].start - pair[0].end - pair[1].explained_gap).max(0.0);
    let mut gaps = Vec::from_iter(steps.windows(2).map(unexplained));
    gaps.sort_by(f64::total_cmp);
    // The events cost the same at every step, so what a gap has beyond the usual is idleness.
    let usual = gaps[(gaps.len() - 1) / 2];
    let recording: f64 = gaps.iter().map(|gap| gap.min(usual)).sum();
    let busy: f64 = steps[1..].iter().map(|step| step.end - step.start).sum();
    let whole = steps[steps.len() - 1].end - steps[0].end;
    Ok(Shares {
        idle: (whole - recording - busy) / (whole - recording),
        recording: recording / whole,
    })
}

/// The last step that took a prompt, and those after it.
fn decode_steps(events: &[Value]) -> Result<Vec<Step>> {
    let number = |event: &Value, key: &str| event[key].as_f64().unwrap_or_default();
    let name_has = |event: &Value, word| event["name"].as_str().is_some_and(|it| it.contains(word));

    // A step takes room in the outfeed as soon as its graph is launched, and counters have the host's time.
    let (mut launches, mut items) = (Vec::new(), 0.0);
    for sample in events.iter().filter(|it| it["ph"] == "C" && name_has(it, "outfeed")) {
        let before = std::mem::replace(&mut items, number(&sample["args"], "items"));
        launches.extend((items > before).then(|| number(sample, "ts")));
    }
    let mut launches = launches.into_iter();

    let replay = events.iter().find(|it| it["cat"] == "graph").context("the trace has no step")?;
    let (mut steps, mut other_work) = (Vec::<Step>::new(), 0.0);
    // A stream's spans are in order, and a step's name comes before its work.
    for span in events.iter().filter(|it| it["ph"] == "X" && it["tid"] == replay["tid"]) {
        let (start, length) = (number(span, "ts"), number(span, "dur"));
        match span["cat"].as_str() {
            Some("execution") if name_has(span, "prompt") => steps.clear(),
            Some("execution") => {}
            Some("graph") => {
                let end = start + length;
                let launched =
                    launches.next().context("a step sent nothing to the outfeed")?.min(end);
                let lateness = steps.last().map_or(0.0, |last| launched - last.end);
                let explained_gap = lateness.max(std::mem::take(&mut other_work));
                steps.push(Step { start: start.max(launched), end, explained_gap });
            }
            _ => other_work += length,
        }
    }
    Ok(steps)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each step is when it was launched, and its span's start and end. The first `prompts` take a prompt.
    /// A download of `copy` follows each.
    fn trace(steps: &[[u32; 3]], prompts: usize, copy: u32) -> Value {
        let mut events = vec![json!({"ph": "X", "cat": "copy", "tid": 2, "ts": 150, "dur": 999})];
        for (index, &[launched, start, end]) in steps.iter().enumerate() {
            let name = if index < prompts { "decode 1, prompt 2" } else { "decode 1" };
            for (cat, ts, dur) in [
                ("execution", start, end - start),
                ("graph", start, end - start),
                ("copy", end, copy),
            ] {
                events.push(
                    json!({"ph": "X", "cat": cat, "name": name, "tid": 1, "ts": ts, "dur": dur}),
                );
            }
            for (ts, items) in [(launched, 2), (launched + 1, 1)] {
                events.push(
                    json!({"ph": "C", "name": "outfeed 2", "ts": ts, "args": {"items": items}}),
                );
            }
        }
        json!({"otherData": {"lost": 0}, "traceEvents": events})
    }

    #[test]
    fn the_events_of_the_recording_make_no_idleness() -> Result<()> {
        let steps = [[0, 0, 100], [10, 125, 225], [110, 250, 350]];
        assert_eq!(shares(&trace(&steps, 1, 0))?, Shares { idle: 0.0, recording: 0.2 });
        Ok(())
    }

    #[test]
    fn copies_between_steps_are_idleness() -> Result<()> {
        let steps = [[0, 0, 100], [10, 135, 225], [110, 260, 350]];
        assert_eq!(shares(&trace(&steps, 1, 10))?, Shares { idle: 0.1, recording: 0.2 });
        Ok(())
    }

    #[test]
    fn a_span_that_opens_before_its_launch_hides_no_idleness() -> Result<()> {
        let steps = [[0, 0, 100], [130, 100, 200], [230, 200, 300]];
        assert_eq!(shares(&trace(&steps, 1, 5))?, Shares { idle: 0.3, recording: 0.0 });
        Ok(())
    }

    #[test]
    fn a_stall_is_not_put_down_to_the_recording() -> Result<()> {
        let steps = [[0, 0, 100], [10, 125, 225], [110, 275, 325]];
        let found = shares(&trace(&steps, 1, 0))?;
        assert_eq!(found, Shares { idle: 25.0 / 175.0, recording: 50.0 / 225.0 });
        Ok(())
    }

    #[test]
    fn decoding_starts_after_the_last_prompt() -> Result<()> {
        let steps = [[0, 0, 100], [500, 500, 600], [510, 600, 700]];
        assert_eq!(shares(&trace(&steps, 2, 0))?.idle, 0.0);
        assert!(shares(&trace(&steps, 3, 0)).is_err());
        let mut incomplete = trace(&steps, 1, 0);
        incomplete["otherData"]["lost"] = 1.into();
        assert!(shares(&incomplete).is_err());
        Ok(())
    }
}
