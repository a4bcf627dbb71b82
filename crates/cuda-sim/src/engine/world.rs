//! Everything that one lease simulates, behind one lock.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::blocks::Blocks;
use super::capture::Capture;
use super::plan::Plan;
use super::resources::{
    Array, Context, Device, Event, Function, Library, LibraryKernel, Link, Module, Pool,
};
use super::schedule::Scheduler;
use super::stream::Stream;
use super::watch::Watches;
use super::work::StandIn;
use super::{Executable, Graph, GraphAllocation};
use crate::calls::Injection;
use crate::checker::Checker;
use crate::handle::Handle;
use crate::log::Log;
use crate::memory::AddressSpace;
use crate::{Builder, Calls, Leak};

pub struct World {
    pub id: u64,
    pub ordinals: Vec<usize>,
    pub seed: u64,
    pub options: Builder,
    /// Wakes the device thread.
    pub work: Condvar,
    /// Wakes host threads that may give up: an awaited operation finished, or the device thread went idle.
    pub progress: Condvar,
    pub(super) this: Weak<Self>,
    state: Mutex<State>,
}

pub struct State {
    /// In the order of `World::ordinals`. A position in this list is called a device index.
    pub devices: Vec<Device>,
    pub contexts: BTreeMap<Handle, Context>,
    /// Destroyed streams stay here until the checker has no more use for them.
    pub streams: BTreeMap<Handle, Stream>,
    /// The slots in clocks that forgotten streams have left.
    pub(super) free_slots: Vec<usize>,
    /// The streams whose last operation the host has not waited for.
    pub(super) unobserved: BTreeSet<Handle>,
    pub events: BTreeMap<Handle, Event>,
    pub modules: BTreeMap<Handle, Module>,
    pub functions: BTreeMap<Handle, Function>,
    pub libraries: BTreeMap<Handle, Library>,
    pub library_kernels: BTreeMap<Handle, LibraryKernel>,
    pub links: BTreeMap<Handle, Link>,
    pub arrays: BTreeMap<Handle, Array>,
    pub pools: BTreeMap<Handle, Pool>,
    pub captures: BTreeMap<Handle, Capture>,
    pub graphs: BTreeMap<Handle, Graph>,
    pub graph_of_node: BTreeMap<Handle, Handle>,
    /// By address.
    pub graph_allocations: BTreeMap<u64, Arc<GraphAllocation>>,
    pub executables: BTreeMap<Handle, Executable>,
    pub memory: AddressSpace,
    pub blocks: Blocks,
    pub watches: Watches,
    pub plan: Plan,
    pub scheduler: Scheduler,
    pub checker: Checker,
    pub log: Log,
    pub calls: Calls,
    pub injections: Vec<Injection>,
    pub stand_ins: BTreeMap<String, StandIn>,
    /// What was still alive when its context ended.
    pub reclaimed: Vec<Leak>,
    last_handle: u64,
}

impl World {
    pub fn new(id: u64, ordinals: Vec<usize>, seed: u64, options: Builder) -> Arc<Self> {
        let mut state = State {
            devices: Vec::new(),
            contexts: BTreeMap::new(),
            streams: BTreeMap::new(),
            free_slots: Vec::new(),
            unobserved: BTreeSet::new(),
            events: BTreeMap::new(),
            modules: BTreeMap::new(),
            functions: BTreeMap::new(),
            libraries: BTreeMap::new(),
            library_kernels: BTreeMap::new(),
            links: BTreeMap::new(),
            arrays: BTreeMap::new(),
            pools: BTreeMap::new(),
            captures: BTreeMap::new(),
            graphs: BTreeMap::new(),
            graph_of_node: BTreeMap::new(),
            graph_allocations: BTreeMap::new(),
            executables: BTreeMap::new(),
            memory: AddressSpace::new(id),
            blocks: Blocks::default(),
            watches: Watches::default(),
            plan: Plan::new(seed, &options),
            scheduler: Scheduler::new(),
            checker: Checker::default(),
            log: Log::new(seed),
            calls: Calls::default(),
            injections: Vec::new(),
            stand_ins: BTreeMap::new(),
            reclaimed: Vec::new(),
            last_handle: id << Handle::LEASE_SHIFT,
        };
        for _ in &ordinals {
            state.add_device(options.memory);
        }
        let (work, progress) = (Condvar::new(), Condvar::new());
        let state = Mutex::new(state);
        Arc::new_cyclic(|this| Self {
            id,
            ordinals,
            seed,
            options,
            work,
            progress,
            this: this.clone(),
            state,
        })
    }

    pub fn lock(&self) -> Locked<'_> {
        Locked { world: self, state: self.state.lock() }
    }

    /// Locks once all the work that can run has run.
    pub fn settled(&self) -> Locked<'_> {
        let mut state = self.lock();
        state.settle(|_| true);
        state
    }
}

impl State {
    pub fn new_handle(&mut self) -> Handle {
        self.last_handle += 1;
        Handle(self.last_handle)
    }
}

/// The locked state, with what it takes to wait and to wake.
pub struct Locked<'a> {
    pub world: &'a World,
    pub state: MutexGuard<'a, State>,
}

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}
