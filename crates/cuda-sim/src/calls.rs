//! Counting driver calls, and failing chosen ones.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

/// Strips a version suffix: `cuMemAlloc_v2` is counted as `cuMemAlloc`.
pub(crate) fn base_name(symbol: &str) -> &str {
    symbol.split_once('_').map_or(symbol, |(base, _)| base)
}

/// How often each driver function was called on a lease, failed calls included.
///
/// Versions of a function share a name: `cuMemAlloc` and `cuMemAlloc_v2` mean the same.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Calls(BTreeMap<&'static str, u64>);

impl Calls {
    /// The calls of one function.
    pub fn count(&self, name: &str) -> u64 {
        self.0.get(base_name(name)).copied().unwrap_or(0)
    }

    /// The calls of all functions.
    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }

    /// Each function that was called, with its count, in alphabetical order.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.0.iter().map(|(&name, &count)| (name, count))
    }

    pub(crate) fn add(&mut self, name: &'static str) {
        *self.0.entry(name).or_default() += 1;
    }
}

/// Picks a future driver call, for [`Lease::fail`](crate::Lease::fail) and
/// [`Lease::fault_at`](crate::Lease::fault_at).
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Call {
    name: Option<String>,
    nth: u64,
}

impl Call {
    /// The next call of any function.
    pub fn any() -> Self {
        Self { name: None, nth: 1 }
    }

    /// The next call of one function, named with or without its `_v2` suffix.
    pub fn named(name: &str) -> Self {
        Self { name: Some(base_name(name).to_owned()), nth: 1 }
    }

    /// The `n`th such call from now instead. The next one is number 1, and 0 picks none.
    pub fn nth(mut self, n: u64) -> Self {
        self.nth = n;
        self
    }
}

/// Tells whether an injected failure has happened. Dropping it leaves the failure armed.
#[derive(Clone, Debug, Default)]
pub struct Trigger(
    /// Set once: to the failed function, or to `None` when disarmed first.
    Arc<OnceLock<Option<&'static str>>>,
);

impl Trigger {
    /// Whether the chosen call was made.
    pub fn fired(&self) -> bool {
        self.fired_on().is_some()
    }

    /// The function that failed, once one has.
    pub fn fired_on(&self) -> Option<&'static str> {
        self.0.get().copied().flatten()
    }

    /// Calls the failure off, unless it has happened.
    pub fn disarm(&self) {
        self.0.get_or_init(|| None);
    }
}

/// A failure that waits for its call.
pub(crate) struct Injection {
    pub call: Call,
    pub code: u32,
    pub sticky: bool,
    pub trigger: Trigger,
}

impl Injection {
    /// Counts a call, and says whether it is the chosen one.
    pub fn fires(&mut self, name: &'static str) -> bool {
        if self.is_spent() || self.call.name.as_ref().is_some_and(|wanted| wanted != name) {
            return false;
        }
        self.call.nth -= 1;
        self.call.nth == 0 && self.trigger.0.set(Some(name)).is_ok()
    }

    pub fn is_spent(&self) -> bool {
        self.call.nth == 0 || self.trigger.0.get().is_some()
    }
}
