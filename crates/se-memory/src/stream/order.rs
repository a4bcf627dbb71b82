//! What a stream is already known to come after, and the code that its queued work needs.

use std::collections::HashMap;
use std::mem::take;
use std::sync::{Arc, Weak};

use se_platform::__private::wait_event_inheriting;
use se_platform::{Module, RawStream, Result};
use smallvec::SmallVec;

use super::Stream;
use crate::order::Timeline;

/// How many modules a stream keeps loaded before it stops counting on the host to wait for it.
const MODULE_LIMIT: usize = 128;

type Modules = HashMap<Module, u64>;

/// A wait that is already in the stream.
struct Known {
    /// Weak, as two streams may wait for each other.
    other: Weak<Timeline>,
    after: u64,
    /// How far the stream also shares the other's failure.
    inherits: u64,
}

#[derive(Default)]
pub(super) struct Order {
    known: Vec<Known>,
    /// The module of the latest launch, which is kept apart so that launching again costs nothing.
    current_module: Option<Module>,
    /// Other modules, each with a number by which its launches are over.
    earlier_modules: Modules,
}

impl Order {
    /// Makes `raw` come after operation `number` of another stream, unless it already does.
    pub(super) fn wait_for(
        &mut self,
        stream: &Stream,
        raw: &RawStream,
        other: &Arc<Timeline>,
        number: u64,
        inherit: bool,
    ) -> Result<()> {
        let slot = self.known.iter().position(|known| known.other.as_ptr() == Arc::as_ptr(other));
        if slot.is_some_and(|slot| {
            number <= if inherit { self.known[slot].inherits } else { self.known[slot].after }
        }) {
            return Ok(());
        }
        let Some(mark) = other.mark_covering(number)? else {
            return if inherit { other.outcome(number) } else { Ok(()) };
        };
        stream.recorded_wait(raw, &other.track, |raw| {
            wait_event_inheriting(raw, &mark.event, inherit.then_some(number))
        })?;

        let inherits = match (raw.executor().description().streams_fail_alone, inherit) {
            (false, _) => mark.number,
            (true, true) => number,
            (true, false) => 0,
        };
        if let Some(known) = slot.map(|slot| &mut self.known[slot]) {
            known.after = known.after.max(mark.number);
            known.inherits = known.inherits.max(inherits);
        } else {
            self.known.retain(|known| {
                known.other.upgrade().is_some_and(|other| other.settled() < known.after)
            });
            self.known.push(Known { other: Arc::downgrade(other), after: mark.number, inherits });
        }
        Ok(())
    }

    /// Keeps a module loaded for the launch that was just issued as `number`.
    ///
    /// Once there are too many, it returns the earlier ones for the caller to keep until then.
    #[inline]
    #[must_use]
    pub(super) fn keep_loaded(&mut self, module: &Module, number: u64) -> Option<Modules> {
        if self.current_module.as_ref() == Some(module) {
            return None;
        }
        let previous = self.current_module.replace(module.clone())?;
        self.earlier_modules.insert(previous, number - 1);
        (self.earlier_modules.len() >= MODULE_LIMIT).then(|| take(&mut self.earlier_modules))
    }

    /// The modules that no queued work needs. The caller drops them outside the lock, since unloading
    /// may block.
    pub(super) fn take_idle_modules(&mut self, timeline: &Timeline) -> SmallVec<[Module; 4]> {
        let settled = timeline.settled();
        let current = self.current_module.take_if(|_| settled >= timeline.issued());
        let earlier = self.earlier_modules.extract_if(|_, number| *number <= settled);
        earlier.map(|(module, _)| module).chain(current).collect()
    }
}
