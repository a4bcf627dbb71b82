//! The heap's invariants, for tests to check after every step.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::Heap;
use super::chunk::{NONE, Status};
use super::runs::Run;

impl Heap {
    #[track_caller]
    pub fn audit(&self) {
        let (mut listed, mut deferred, mut unmapped) =
            (BTreeSet::new(), BTreeSet::new(), Vec::new());
        for (id, chunk) in self.chunks.iter() {
            assert!(
                chunk.size > 0 && (chunk.address | chunk.size) % super::MIN_BLOCK == 0,
                "{chunk:?}"
            );
            if chunk.above != NONE {
                let above = &self.chunks[chunk.above];
                assert_eq!((above.below, above.address), (id, chunk.end()));
                let same_list =
                    chunk.status.list().is_some_and(|own| above.status.list() == Some(own));
                let both_unmapped = [chunk.status, above.status] == [Status::Unmapped; 2];
                assert!(!same_list && !both_unmapped, "{chunk:?} has not joined {above:?}");
            }
            assert_eq!(chunk.status.within(chunk.span()), chunk.status);
            listed.extend(chunk.status.list().map(|list| (list, id)));
            match chunk.status {
                Status::Deferred => drop(deferred.insert(id)),
                Status::Unmapped => unmapped.push((chunk.address, id)),
                _ => {}
            }
        }
        let in_bins = (0..)
            .zip(&self.lists)
            .flat_map(|(number, list)| list.bins.iter(&self.chunks).map(move |id| (number, id)));
        assert_eq!(in_bins.collect::<BTreeSet<_>>(), listed);
        assert_eq!(self.deferred_chunks().count(), deferred.len());
        assert!(self.deferred_chunks().all(|id| deferred.contains(&id)));
        assert_eq!(self.unmapped, unmapped.into_iter().collect());
    }

    /// Brings the indexes up to date, and compares them with what the chunks themselves say.
    #[track_caller]
    pub fn audit_indexes(&mut self) {
        self.index_for_growth();
        self.index_sizes();
        let is_vacant: fn(Status) -> bool = Status::is_vacant;
        let indexes =
            [(&self.index.vacant, is_vacant, false), (&self.index.free, Status::is_free, true)];
        for (runs, is_member, has_lone_chunks) in indexes {
            let starts = self.chunks.iter().filter(|(_, chunk)| {
                is_member(chunk.status) && !is_member(self.chunks[chunk.below].status)
            });
            let mut expected = Vec::from_iter(starts.map(|(first, chunk)| {
                let run = self.chunks.upward(first).take_while(|(_, it)| is_member(it.status));
                let size: u64 = run.map(|(_, it)| it.size).sum();
                Run { span: chunk.address..chunk.address + size, first }
            }));
            expected.sort_by_key(|run| (run.span.end - run.span.start, run.span.start));
            let found = Vec::from_iter(runs.at_least(0).cloned());
            expected.retain(|run| {
                let first = &self.chunks[run.first];
                let is_lone = first.span() == run.span && first.status.is_free();
                has_lone_chunks || !is_lone || found.contains(run)
            });
            assert_eq!(found, expected);
        }
        let mut live = self.allocations();
        live.sort_by_key(|info| (Reverse(info.size), info.id));
        live.truncate(5);
        assert_eq!(self.largest_allocations(5), live);
    }

    pub fn chunk_reads(&self) -> u64 {
        self.chunks.reads.get()
    }

    pub fn free_list_count(&self) -> usize {
        self.lists.len()
    }
}
