//! Allocations and frees, as lines of text.

use std::collections::HashSet;
use std::fmt;
use std::io::{BufRead, Read};
use std::str::FromStr;

use se_platform::{Code, Error, Result};

/// No event comes near this length, and a file of another kind should not be read whole.
const LONGEST_LINE: u64 = 1 << 16;

/// A sequence of allocations and frees, in which each free names a live allocation.
///
/// It displays as, and is read from, one event to a line: `a ID BYTES` or `f ID`, in decimal. A `#`
/// starts a comment. An id may be used again once it is freed, and need never be freed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trace {
    events: Vec<TraceEvent>,
}

/// One line of a [`Trace`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TraceEvent {
    /// `a ID BYTES`
    #[non_exhaustive]
    Allocate {
        /// A number that no other live allocation has.
        id: u64,
        /// The size that was asked for.
        bytes: usize,
    },
    /// `f ID`
    #[non_exhaustive]
    Free {
        /// The number of a live allocation.
        id: u64,
    },
}

impl Trace {
    pub(super) fn recorded(events: Vec<TraceEvent>) -> Self {
        Self { events }
    }

    /// Reads a trace to its end.
    ///
    /// # Errors
    /// `InvalidArgument`, starting with `line N:`, for the first line that is malformed, frees what
    /// is not live, allocates what is, or cannot be read.
    pub fn read(mut reader: impl BufRead) -> Result<Self> {
        let (mut events, mut live, mut line) = (Vec::new(), HashSet::new(), Vec::new());
        for number in 1u64.. {
            line.clear();
            let event = match reader.by_ref().take(LONGEST_LINE + 1).read_until(b'\n', &mut line) {
                Ok(0) => break,
                Ok(_) => parse_line(&line, &mut live),
                Err(cause) => Err(format!("cannot be read: {cause}")),
            };
            events.extend(event.map_err(|problem| {
                Error::new(Code::InvalidArgument, format_args!("line {number}: {problem}"))
            })?);
        }
        Ok(Self { events })
    }

    /// The events, in order.
    pub fn events(&self) -> &[TraceEvent] {
        &self.events
    }
}

fn parse_line(line: &[u8], live: &mut HashSet<u64>) -> Result<Option<TraceEvent>, String> {
    if line.len() as u64 > LONGEST_LINE {
        return Err(format!("longer than {LONGEST_LINE} bytes"));
    }
    let text = String::from_utf8_lossy(line.split(|&byte| byte == b'#').next().unwrap_or(line));
    let mut words = text.split_ascii_whitespace();
    match [words.next(), words.next(), words.next(), words.next()] {
        [None, ..] => Ok(None),
        [Some("a"), Some(id), Some(bytes), None] => {
            let (id, bytes) = (parse_number(id, "an id")?, parse_number(bytes, "a size")?);
            match live.insert(id) {
                true => Ok(Some(TraceEvent::Allocate { id, bytes })),
                false => Err(format!("allocates {id}, which is live already")),
            }
        }
        [Some("f"), Some(id), None, _] => {
            let id = parse_number(id, "an id")?;
            match live.remove(&id) {
                true => Ok(Some(TraceEvent::Free { id })),
                false => Err(format!("frees {id}, which is not live")),
            }
        }
        _ => Err(format!("expected `a ID BYTES` or `f ID`, found {}", excerpt(text.trim()))),
    }
}

fn parse_number<T: FromStr<Err: fmt::Display>>(word: &str, what: &str) -> Result<T, String> {
    word.parse().map_err(|cause| format!("{} is not {what}: {cause}", excerpt(word)))
}

fn excerpt(text: &str) -> String {
    format!("{:?}", text.chars().take(40).collect::<String>())
}

impl FromStr for Trace {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::read(text.as_bytes())
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.events.iter().try_for_each(|event| match event {
            TraceEvent::Allocate { id, bytes } => writeln!(f, "a {id} {bytes}"),
            TraceEvent::Free { id } => writeln!(f, "f {id}"),
        })
    }
}
