//! What a stream is called in messages and recordings, which may outlive it.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use se_base::sync::Mutex;

pub(crate) struct StreamLabel {
    /// Unique in the process.
    pub(crate) id: u64,
    pub(crate) name: Mutex<Option<Cow<'static, str>>>,
}

impl StreamLabel {
    pub(super) fn new() -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Arc::new(Self { id: NEXT.fetch_add(1, Ordering::Relaxed), name: Mutex::new(None) })
    }

    pub(crate) fn title(&self) -> Cow<'static, str> {
        self.name.lock().clone().unwrap_or_else(|| format!("stream {}", self.id).into())
    }
}
