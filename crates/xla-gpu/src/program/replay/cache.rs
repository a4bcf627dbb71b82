//! The graphs that one stream keeps, of any programs, and when another is worth building.
//!
//! A stream serves one run at a time, and its graphs replay nowhere else. So runs never wait for each
//! other's graphs, and those of one stream share one scratch area.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use se_base::sync::Mutex;
use se_memory::{DeviceAddress, Graph, Stream};
use smallvec::SmallVec;

use crate::program::frame::Buffer;

/// For each stream. An entry is a stretch at certain sizes.
const MAX_ENTRIES: usize = 64;
/// For each entry.
const MAX_VARIANTS: usize = 4;
const MAX_SIGHTINGS: usize = 8;

/// How many runs go step by step before a graph is built, at first and at most.
const LEAST_PATIENCE: u32 = 2;
const MOST_PATIENCE: u32 = 1 << 16;
/// A graph that is dropped after fewer replays than this was not worth building.
const REPLAYS_TO_PAY: u64 = 16;

pub(super) type Addresses = SmallVec<[DeviceAddress; 8]>;

#[derive(PartialEq, Eq)]
pub(super) struct Key {
    pub(super) program: u64,
    pub(super) stretch: usize,
    pub(super) sizes: SmallVec<[usize; 4]>,
}

/// A stretch's graph for one placing of its outer arrays.
pub(super) struct Variant {
    pub(super) graph: Graph,
    /// Where each outer array was.
    pub(super) addresses: Addresses,
    /// The graph's own buffers for the outer arrays that keep moving, each with that one's index.
    pub(super) staged: Vec<(usize, Buffer)>,
}

impl Variant {
    pub(super) fn suits(&self, addresses: &Addresses) -> bool {
        let mut staged = self.staged.iter().map(|it| it.0).peekable();
        let mut pairs = self.addresses.iter().zip(addresses).enumerate();
        pairs.all(|(index, (then, now))| staged.next_if_eq(&index).is_some() || then == now)
    }
}

pub(super) struct Entry {
    key: Key,
    /// False if its scratch would take too much memory.
    pub(super) fits: bool,
    /// Oldest first.
    pub(super) variants: Vec<Variant>,
    /// The addresses in the last runs that no variant suited.
    pub(super) sightings: VecDeque<Addresses>,
    pub(super) replays: u64,
    misses: u32,
    patience: u32,
}

impl Entry {
    /// Counts a run that no variant suits, and says whether to try building one.
    pub(super) fn miss(&mut self) -> bool {
        self.misses += 1;
        if self.misses <= self.patience {
            return false;
        }
        // Whether or not it helps, so that what building costs is a shrinking share of the runs.
        (self.misses, self.patience) = (0, (2 * self.patience).min(MOST_PATIENCE));
        true
    }

    pub(super) fn add_sighting(&mut self, addresses: Addresses) {
        if self.sightings.len() == MAX_SIGHTINGS {
            self.sightings.pop_front();
        }
        self.sightings.push_back(addresses);
    }

    pub(super) fn add_variant(&mut self, variant: Variant) -> &mut Variant {
        if self.variants.len() == MAX_VARIANTS {
            self.variants.remove(0);
        }
        self.variants.push_mut(variant)
    }

    pub(super) fn staged_bytes(&self) -> usize {
        self.variants.iter().flat_map(|it| &it.staged).map(|(_, buffer)| buffer.len()).sum()
    }
}

#[derive(Default)]
pub(super) struct Cache(Mutex<State>);

#[derive(Default)]
struct State {
    /// The least recently used is first. One that is in use is not here, so no lock is held meanwhile.
    #[expect(clippy::vec_box, reason = "entries move at each run")]
    entries: Vec<Box<Entry>>,
    /// How many times the patience of new entries has doubled, because graphs were dropped unused.
    waste: u32,
}

impl Cache {
    pub(super) fn take(&self, key: &Key) -> Option<Box<Entry>> {
        let entries = &mut self.0.lock().entries;
        entries.iter().rposition(|entry| entry.key == *key).map(|index| entries.remove(index))
    }

    pub(super) fn new_entry(&self, key: Key, fits: bool) -> Box<Entry> {
        let (variants, sightings) = Default::default();
        let patience = LEAST_PATIENCE << self.0.lock().waste;
        Box::new(Entry { key, fits, variants, sightings, replays: 0, misses: 0, patience })
    }

    pub(super) fn put(&self, entry: Box<Entry>) {
        let mut state = self.0.lock();
        state.entries.push(entry);
        if state.entries.len() <= MAX_ENTRIES {
            return;
        }
        let oldest = state.entries.remove(0);
        if oldest.replays >= REPLAYS_TO_PAY {
            state.waste = state.waste.saturating_sub(1);
        } else if !oldest.variants.is_empty() {
            state.waste = (state.waste + 1).min(REPLAYS_TO_PAY.ilog2());
        }
        drop((state, oldest));
    }

    pub(super) fn staged_bytes(&self) -> usize {
        self.0.lock().entries.iter().map(|entry| entry.staged_bytes()).sum()
    }
}

/// Where one program has entries. They go when it does, or with their stream.
pub(in crate::program) struct Caches {
    pub(super) program: u64,
    used: Mutex<Vec<Weak<Cache>>>,
}

impl Caches {
    pub(in crate::program) fn new() -> Self {
        static PROGRAMS: AtomicU64 = AtomicU64::new(0);
        Self { program: PROGRAMS.fetch_add(1, Ordering::Relaxed), used: Mutex::default() }
    }

    pub(super) fn of(stream: &Stream) -> Option<Arc<Cache>> {
        stream.attachment()
    }

    pub(super) fn note_use(&self, cache: &Arc<Cache>) {
        let mut used = self.used.lock();
        used.retain(|known| known.strong_count() > 0 && known.as_ptr() != Arc::as_ptr(cache));
        used.push(Arc::downgrade(cache));
    }
}

impl Drop for Caches {
    fn drop(&mut self) {
        for cache in self.used.get_mut().iter().filter_map(Weak::upgrade) {
            let is_ours = |entry: &mut Box<Entry>| entry.key.program == self.program;
            let ours = Vec::from_iter(cache.0.lock().entries.extract_if(.., is_ours));
            drop(ours);
        }
    }
}
