//! Chrome's trace event format, which Perfetto opens.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Write as _};
use std::io::{self, Write};

use super::log::{Counter, Kind, Log, Span};

pub(super) fn write(out: &mut impl Write, logs: &[Log], lost: u64) -> io::Result<()> {
    write!(out, r#"{{"displayTimeUnit":"ns","otherData":{{"lost":{lost}}},"traceEvents":["#)?;
    let mut events = Events { out, separator: "" };
    // Viewers take a thread that has its process's number for the main one, so no stream may.
    let first_pid = logs.iter().filter_map(|log| log.tracks.keys().last()).max().unwrap_or(&0) + 1;
    for (log, pid) in logs.iter().zip(first_pid..) {
        events.device(log, pid)?;
    }
    writeln!(events.out, "\n]}}")
}

struct Events<'a, W> {
    out: &'a mut W,
    separator: &'static str,
}

impl<W: Write> Events<'_, W> {
    fn event(&mut self, phase: char, name: &str, pid: u64, rest: impl Display) -> io::Result<()> {
        let (separator, name) = (std::mem::replace(&mut self.separator, ","), Quoted(name));
        write!(self.out, "{separator}\n{{\"ph\":\"{phase}\",\"name\":{name},\"pid\":{pid},{rest}}}")
    }

    fn device(&mut self, log: &Log, pid: u64) -> io::Result<()> {
        let title = Quoted(&log.title);
        self.event('M', "process_name", pid, format_args!(r#""args":{{"name":{title}}}"#))?;
        for tid in log.spans.iter().map(|span| span.track).collect::<BTreeSet<_>>() {
            let title = log.tracks[&tid].title();
            let rest = format_args!(r#""tid":{tid},"args":{{"name":{}}}"#, Quoted(&title));
            self.event('M', "thread_name", pid, rest)?;
        }
        log.spans.iter().try_for_each(|span| self.span(log, pid, span))?;
        for sample in &log.samples {
            let (name, [first, second]) = match sample.counter {
                Counter::Memory(name) => (name, ["in use", "reserved"]),
                Counter::Queue(name) => (log.text(name), ["items", "bytes"]),
            };
            let (time, [a, b]) = (Microseconds(sample.time), sample.values);
            let rest = format_args!(r#""ts":{time},"args":{{"{first}":{a},"{second}":{b}}}"#);
            self.event('C', name, pid, rest)?;
        }
        Ok(())
    }

    fn span(&mut self, log: &Log, pid: u64, span: &Span) -> io::Result<()> {
        let waiting;
        let (category, name, bytes) = match span.kind {
            Kind::Upload { bytes } => ("copy", "upload", Some(bytes)),
            Kind::Download { bytes } => ("copy", "download", Some(bytes)),
            Kind::Copy { bytes } => ("copy", "copy", Some(bytes)),
            Kind::Fill { bytes } => ("fill", "fill", Some(bytes)),
            Kind::Kernel(name) => ("kernel", log.text(name), None),
            Kind::Replay => ("graph", "replay", None),
            Kind::Foreign => ("foreign", "foreign work", None),
            Kind::Execution(name) => ("execution", log.text(name), None),
            Kind::Wait { track } => {
                waiting = format!("wait for {}", log.tracks[&track].title());
                ("wait", &*waiting, None)
            }
        };
        let (start, length) = (Microseconds(span.start), Microseconds(span.end - span.start));
        let rest = fmt::from_fn(|f| {
            write!(f, r#""tid":{},"cat":"{category}","ts":{start},"dur":{length}"#, span.track)?;
            bytes.map_or(Ok(()), |bytes| write!(f, r#","args":{{"bytes":{bytes}}}"#))
        });
        self.event('X', name, pid, rest)
    }
}

/// Made from nanoseconds.
struct Microseconds(u64);

impl Display for Microseconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

struct Quoted<'a>(&'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for character in self.0.chars() {
            match character {
                '"' | '\\' => write!(f, "\\{character}")?,
                ..' ' => write!(f, "\\u{:04x}", u32::from(character))?,
                _ => f.write_char(character)?,
            }
        }
        f.write_char('"')
    }
}
