//! A reader that reads the same buffers again and again, as a graph does its weights.

use se_base::sync::Mutex;

use super::Fence;

/// The latest of a series of reads, each of which comes after the one before.
///
/// The buffers' histories point to it, so that a further read changes none of them.
#[derive(Default)]
pub(crate) struct StandingReader(Mutex<State>);

#[derive(Default)]
struct State {
    last: Option<Fence>,
    is_retired: bool,
}

impl StandingReader {
    pub(crate) fn last(&self) -> Option<Fence> {
        self.0.lock().last.clone()
    }

    /// The caller still borrows every buffer that was read.
    pub(crate) fn note(&self, read: Fence) {
        let earlier = self.0.lock().last.replace(read);
        drop(earlier);
    }

    /// Promises that there will be no further read.
    pub(crate) fn retire(&self) {
        self.0.lock().is_retired = true;
    }

    pub(super) fn is_retired(&self) -> bool {
        self.0.lock().is_retired
    }
}
