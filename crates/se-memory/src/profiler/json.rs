//! Chrome's trace event format, which Perfetto opens.

use std::collections::HashSet;
use std::io::{self, Write};

use serde::Serializer;
use serde_json::{Value, json};

use super::log::{Counter, Kind, Log, Sample, Span};

pub(crate) fn write_json(out: impl Write, logs: &[Log], lost: u64) -> io::Result<()> {
    #[derive(serde::Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Trace<'a> {
        display_time_unit: &'a str,
        other_data: Value,
        #[serde(serialize_with = "events")]
        trace_events: &'a [Log],
    }
    let trace =
        Trace { display_time_unit: "ns", other_data: json!({ "lost": lost }), trace_events: logs };
    Ok(serde_json::to_writer(out, &trace)?)
}

/// Makes each event as it is written, since all of them together could be large.
fn events<S: Serializer>(logs: &[Log], out: S) -> Result<S::Ok, S::Error> {
    // Viewers take a thread that has its process's number for the main one, so no stream may.
    let first_pid = logs.iter().filter_map(|log| log.tracks.keys().last()).max().unwrap_or(&0) + 1;
    out.collect_seq(logs.iter().zip(first_pid..).flat_map(|(log, pid)| {
        let process =
            json!({ "ph": "M", "name": "process_name", "pid": pid, "args": { "name": log.title } });
        let used: HashSet<_> = log.spans.iter().map(|span| span.track).collect();
        let threads = log.tracks.iter().filter(move |(tid, _)| used.contains(*tid)).map(
            move |(tid, track)| {
                let args = json!({ "name": track.title() });
                json!({ "ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": args })
            },
        );
        let spans = log.spans.iter().map(move |span| span_event(log, pid, span));
        let samples = log.samples.iter().map(move |sample| counter_event(log, pid, sample));
        [process].into_iter().chain(threads).chain(spans).chain(samples)
    }))
}

fn span_event(log: &Log, pid: u64, span: &Span) -> Value {
    let waiting;
    let (category, name, bytes) = match span.kind {
        Kind::Transfer { category, name, bytes } => (category, name, Some(bytes)),
        Kind::Kernel(name) => ("kernel", log.text(name), None),
        Kind::Replay => ("graph", "replay", None),
        Kind::Foreign => ("foreign", "foreign work", None),
        Kind::Execution(name) => ("execution", log.text(name), None),
        Kind::Wait { track } => {
            waiting = format!("wait for {}", log.tracks[&track].title());
            ("wait", &*waiting, None)
        }
    };
    let (start, length) = (microseconds(span.start), microseconds(span.end - span.start));
    let mut event = json!({
        "ph": "X", "name": name, "pid": pid, "tid": span.track, "cat": category, "ts": start, "dur": length,
    });
    if let Some(bytes) = bytes {
        event["args"] = json!({ "bytes": bytes });
    }
    event
}

fn counter_event(log: &Log, pid: u64, sample: &Sample) -> Value {
    let (name, [first, second]) = match sample.counter {
        Counter::Memory(name) => (name, ["in use", "reserved"]),
        Counter::Queue(name) => (log.text(name), ["items", "bytes"]),
    };
    let args = json!({ first: sample.values[0], second: sample.values[1] });
    json!({ "ph": "C", "name": name, "pid": pid, "ts": microseconds(sample.time), "args": args })
}

fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e3
}
