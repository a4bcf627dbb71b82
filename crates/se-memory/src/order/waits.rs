//! Making one stream come after another's work, with no wait that it already has.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use se_platform::{RawEvent, RawStream, Result};

use super::edges::Edge;
use super::{Fence, StreamTimeline};

/// Why an operation comes after a fence.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dependency {
    /// It uses the results, and so fails if that work does.
    Reads,
    /// It only uses the same memory.
    Orders,
}

/// How far a stream already depends on another.
struct Known {
    /// Weak, as two streams may wait for each other.
    source: Weak<StreamTimeline>,
    comes_after: u64,
    reads_from: u64,
}

/// A stream's dependencies, by the id of the other stream.
#[derive(Default)]
pub(crate) struct Waits(HashMap<u64, Known>);

/// Queues a raw wait for an event of that timeline.
type QueueWait<'a> = &'a dyn Fn(&RawEvent, &StreamTimeline) -> Result<()>;

impl Waits {
    /// Makes the next operation on `raw`, whose timeline is `own`, depend on `fence`.
    pub(crate) fn add(
        &mut self,
        (own, raw): (&Arc<StreamTimeline>, &RawStream),
        fence: &Fence,
        dependency: Dependency,
        queue_wait: QueueWait<'_>,
    ) -> Result<()> {
        if fence.is_on(own) {
            return Ok(());
        }
        let reads = dependency == Dependency::Reads;
        // The outcome is read last. A timeline notes a failure before it settles and drops its edges, so
        // a failure that we could no longer find through those is in the outcome by then.
        let is_new =
            !fence.is_settled() && self.known(fence).is_none_or(|it| it.reads_from < fence.number);
        let upstream =
            if reads && is_new { fence.timeline.reads_from(fence.number) } else { Vec::new() };
        if reads {
            fence.outcome()?;
        }
        if is_new {
            self.come_after(own, fence, queue_wait)?;
        }
        if reads && is_new {
            self.read_from(own, raw, fence, upstream)?;
        }
        Ok(())
    }

    fn come_after(
        &mut self,
        own: &Arc<StreamTimeline>,
        fence: &Fence,
        queue_wait: QueueWait<'_>,
    ) -> Result<()> {
        if self.known(fence).is_some_and(|known| known.comes_after >= fence.number) {
            return Ok(());
        }
        let source = &fence.timeline;
        let recorded = match source.recorded_after(fence.number) {
            Ok(None) => return Ok(()),
            // A lost device records nothing, and only what it waited for can still be running.
            Err(_) if source.executor().loss().is_some() => None,
            recorded => recorded?,
        };
        let number = recorded.as_ref().map_or(fence.number, |recorded| recorded.number);
        for edge in source.comes_after(number) {
            // The loss of another device would end our wait for it early.
            if source.executor() == own.executor() {
                own.add_edge(edge, false);
            } else if !edge.source.is_on(own) {
                self.wait_for_event(own, edge, queue_wait)?;
            }
        }
        let Some(recorded) = recorded else { return Ok(()) };
        let source = Fence { timeline: source.clone(), number };
        self.wait_for_event(own, Edge { first_dependent: 0, source, recorded }, queue_wait)
    }

    fn wait_for_event(
        &mut self,
        own: &StreamTimeline,
        edge: Edge,
        queue_wait: QueueWait<'_>,
    ) -> Result<()> {
        let known = self.entry(&edge.source);
        if known.comes_after < edge.source.number {
            queue_wait(&edge.recorded.event, &edge.source.timeline)?;
            known.comes_after = edge.source.number;
            if edge.source.timeline.executor() != own.executor() {
                own.add_edge(edge, false);
            }
        }
        Ok(())
    }

    /// The stream already comes after `fence`. `upstream` is what that reads from other devices.
    fn read_from(
        &mut self,
        own: &StreamTimeline,
        raw: &RawStream,
        fence: &Fence,
        upstream: Vec<Edge>,
    ) -> Result<()> {
        let (source, number) = (&fence.timeline, fence.number);
        let fails_unseen = |timeline: &StreamTimeline| {
            timeline.executor() != own.executor()
                || timeline.has_abortable_work() && !std::ptr::eq(timeline, own)
        };
        let recorded = if fails_unseen(source) { source.recorded_after(number) } else { Ok(None) };
        // The work may have settled, or its device been lost, since the caller looked.
        fence.outcome()?;
        let direct =
            recorded?.map(|recorded| Edge { first_dependent: 0, source: fence.clone(), recorded });

        // Failing the raw stream in its own order keeps host kernels from seeing what was not written.
        if let Some(health) = source.raw_health.clone().filter(|health| health.can_fail()) {
            // SAFETY: the function neither calls the driver nor waits.
            unsafe { raw.call_host(move |_| health.outcome(number)) }?;
        }
        let edges =
            upstream.into_iter().chain(direct).filter(|edge| fails_unseen(&edge.source.timeline));
        edges.for_each(|edge| own.add_edge(edge, true));
        self.entry(fence).reads_from = number;
        Ok(())
    }

    fn known(&self, fence: &Fence) -> Option<&Known> {
        self.0.get(&fence.timeline.label.id)
    }

    fn entry(&mut self, fence: &Fence) -> &mut Known {
        if self.0.len() == self.0.capacity() {
            let matters =
                |known: &Known, source: Arc<StreamTimeline>| source.settled() < known.comes_after;
            self.0.retain(|_, known| known.source.upgrade().is_some_and(|it| matters(known, it)));
            self.0.reserve(self.0.len());
        }
        let source = Arc::downgrade(&fence.timeline);
        let none = Known { source, comes_after: 0, reads_from: 0 };
        self.0.entry(fence.timeline.label.id).or_insert(none)
    }
}
