//! Memory that a graph's nodes allocate and free. It has the same address in every launch.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::stream::Op;
use super::world::State;
use crate::checker::Access;

use crate::handle::Handle;
use crate::log::describe;
use crate::memory::{Class, Piece, Region};
use crate::{Kind, Leak};

pub struct GraphAllocation {
    pub region: Arc<Region>,
    /// The graph that allocates it, and those that have a node to free it.
    owner: Handle,
    freed_in: Mutex<Vec<Handle>>,
    /// Whether it is allocated once all that was submitted has run.
    is_held: AtomicBool,
    /// Whether it is allocated after what has run so far.
    is_present: AtomicBool,
}

impl GraphAllocation {
    pub fn is_held(&self) -> bool {
        self.is_held.load(Relaxed)
    }

    /// Notes that `graph` frees it. That is for its own graph alone, or once for each other one.
    pub fn free_in(&self, graph: Handle) -> bool {
        let mut graphs = self.freed_in.lock();
        let is_allowed =
            graphs.iter().all(|&other| other != graph && ![graph, other].contains(&self.owner));
        graphs.extend(is_allowed.then_some(graph));
        is_allowed
    }
}

impl State {
    pub fn add_graph_allocation(&mut self, owner: Handle, region: Region) -> Arc<GraphAllocation> {
        let allocation = Arc::new(GraphAllocation {
            region: self.memory.insert(region),
            owner,
            freed_in: Mutex::default(),
            is_held: AtomicBool::new(false),
            is_present: AtomicBool::new(false),
        });
        self.graph_allocations.insert(allocation.region.start, Arc::clone(&allocation));
        allocation
    }

    /// Takes an allocation's bytes from its device, which must have them, or gives them back.
    pub fn hold(&mut self, allocation: &GraphAllocation, is_held: bool) {
        let Region { device, len, .. } = *allocation.region;
        match (allocation.is_held.swap(is_held, Relaxed), is_held) {
            (false, true) => self.devices[device].free_bytes -= len,
            (true, false) => self.devices[device].free_bytes += len,
            _ => {}
        }
    }

    /// Says whether the memory may be used, from the operation that has just run on.
    pub fn set_present(&mut self, region: &Arc<Region>, is_present: bool) {
        if let Some(allocation) = self.graph_allocations.get(&region.start) {
            allocation.is_present.store(is_present, Relaxed);
        }
        region.whole().set_written(false);
        region.storage.discard();
    }

    /// Follows an operation that has run, and reports it if it used memory that was not allocated.
    pub(super) fn check_graph_memory(&mut self, op: &Op, touches: &[(Piece, Access)]) {
        for (piece, access) in touches.iter().filter(|it| it.0.region.class == Class::Graph) {
            let allocation = self.graph_allocations.get(&piece.region.start);
            if matches!(access, Access::Allocate | Access::Free) {
                self.set_present(&piece.region, *access == Access::Allocate);
            } else if allocation.is_some_and(|it| !it.is_present.load(Relaxed)) {
                let (operation, range) = (op.actor.operation(), piece.range.clone());
                let message = format!(
                    "{operation} {} {}, before a graph has allocated them or after they were freed",
                    access.verb(),
                    describe(&range)
                );
                return self.log.report(Kind::UseAfterFree, message, vec![operation], Some(range));
            }
        }
    }

    /// Gives up the addresses of what is not allocated, and what no node can allocate again.
    pub fn drop_unused_graph_allocations(&mut self) {
        let is_unused = |_: &u64, allocation: &mut Arc<GraphAllocation>| {
            Arc::strong_count(allocation) == 1 && !allocation.is_held()
        };
        for (_, allocation) in Vec::from_iter(self.graph_allocations.extract_if(.., is_unused)) {
            self.refund(&allocation.region);
            self.bury(&allocation.region, "a graph", false);
        }
    }

    pub(super) fn graph_memory_leaks(&self) -> impl Iterator<Item = Leak> {
        self.graph_allocations.values().filter(|it| it.is_held()).map(|it| it.region.as_leak())
    }
}
