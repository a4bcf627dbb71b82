//! Timelines, read back as a viewer would.

mod limits;
mod spans;

use se_memory::recording::Timeline;
use serde_json::Value;

/// Times are in nanoseconds.
#[derive(Debug)]
struct Slice {
    name: String,
    process: String,
    thread: String,
    start: u64,
    end: u64,
    bytes: Option<u64>,
}

struct Trace(Value);

impl Trace {
    /// Also checks that the slices of each thread nest.
    fn of(timeline: &Timeline) -> Self {
        let mut json = Vec::new();
        timeline.write_json(&mut json).expect("a vector takes it");
        let trace = Self(serde_json::from_slice(&json).expect("valid JSON"));
        assert_eq!(trace.0["otherData"]["lost"], timeline.lost());
        let mut open: Vec<Slice> = Vec::new();
        for slice in trace.slices() {
            open.retain(|outer| outer.thread == slice.thread && outer.end > slice.start);
            assert!(open.iter().all(|outer| outer.end >= slice.end), "{slice:?} crosses {open:?}");
            open.push(slice);
        }
        trace
    }

    fn events(&self, phase: &str) -> impl Iterator<Item = &Value> {
        let events = self.0["traceEvents"].as_array().expect("a list of events");
        events.iter().filter(move |event| event["ph"] == phase)
    }

    fn slices(&self) -> Vec<Slice> {
        let labels: Vec<_> = self.events("M").collect();
        let text = |value: &Value| value.as_str().expect("text").to_owned();
        let nanoseconds = |value: &Value| (value.as_f64().expect("a time") * 1e3).round() as u64;
        let slice = |event: &Value| {
            let label = |kind, key| {
                let matches = |label: &&&Value| label["name"] == kind && label[key] == event[key];
                text(&labels.iter().find(matches).expect("a label")["args"]["name"])
            };
            Slice {
                name: text(&event["name"]),
                process: label("process_name", "pid"),
                thread: label("thread_name", "tid"),
                start: nanoseconds(&event["ts"]),
                end: nanoseconds(&event["ts"]) + nanoseconds(&event["dur"]),
                bytes: event["args"]["bytes"].as_u64(),
            }
        };
        self.events("X").map(slice).collect()
    }

    fn names_on(&self, thread: &str) -> Vec<String> {
        self.slices().into_iter().filter(|slice| slice.thread == thread).map(|s| s.name).collect()
    }

    fn slice(&self, name: &str) -> Slice {
        self.slices().into_iter().find(|slice| slice.name == name).expect("a slice of that name")
    }

    fn counter(&self, name: &str, series: &str) -> Vec<u64> {
        let samples = self.events("C").filter(|event| event["name"] == name);
        samples.map(|event| event["args"][series].as_u64().expect("a number")).collect()
    }
}
