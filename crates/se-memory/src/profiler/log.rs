//! What has been recorded of one device, within a budget of bytes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crate::order::StreamLabel;

/// A generous figure for a name's or a track's place in its table.
const TABLE_ENTRY_BYTES: usize = 128;

/// The bytes that a recording may still take.
pub(crate) struct Budget(AtomicUsize);

impl Budget {
    pub(crate) fn new(bytes: usize) -> Self {
        Self(AtomicUsize::new(bytes))
    }

    fn spend(&self, bytes: usize) -> Option<()> {
        let spend = |left: usize| left.checked_sub(bytes);
        self.0.try_update(Ordering::Relaxed, Ordering::Relaxed, spend).ok().map(drop)
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.0.load(Ordering::Relaxed) < 2 * size_of::<Span>()
    }

    /// Pays for a list's growth, so that spare capacity counts too.
    fn push<T>(&self, list: &mut Vec<T>, entry: T) -> Option<()> {
        if list.len() == list.capacity() {
            let affordable = self.0.load(Ordering::Relaxed) / size_of::<T>();
            let more = (list.len() / 4).max(16).min(affordable / 4).max(1);
            self.spend(more * size_of::<T>())?;
            list.reserve_exact(more);
        }
        list.push(entry);
        Some(())
    }
}

/// A place in [`Log::names`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Name(usize);

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    /// A copy or a fill.
    Transfer {
        category: &'static str,
        name: &'static str,
        bytes: usize,
    },
    Kernel(Name),
    Replay,
    Foreign,
    Wait {
        track: u64,
    },
    /// Encloses other spans.
    Execution(Name),
}

pub(crate) struct Span {
    pub(crate) track: u64,
    pub(crate) kind: Kind,
    /// In nanoseconds.
    pub(crate) start: u64,
    pub(crate) end: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Counter {
    /// Bytes in use and bytes reserved.
    Memory(&'static str),
    /// Items and their bytes.
    Queue(Name),
}

pub(crate) struct Sample {
    pub(crate) counter: Counter,
    /// In nanoseconds.
    pub(crate) time: u64,
    pub(crate) values: [u64; 2],
}

pub(crate) struct Log {
    pub(crate) title: String,
    pub(crate) spans: Vec<Span>,
    pub(crate) samples: Vec<Sample>,
    /// Streams that ran something or were waited for, by number.
    pub(crate) tracks: BTreeMap<u64, Arc<StreamLabel>>,
    pub(crate) lost: u64,
    names: Vec<Arc<str>>,
    places: HashMap<Arc<str>, Name>,
    latest: HashMap<Counter, [u64; 2]>,
    budget: Arc<Budget>,
}

impl Log {
    pub(crate) fn new(title: String, budget: Arc<Budget>) -> Self {
        Self {
            title,
            spans: Vec::new(),
            samples: Vec::new(),
            tracks: BTreeMap::new(),
            lost: 0,
            names: Vec::new(),
            places: HashMap::new(),
            latest: HashMap::new(),
            budget,
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.spans.len() == self.spans.capacity() && self.budget.is_spent()
    }

    pub(crate) fn text(&self, name: Name) -> &str {
        &self.names[name.0]
    }

    pub(crate) fn intern(&mut self, text: &str) -> Option<Name> {
        if let Some(&name) = self.places.get(text) {
            return Some(name);
        }
        self.budget.spend(TABLE_ENTRY_BYTES + text.len())?;
        let (name, text) = (Name(self.names.len()), Arc::<str>::from(text));
        self.names.push(text.clone());
        self.places.insert(text, name);
        Some(name)
    }

    pub(crate) fn add_track(&mut self, track: &Arc<StreamLabel>) -> Option<u64> {
        if !self.tracks.contains_key(&track.id) {
            self.budget.spend(TABLE_ENTRY_BYTES + track.title().len())?;
            self.tracks.insert(track.id, track.clone());
        }
        Some(track.id)
    }

    pub(crate) fn add_span(&mut self, track: u64, kind: Kind, end: Duration, length: Duration) {
        let (start, end) = (nanoseconds(end.saturating_sub(length)), nanoseconds(end));
        let added = self.budget.push(&mut self.spans, Span { track, kind, start, end });
        self.lost += u64::from(added.is_none());
    }

    /// A counter that has not changed needs no sample.
    pub(crate) fn add_sample(&mut self, counter: Counter, time: Duration, values: [u64; 2]) {
        if self.latest.insert(counter, values) != Some(values) {
            let sample = Sample { counter, time: nanoseconds(time), values };
            self.lost += u64::from(self.budget.push(&mut self.samples, sample).is_none());
        }
    }

    /// Orders the spans and makes those of one stream nest, as viewers demand. Rounding leaves
    /// slight overlaps, and so do threads that share a stream.
    pub(crate) fn nest_spans(&mut self) {
        self.spans.sort_by_key(|span| (span.track, span.end));
        for track in self.spans.chunk_by_mut(|a, b| a.track == b.track) {
            // The outermost spans so far, which do not overlap.
            let mut before: Vec<(u64, u64)> = Vec::new();
            for span in track {
                let encloses = matches!(span.kind, Kind::Execution(_) | Kind::Foreign);
                while let Some(&(start, end)) = before.last().filter(|(_, end)| *end > span.start) {
                    if encloses && span.start <= start.midpoint(end) {
                        span.start = span.start.min(start);
                        before.pop();
                    } else {
                        span.start = end;
                    }
                }
                before.push((span.start, span.end));
            }
        }
        self.spans.sort_by_key(|span| (span.track, span.start, std::cmp::Reverse(span.end)));
    }
}

fn nanoseconds(time: Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}
