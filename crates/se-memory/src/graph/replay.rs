//! Queueing a capture again, over the buffers that are lent for it.

use std::collections::HashMap;
use std::mem::take;
use std::sync::Arc;

use se_platform::{Code, Error, RawStream, Result};

use super::buffer_set::{BufferSet, BufferVisitor, Pairs};
use crate::Stream;
use crate::order::{Dependency, Fence, StandingReader};
use crate::storage::Target;
use crate::stream::{Activity, Captured, Effect, Place};

pub(super) struct Replays {
    /// Taken only by `drop`.
    captured: Option<Box<Captured>>,
    /// Each replay comes after the last.
    pub(super) reader: Arc<StandingReader>,
    /// Always empty. Its room is used again, so that a replay allocates nothing.
    room: Pairs<'static>,
}

impl Replays {
    pub(super) fn new(captured: Captured) -> Self {
        Self { captured: Some(Box::new(captured)), reader: Arc::default(), room: Pairs::default() }
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        self.captured.as_ref().map_or(0, |captured| captured.scratch.bytes())
    }

    pub(super) fn replay(&mut self, stream: &Stream, buffers: &mut impl BufferSet) -> Result<()> {
        stream.raw_unless_capturing("replaying a graph")?;
        let Some(Captured { raw, effects, scratch, collectives, description, .. }) =
            self.captured.as_deref_mut()
        else {
            return Ok(());
        };
        let last = self.reader.last();
        // This stream has then checked, and come after, whatever has not changed since.
        let skips = last.as_ref().is_some_and(|last| last.is_on(stream.timeline()));
        let mut pairs = match BufferVisitor::pair_up(buffers, effects, skips, take(&mut self.room))
        {
            Some(pairs) => pairs,
            None => {
                sort_like(buffers, effects).map_err(refused)?;
                BufferVisitor::pair_up(buffers, effects, skips, Pairs::default()).ok_or_else(
                    || refused(Error::invalid("the set shows other buffers at each visit")),
                )?
            }
        };
        for (usage, &index) in pairs.uses.iter().zip(&pairs.effects) {
            effects[index].follow_length(usage.storage(), raw).map_err(refused)?;
        }

        let mut turn = scratch.take_turn().map_err(refused)?;
        // The last replay on the scratch area comes after this graph's own.
        let previous = turn.as_deref().unwrap_or(&last);
        if let Some(previous) = previous.as_ref().filter(|it| !it.is_on(stream.timeline())) {
            stream.wait_fence(previous, Dependency::Orders)?;
        }
        // SAFETY: each operation was checked when it was captured. Its buffers are either among the
        // uses, which `submit` orders and keeps alive, or have the graph as a standing reader. The
        // scratch is mapped, this is its turn, and the destructor sees to the rest.
        let mut launch = |on: &_| unsafe { RawStream::launch_graph(on, raw) };
        let activity = Activity::Replay(description.as_deref());
        let submit = |ranks_agree: &dyn Fn() -> Result<()>| {
            stream.submit(activity, &mut pairs.uses, |on| ranks_agree().and_then(|()| launch(on)))
        };
        let Some(number) = collectives.replay(stream, submit)? else { return Ok(()) };
        let fence = Fence { timeline: stream.timeline().clone(), number };
        if let Some(turn) = &mut turn {
            **turn = Some(fence.clone());
        }
        drop(turn);
        self.reader.note(fence);

        for (usage, &index) in pairs.uses.iter_mut().zip(&pairs.effects) {
            effects[index].keep_reading(usage.storage(), &self.reader);
            if let Target::Write(storage) = &mut usage.target
                && storage.is_pinned()
            {
                storage.history.record_write_event();
            }
        }
        self.room = pairs.emptied();
        Ok(())
    }
}

#[cold]
fn refused(error: Error) -> Error {
    error.context(Activity::Replay(None))
}

/// Puts the effects in the order in which the set shows their buffers, or says which is missing.
pub(super) fn sort_like(set: &mut impl BufferSet, effects: &mut [Effect]) -> Result<()> {
    let targets = BufferVisitor::list(set);
    let places = targets.iter().enumerate().map(|(index, it)| (Place::of(it.storage()), index));
    let positions: HashMap<_, _> = places.rev().collect();
    for effect in effects.iter() {
        let place = effect.place;
        let message = match positions.get(&place) {
            Some(&index) if effect.accepts(&targets[index]) => continue,
            Some(_) => format!("it writes the {place}, which is given as read-only"),
            None => format!(
                "it uses a {place}, which is not among the {} given: was it replaced, split or left out?",
                targets.len()
            ),
        };
        return Err(Error::new(Code::FailedPrecondition, message));
    }
    effects.sort_by_cached_key(|effect| positions[&effect.place]);
    Ok(())
}

impl Drop for Replays {
    fn drop(&mut self) {
        let Some(Captured { raw, scratch, modules, libraries, collectives, .. }) =
            self.captured.take().map(|it| *it)
        else {
            return;
        };
        self.reader.retire();
        let last = self.reader.last();
        scratch.release_after(last.clone());
        if let Some(last) = last {
            last.timeline.keep_until(last.number, (raw, modules, libraries, collectives));
        }
    }
}
