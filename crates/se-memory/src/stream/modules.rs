//! Keeping modules loaded while their kernels are queued.

use std::collections::HashMap;

use se_platform::Module;

/// How many modules a stream keeps before it stops counting on the host to wait for it.
const LIMIT: usize = 128;

/// Each module with the number of its latest launch.
#[derive(Default)]
pub(super) struct Modules(HashMap<Module, u64>);

impl Modules {
    /// Once there are too many, it returns them all, for the caller to keep until `number`.
    #[must_use]
    pub(super) fn keep(&mut self, module: &Module, number: u64) -> Option<Self> {
        match self.0.get_mut(module) {
            Some(latest) => *latest = number,
            None => _ = self.0.insert(module.clone(), number),
        }
        (self.0.len() >= LIMIT).then(|| std::mem::take(self))
    }

    /// The caller drops them outside the stream's lock, since unloading may block.
    pub(super) fn take_settled(&mut self, settled: u64) -> Self {
        Self(
            self.0
                .extract_if(|_, number| *number <= settled)
                .filter(|it| !it.0.is_shared())
                .collect(),
        )
    }
}

/// Unloads modules that only the stream still had, without blocking the thread that drops this.
pub(super) struct Unload(pub(super) Modules);

impl Drop for Unload {
    fn drop(&mut self) {
        for (module, _) in self.0.0.drain().filter(|(module, _)| !module.is_shared()) {
            module.executor().clone().drop_in_background(module);
        }
    }
}
