//! Replaying a stretch of steps as a graph, once it has run often enough to be worth building one.
//!
//! A graph holds addresses. An array that is where it was in an earlier run is used in place, and a
//! small one that keeps moving is copied to or from a buffer of the graph's. Whatever stands in the way
//! of a replay, the steps are queued one by one instead, and so give their own errors.
//!
//! Nobody asked for these graphs, so they are built from nodes: a stream capture would fail other code's
//! wait for the whole device.

mod cache;
mod stretch;

use std::sync::Arc;

use se_memory::{BufferSet, BufferVisitor, PlatformKind, Stream};

pub(super) use self::cache::Caches;
use self::cache::{Addresses, Cache, Entry, Key, Variant};
use self::stretch::Outer;
pub(super) use self::stretch::{Stretch, plan_stretches};
use super::enqueue::enqueue;
use super::frame::{Buffer, Frame, writable};
use super::thunk::Thunk;
use crate::Result;

/// A stream's scratch may take one part in this many of its device's memory, and so may its staged
/// arrays. Steps on more data than that run for longer than they take to launch.
const MEMORY_SHARE: usize = 256;

/// Copying more than this takes a card longer than a launch.
const MAX_STAGED_BYTES: usize = 1 << 20;

/// Queues all of `steps` as one graph and says so, or queues nothing that they depend on.
pub(super) fn try_replay(
    stretch: &Stretch,
    steps: &[Thunk],
    stream: &Stream,
    frame: &mut Frame,
) -> Result<bool> {
    let device = stream.device();
    // The host has no calls to save, and a recording shows each kernel only if it is launched.
    if device.executor().platform().kind() == PlatformKind::Host || device.is_recorded() {
        return Ok(false);
    }
    let (Some(cache), caches) = (Caches::of(stream), &frame.program.caches) else {
        return Ok(false);
    };
    let sizes = stretch.sizes.iter().map(|&size| frame.sizes.by_index(size)).collect();
    let key = Key { program: caches.program, stretch: stretch.number, sizes };
    let mut entry = cache.take(&key).unwrap_or_else(|| {
        caches.note_use(&cache);
        let scratch = stretch.scratch_bytes(steps, |array| frame.sizes.bytes_of(array));
        cache.new_entry(key, scratch <= device.allocator().limit() / MEMORY_SHARE)
    });
    let outcome = Run { stretch, steps, stream, frame }.replay(&mut entry, &cache);
    cache.put(entry);
    outcome
}

struct Run<'a, 'p> {
    stretch: &'a Stretch,
    steps: &'a [Thunk],
    stream: &'a Stream,
    frame: &'a mut Frame<'p>,
}

impl Run<'_, '_> {
    fn replay(&mut self, entry: &mut Entry, cache: &Cache) -> Result<bool> {
        let Some(addresses) = entry.fits.then(|| self.addresses()).flatten() else {
            return Ok(false);
        };
        let variant = match entry.variants.iter().rposition(|it| it.suits(&addresses)) {
            Some(index) => &mut entry.variants[index],
            None => match entry.miss().then(|| self.build(entry, &addresses, cache)).flatten() {
                Some(variant) => entry.add_variant(variant),
                None => {
                    entry.add_sighting(addresses);
                    return Ok(false);
                }
            },
        };
        let Variant { graph, staged, .. } = variant;
        if self.copy_in(staged).is_err() {
            return Ok(false);
        }
        let replayed = self.with_staged(staged, |Run { stretch, stream, frame, .. }| {
            stream
                .replay_shared(graph, Lent { outer: &stretch.outer, buffers: frame.buffers_mut() })
        });
        if replayed.is_err() {
            return Ok(false);
        }
        self.copy_out(staged)?;
        self.frame.release(&self.stretch.releases);
        entry.replays += 1;
        Ok(true)
    }

    /// Allocates the outputs. If they do not all fit yet, each is left to its own step.
    fn addresses(&mut self) -> Option<Addresses> {
        let (outer, frame) = (&self.stretch.outer, &mut *self.frame);
        let addresses =
            outer.iter().map(|it| frame.get(it.array, self.stream).map(|it| it.address()));
        let addresses = addresses.collect::<Result<_>>().ok();
        if addresses.is_none() {
            outer.iter().for_each(|it| frame.release_if_unwritten(it.array));
        }
        addresses
    }

