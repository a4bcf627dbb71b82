//! Memory that comes and goes at fixed addresses: reservations, and blocks that are suspended.

use std::collections::BTreeSet;
use std::ops::Range;

use se_base::block_on;
use se_platform::{Code, Result};

use super::BfcAllocator;
use super::backing::Backing;
use super::heap::{Block, Heap, Reservation};
use crate::order::Fences;

impl BfcAllocator {
    /// Reserves `bytes` of addresses with no memory, or gives `None` if this allocator has no pages.
    pub(crate) fn reserve(&self, bytes: usize) -> Result<Option<Reservation>> {
        self.shared.check_process()?;
        let (heap, mut backing) = (&self.shared.heap, block_on(self.shared.lock_backing()));
        backing.prepare(&*self.source, self.options.growth, self.ceiling(), heap);
        backing.release_closed_reservations(heap);
        let reservation = backing.add_reservation(&*self.source, bytes, self.ceiling())?;
        Ok(reservation.inspect(|&reservation| heap.lock().add_reservation(reservation)))
    }

    /// Makes the pages under `span` live, and changes nothing if it fails. They include those that
    /// are live now. Pages that were let go of may still be in use by the work given to [`Self::shrink`].
    pub(crate) fn grow(&self, reservation: &Reservation, span: Range<u64>) -> Result<()> {
        self.shared.check_process()?;
        let (heap, pages) = (&self.shared.heap, reservation.pages_under(span));
        let gaps = |heap: &Heap| heap.unmapped_pages(reservation, &pages);
        {
            let mut heap = heap.lock();
            if gaps(&heap).is_empty() {
                heap.use_pages(reservation, pages, Fences::new());
                return Ok(());
            }
        }
        let (whole, missing) = (pages.end - pages.start, |heap: &Heap| total(gaps(heap)));
        if whole > self.ceiling() {
            return Err(self.exhaustion(whole as usize, &mut heap.lock(), None));
        }
        self.map_within_limit(missing, &pages, |backing| {
            let gaps = gaps(&heap.lock());
            for gap in gaps {
                backing.commit_reserved(reservation, &gap)?;
                let mut heap = heap.lock();
                heap.add_spare_pages(&gap);
                heap.counts.maps += (gap.end - gap.start) / reservation.page_size;
            }
            heap.lock().use_pages(reservation, pages.clone(), Fences::new());
            Ok(())
        })
    }

    /// Lets go of the live pages outside `span`, which the work behind `fences` may still touch. It
    /// neither waits nor calls the source.
    pub(crate) fn shrink(&self, reservation: &Reservation, span: Range<u64>, fences: Fences) {
        self.free_with(|heap| heap.use_pages(reservation, reservation.pages_under(span), fences));
    }

    /// As [`Self::shrink`] to nothing, and the addresses follow the pages back to the source.
    pub(crate) fn close(&self, reservation: Reservation, fences: Fences) {
        self.free_with(|heap| heap.close_reservation(&reservation, fences));
    }

    pub(crate) fn label_reservation(&self, reservation: &Reservation, label: &'static str) {
        self.shared.heap.lock().label_reservation(reservation, label);
    }

    /// Gives back the mappings that only these blocks use, and says how many bytes that was.
    ///
    /// # Safety
    /// Nothing touches the blocks from now until they have been [resumed](Self::resume), also if
    /// this fails.
    pub(crate) unsafe fn suspend(&self, blocks: Vec<Block>) -> Result<usize> {
        self.shared.check_process()?;
        let mut backing = block_on(self.shared.lock_backing());
        let mappings = self.shared.lock_whole_heap().suspend(blocks);
        for mapping in &mappings {
            // SAFETY: only these blocks lie on the mapping, and the caller's contract covers them.
            unsafe { backing.decommit(mapping) }?;
            self.shared.heap.lock().note_unmapped(mapping.clone());
        }
        self.free_with(|_| ());
        Ok(total(mappings) as usize)
    }

