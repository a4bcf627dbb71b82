//! Keeping modules loaded while their kernels are queued.

use se_platform::Module;

/// How many modules a stream keeps before it stops counting on the host to wait for it.
const LIMIT: usize = 128;

/// Each module with the number of its latest launch. There are few, so a search beats a hash.
#[derive(Default)]
pub(super) struct Modules(Vec<(Module, u64)>);

impl Modules {
    /// Once there are too many, it returns them all, for the caller to keep until `number`.
    #[must_use]
    pub(super) fn keep(&mut self, module: &Module, number: u64) -> Option<Self> {
        match self.0.iter_mut().rfind(|(known, _)| known == module) {
            Some((_, latest)) => *latest = number,
            None => self.0.push((module.clone(), number)),
        }
        (self.0.len() >= LIMIT).then(|| std::mem::take(self))
    }

    /// The caller drops them outside the stream's lock, since unloading may block.
    pub(super) fn take_settled(&mut self, settled: u64) -> Self {
        Self(
            self.0
                .extract_if(.., |(_, number)| *number <= settled)
                .filter(|it| !it.0.is_shared())
                .collect(),
        )
    }
}

/// Unloads modules that only the stream still had, without blocking the thread that drops this.
pub(super) struct Unload(pub(super) Modules);

impl Drop for Unload {
    fn drop(&mut self) {
        for (module, _) in self.0.0.drain(..).filter(|(module, _)| !module.is_shared()) {
            module.executor().clone().drop_in_background(module);
        }
    }
}
