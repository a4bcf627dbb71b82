//! Timing a device's work while a [recording](crate::recording) is on.

mod clock;
mod json;
mod log;
mod session;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use se_base::sync::Mutex;

pub(crate) use self::json::write_json;
pub(crate) use self::log::{Budget, Kind, Log};
pub(crate) use self::session::{OpenSpan, Session};

/// A device's way to its recording.
#[derive(Default)]
pub(crate) struct Switch {
    is_on: AtomicBool,
    session: Mutex<Option<Arc<Session>>>,
    pub(crate) gauges: AtomicU64,
}

impl Switch {
    /// Fails if it is on already.
    pub(crate) fn turn_on(&self, session: &Arc<Session>) -> bool {
        let mut current = self.session.lock();
        self.is_on.store(true, Ordering::Relaxed);
        Arc::ptr_eq(current.get_or_insert_with(|| session.clone()), session)
    }

    pub(crate) fn turn_off(&self) {
        let mut current = self.session.lock();
        self.is_on.store(false, Ordering::Relaxed);
        *current = None;
    }

    /// With no recording on, this is one load.
    pub(crate) fn session(&self) -> Option<Arc<Session>> {
        self.is_on.load(Ordering::Relaxed).then(|| self.session.lock().clone()).flatten()
    }
}