    /// Puts memory under suspended blocks again, and under the neighbours that were suspended with
    /// them. If it fails they are all still suspended, and have given back what they took.
    pub(crate) fn resume(&self, blocks: &[Block]) -> Result<()> {
        self.shared.check_process()?;
        let heap = &self.shared.heap;
        let unmapped = |heap: &Heap| -> Vec<_> {
            let mut runs = BTreeSet::new();
            runs.extend(blocks.iter().filter_map(|it| heap.suspended_run_of(it)));
            runs.into_iter().map(|run| (run, Vec::from_iter(heap.unmapped_under(run)))).collect()
        };
        let missing = |heap: &Heap| total(unmapped(heap).into_iter().flat_map(|(_, it)| it));
        self.map_within_limit(missing, &(0..0), |backing| {
            let (runs, mut taken) = (unmapped(&heap.lock()), Vec::new());
            for (run, mapping) in runs.iter().flat_map(|(run, all)| all.iter().map(|it| (*run, it)))
            {
                if let Err(error) = backing.commit_as_one(mapping) {
                    // SAFETY: the blocks on these mappings are still suspended.
                    taken.retain(|mapping| unsafe { backing.decommit(mapping) }.is_ok());
                    taken.into_iter().for_each(|mapping| heap.lock().note_unmapped(mapping));
                    return Err(error);
                }
                heap.lock().note_mapped(run);
                taken.push(mapping.clone());
            }
            runs.into_iter().for_each(|(run, _)| heap.lock().resume(run));
            Ok(())
        })
    }

    /// Calls `map` once the `missing` bytes fit under the limit. To make room it gives back cached
    /// memory outside `kept`, and then waits for the work that holds more.
    fn map_within_limit(
        &self,
        missing: impl Fn(&Heap) -> u64,
        kept: &Range<u64>,
        mut map: impl FnMut(&mut Backing) -> Result<()>,
    ) -> Result<()> {
        let (mut ceiling, mut refusal, mut is_first) = (self.ceiling(), None, true);
        loop {
            let mut backing = block_on(self.shared.lock_backing());
            let may_trade = std::mem::take(&mut is_first) && self.may_trade(&backing);
            let mut heap = self.shared.lock_whole_heap();
            let bytes = missing(&heap);
            let total = heap.reserved_bytes() + bytes;
            if heap.live_bytes() + bytes > ceiling {
                return Err(self.exhaustion(bytes as usize, &mut heap, refusal));
            }
            // Asked first, so that work which ends meanwhile shows either here or as idle memory.
            let holding = (total > ceiling).then(|| heap.fence_over_free_extent()).flatten();
            let idle = match total.saturating_sub(ceiling) {
                // Cached memory cannot serve this request, so as much of it is traded in, to keep
                // the pool's peak near what is live.
                0 if may_trade => heap.take_idle_unless_warm(bytes, kept),
                0 => Vec::new(),
                // A source that refuses does not say by how much.
                short if refusal.is_some() => heap.take_idle(0, short.max(bytes), kept),
                short => heap.take_idle(0, short, kept),
            };
            if !idle.is_empty() {
                drop(heap);
                backing.release(idle).1?;
            } else if total > ceiling {
                let Some(fence) = holding else {
                    return Err(self.exhaustion(bytes as usize, &mut heap, refusal));
                };
                drop((heap, backing));
                fence.timeline.wait(fence.number).map_err(|error| {
                    error.context(format_args!("waiting for freed memory to map {bytes} bytes"))
                })?;
            } else {
                drop(heap);
                match map(&mut backing) {
                    Err(error) if error.code() == Code::ResourceExhausted => {
                        (ceiling, refusal) = (total - 1, Some(error));
                    }
                    outcome => return outcome,
                }
            }
        }
    }
}

fn total(spans: impl IntoIterator<Item = Range<u64>>) -> u64 {
    spans.into_iter().map(|span| span.end - span.start).sum()
}