    fn build(&mut self, entry: &Entry, addresses: &Addresses, cache: &Cache) -> Option<Variant> {
        let share = self.stream.device().allocator().limit() / MEMORY_SHARE;
        let room = share.saturating_sub(cache.staged_bytes() + entry.staged_bytes());
        let options =
            entry.sightings.iter().filter_map(|then| self.plan_staging(then, addresses, room));
        let (_, moving) = options.min_by_key(|(copies, _)| *copies)?;
        let allocate = |index: usize| {
            let bytes = self.frame.sizes.bytes_of(self.stretch.outer[index].array);
            Some((index, Arc::new(self.stream.allocate(bytes).ok()?.with_label("graph staging"))))
        };
        let mut staged = moving.into_iter().map(allocate).collect::<Option<Vec<_>>>()?;

        let graph = self.with_staged(&mut staged, |Run { stretch, steps, stream, frame }| {
            let graph = stream.build_shared(|stream| {
                for step in *steps {
                    enqueue(step, stream, frame)?;
                    let dead = step.releases.iter().filter(|&&array| stretch.is_inner(array));
                    dead.for_each(|&array| frame.release(&[array]));
                }
                Ok(())
            });
            frame.release(&stretch.inner);
            graph
        });
        let graph =
            graph.inspect_err(|error| tracing::debug!(%error, "no graph was built")).ok()?;
        Some(Variant { graph, addresses: addresses.clone(), staged })
    }

    /// The outer arrays that have moved since a sighting, and how many copies staging them takes. There
    /// is no plan if that saves no call or takes too much memory.
    fn plan_staging(
        &self,
        then: &Addresses,
        now: &Addresses,
        room: usize,
    ) -> Option<(usize, Vec<usize>)> {
        let moving = Vec::from_iter((0..now.len()).filter(|&index| then[index] != now[index]));
        let (mut copies, mut bytes) = (0, 0);
        for Outer { array, is_input, is_written } in moving.iter().map(|&it| self.stretch.outer[it])
        {
            let count = usize::from(is_input) + usize::from(is_written);
            (copies, bytes) = (copies + count, bytes + self.frame.sizes.bytes_of(array));
        }
        (1 + copies < self.steps.len() && bytes <= room.min(MAX_STAGED_BYTES))
            .then_some((copies, moving))
    }

    /// Runs `work` with the graph's own buffers in the frame, in place of the run's.
    fn with_staged<R>(
        &mut self,
        staged: &mut [(usize, Buffer)],
        work: impl FnOnce(&mut Self) -> R,
    ) -> R {
        let mut swap = |run: &mut Self| {
            for (index, buffer) in &mut *staged {
                let held = run.frame.buffers_mut()[run.stretch.outer[*index].array].as_mut();
                std::mem::swap(held.expect("every outer array has been allocated"), buffer);
            }
        };
        swap(self);
        let output = work(self);
        swap(self);
        output
    }

    fn copy_in(&mut self, staged: &mut [(usize, Buffer)]) -> Result<()> {
        for (index, buffer) in staged {
            if let Outer { array, is_input: true, .. } = self.stretch.outer[*index] {
                self.stream.copy(&**self.frame.get(array, self.stream)?, writable(buffer))?;
            }
        }
        Ok(())
    }

    fn copy_out(&mut self, staged: &[(usize, Buffer)]) -> Result<()> {
        for (index, buffer) in staged {
            if let Outer { array, is_written: true, .. } = self.stretch.outer[*index] {
                self.stream.copy(&**buffer, writable(self.frame.get(array, self.stream)?))?;
            }
        }
        Ok(())
    }
}

/// The outer arrays among a frame's buffers.
struct Lent<'a> {
    outer: &'a [Outer],
    buffers: &'a mut [Option<Buffer>],
}

impl BufferSet for Lent<'_> {
    fn visit<'a>(&'a mut self, visitor: &mut BufferVisitor<'a>) {
        let (mut buffers, mut next) = (self.buffers.iter_mut(), 0);
        for outer in self.outer {
            let Some(Some(buffer)) = buffers.nth(outer.array - next) else { return };
            if outer.is_written {
                writable(buffer).visit(visitor)
            } else {
                visitor.read_only(buffer)
            }
            next = outer.array + 1;
        }
    }
}
