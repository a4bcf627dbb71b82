//! Values that a launch hands to an executable, found by their type.

use std::any::Any;
use std::fmt;
use std::pin::Pin;

use crate::Result;

/// Something given to one replica of an execution, such as its queues.
pub trait Extension: Any + Send + Sync {
    /// Completes once a replica would not have to wait for this, as when a queue has an item. When
    /// threads are scarce, an executable that blocks is not started before then.
    fn ready(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(async {})
    }

    /// Called on the executable's thread: with `keeps_thread` just before [`run`](crate::Executable::run),
    /// or without it at the first wait of a [future](crate::Executable::run_async).
    fn start(&self, keeps_thread: bool) {
        let _ = keeps_thread;
    }

    /// Called once, with the replica's outcome, when it has queued all its work, has failed, or was
    /// refused at launch. The extension is dropped next.
    fn finish(&mut self, outcome: &Result<()>) {
        let _ = outcome;
    }
}

/// At most one [`Extension`] of each type.
#[derive(Default)]
pub struct Extensions(Vec<Box<dyn Extension>>);

impl Extensions {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an extension, in place of any other of its type.
    pub fn insert<T: Extension>(&mut self, extension: T) {
        self.0.retain(|known| !(&**known as &dyn Any).is::<T>());
        self.0.push(Box::new(extension));
    }

    /// The extension of this type, if there is one.
    pub fn get<T: Extension>(&self) -> Option<&T> {
        self.0.iter().find_map(|known| (&**known as &dyn Any).downcast_ref())
    }

    pub(super) async fn ready(&self) {
        for extension in &self.0 {
            extension.ready().await;
        }
    }

    pub(super) fn start(&self, keeps_thread: bool) {
        self.0.iter().for_each(|extension| extension.start(keeps_thread));
    }

    pub(crate) fn finish(self, outcome: &Result<()>) {
        for mut extension in self.0 {
            // The panic has been printed, and the execution's waiters must still be released.
            se_base::unwind::quietly(move || extension.finish(outcome));
        }
    }
}

impl fmt::Debug for Extensions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Extensions({})", self.0.len())
    }
}
