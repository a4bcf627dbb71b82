//! The heap's invariants, for tests to check after every step.

use std::collections::BTreeSet;

use super::Heap;
use super::chunk::{NONE, Status};

impl Heap {
    #[track_caller]
    pub(in crate::allocator) fn audit(&self) {
        let (mut listed, mut parked, mut vacant) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        for (id, chunk) in self.chunks.iter() {
            assert!(
                chunk.size > 0 && (chunk.address | chunk.size) % super::GRAIN == 0,
                "{chunk:?}"
            );
            if chunk.above != NONE {
                let above = &self.chunks[chunk.above];
                assert_eq!((above.below, above.address), (id, chunk.end()));
                let same_lane =
                    chunk.status.lane().is_some_and(|own| above.status.lane() == Some(own));
                let both_vacant = [chunk.status, above.status] == [Status::Vacant; 2];
                assert!(!same_lane && !both_vacant, "{chunk:?} has not joined {above:?}");
            }
            assert_eq!(chunk.status.within(chunk.span()), chunk.status);
            listed.extend(chunk.status.lane().map(|lane| (lane, id)));
            match chunk.status {
                Status::Claimed => panic!("{chunk:?} was never granted"),
                Status::Parked => drop(parked.insert(id)),
                Status::Vacant => vacant.push((chunk.address, id)),
                _ => {}
            }
        }
        let in_bins = (0..)
            .zip(&self.lanes)
            .flat_map(|(number, lane)| lane.bins.iter(&self.chunks).map(move |id| (number, id)));
        assert_eq!(in_bins.collect::<BTreeSet<_>>(), listed);
        assert_eq!(self.parked.len(), parked.len());
        assert!(self.parked.iter().all(|entry| parked.contains(&entry.chunk)));
        assert_eq!(self.vacant, vacant.into_iter().collect());
    }

    pub(in crate::allocator) fn lane_count(&self) -> usize {
        self.lanes.len()
    }
}
