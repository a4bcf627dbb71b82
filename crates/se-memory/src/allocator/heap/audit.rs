//! The heap's invariants, for tests to check after every step.

use std::collections::BTreeSet;

use super::Heap;
use super::chunk::{NONE, Status};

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
        assert_eq!(self.deferred.len(), deferred.len());
        assert!(self.deferred.iter().all(|entry| deferred.contains(&entry.chunk)));
        assert_eq!(self.unmapped, unmapped.into_iter().collect());
    }

    pub fn free_list_count(&self) -> usize {
        self.lists.len()
    }
}
