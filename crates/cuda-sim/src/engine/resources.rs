//! The objects behind the API's handles, and how they end.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::CString;
use std::sync::{Arc, OnceLock};
use std::thread::ThreadId;
use std::time::Instant;

use super::stream::{Role, Stream};
use super::world::{Locked, State};
use crate::Leak;
use crate::checker::{Clock, Mark, Point};
use crate::code::{Code, Result};
use crate::handle::Handle;
use crate::image::{Image, Signature};
use crate::memory::{Class, Region};
use crate::params::CUDA_ARRAY3D_DESCRIPTOR;

pub struct Device {
    /// The same handle for every life of the primary context.
    pub primary: Handle,
    pub primary_flags: u32,
    pub retains: u64,
    pub fault: Option<Code>,
    pub free_bytes: u64,
    pub default_pool: Handle,
    pub current_pool: Handle,
    /// The newest operation, which the next one follows when streams share a hardware queue.
    pub newest: Option<Point>,
}

pub struct Context {
    pub device: usize,
    pub flags: u32,
    pub legacy_stream: Handle,
    pub thread_streams: HashMap<ThreadId, Handle>,
    /// The contexts whose memory this one's kernels may touch.
    pub peers: Vec<Handle>,
    /// The blocking streams that were given work since the legacy stream last was.
    pub ahead_of_legacy: BTreeSet<Handle>,
    /// What the streams that are gone were ordered after: all of them, and those among the above.
    pub departed: Clock,
    pub departed_blocking: Clock,
    pub limits: BTreeMap<u32, usize>,
    /// The size of the heap for kernels, and how much of it they hold.
    pub heap_bytes: u64,
    pub heap_used: u64,
    pub cache_config: u32,
}

pub struct Event {
    pub context: Handle,
    pub timed: bool,
    pub record: Record,
}

#[derive(Clone)]
pub enum Record {
    Never,
    Queued(Mark, Arc<OnceLock<Instant>>),
    Captured { capture: Handle, nodes: Vec<Handle> },
}

pub struct Module {
    pub context: Handle,
    /// `None` if it is a library's, and ends with that.
    pub made_by: Option<&'static str>,
    pub image: Arc<Image>,
    /// In the order of the image's.
    pub variables: Vec<Arc<Region>>,
    /// The kernels that were asked for so far, by their position in the image.
    pub functions: BTreeMap<usize, Handle>,
}

#[derive(Clone)]
pub struct Function {
    pub context: Handle,
    pub module: Handle,
    pub signature: Arc<Signature>,
    pub variable_addresses: Arc<[u64]>,
    /// The library's kernel that it is an instance of.
    pub kernel: Option<Handle>,
    pub settings: Settings,
}

/// The attributes that the program has set on a kernel.
#[derive(Clone, Copy, Default)]
pub struct Settings {
    pub max_dynamic_shared: Option<u32>,
    pub carveout: Option<i32>,
}

/// An image that is loaded into each context when it is first needed there.
pub struct Library {
    pub made_by: &'static str,
    pub image: Arc<Image>,
    /// In the order of the image's.
    pub kernels: Vec<Handle>,
    /// The managed variables, which all contexts share, by their position in the image.
    pub managed: BTreeMap<usize, Arc<Region>>,
    /// By context. A module is gone if its context has ended since.
    pub modules: BTreeMap<Handle, Handle>,
}

pub struct LibraryKernel {
    pub library: Handle,
    pub position: usize,
    /// By device index.
    pub settings: Vec<Settings>,
}

/// What is kept of the options for loading or linking code.
#[derive(Clone, Copy, Default)]
pub struct JitOptions {
    pub info: Option<JitLog>,
    pub errors: Option<JitLog>,
}

/// The addresses of a buffer of the program, and of the option's value that gave its size.
#[derive(Clone, Copy)]
pub struct JitLog {
    pub buffer: u64,
    pub capacity: usize,
    pub size_at: u64,
}

#[derive(Default)]
pub struct Link {
    pub options: JitOptions,
    /// The name and the PTX of each input.
    pub inputs: Vec<(String, String)>,
    pub output: CString,
}

/// A `CUarray`, whose rows lie one after another in memory that the program has no address of.
#[derive(Clone)]
pub struct Array {
    pub region: Arc<Region>,
    pub descriptor: CUDA_ARRAY3D_DESCRIPTOR,
    /// The bytes in a row, the rows in a slice, and the slices.
    pub extent: [u64; 3],
}

/// A pool of stream-ordered memory. It holds `reserved` bytes of its device, `used` of them live.
#[derive(Default)]
pub struct Pool {
    pub device: usize,
    pub destroyed: bool,
    pub release_threshold: u64,
    pub reserved: u64,
    pub used: u64,
    pub reserved_peak: u64,
    pub used_peak: u64,
}

impl State {
    pub fn add_device(&mut self, memory: u64) {
        let (primary, pool) = (self.new_handle(), self.new_handle());
        self.pools.insert(pool, Pool { device: self.devices.len(), ..Pool::default() });
        self.devices.push(Device {
            primary,
            primary_flags: 0,
            retains: 0,
            fault: None,
            free_bytes: memory,
            default_pool: pool,
            current_pool: pool,
            newest: None,
        });
    }

    pub fn add_context(&mut self, handle: Handle, device: usize, flags: u32) {
        let context = Context {
            heap_bytes: super::HEAP_BYTES as u64,
            heap_used: 0,
            device,
            flags,
            legacy_stream: self.add_stream(handle, device, Role::Legacy, true),
            thread_streams: HashMap::new(),
            peers: Vec::new(),
            ahead_of_legacy: BTreeSet::new(),
            departed: Clock::default(),
            departed_blocking: Clock::default(),
            limits: BTreeMap::new(),
            cache_config: 0,
        };
        self.contexts.insert(handle, context);
    }

    pub fn add_stream(
        &mut self,
        context: Handle,
        device: usize,
        role: Role,
        blocking: bool,
    ) -> Handle {
        let (handle, slot) =
            (self.new_handle(), self.free_slots.pop().unwrap_or(self.streams.len()));
        self.streams.insert(handle, Stream::new(handle, slot, context, device, role, blocking));
        handle
    }

    /// The device's sticky error, if it has one.
    pub fn health(&self, device: usize) -> Result {
        self.devices[device].fault.map_or(Ok(()), Err)
    }

    /// Takes bytes out of a device's free memory, emptying its pools' caches if need be.
    pub fn charge(&mut self, device: usize, bytes: u64) -> Result {
        if self.devices[device].free_bytes < bytes {
            self.trim_pools(|_, pool| (pool.device == device).then_some(0));
        }
        let free = &mut self.devices[device].free_bytes;
        *free = free.checked_sub(bytes).ok_or(Code::OUT_OF_MEMORY)?;
        Ok(())
    }

    /// Shrinks each pool for which `keep` gives a size, though never below what is in use.
    pub fn trim_pools(&mut self, keep: impl Fn(Handle, &Pool) -> Option<u64>) {
        self.pools.retain(|&handle, pool| {
            if let Some(keep) = if pool.destroyed { Some(0) } else { keep(handle, pool) } {
                let reserved = pool.reserved.min(keep).max(pool.used);
                self.devices[pool.device].free_bytes += pool.reserved - reserved;
                pool.reserved = reserved;
            }
            !pool.destroyed || pool.used > 0
        });
    }

    pub fn leaks(&self) -> Vec<Leak> {
        let mut leaks = self.reclaimed.clone();
        for (&handle, context) in &self.contexts {
            let primary = self.devices[context.device].primary == handle;
            let made_by = if primary { "cuDevicePrimaryCtxRetain" } else { "cuCtxCreate" };
            leaks.push(leak(made_by, handle));
            leaks.extend(self.owned_by(handle));
        }
        if self.devices.iter().all(|device| device.fault.is_none()) {
            leaks.extend(self.memory.leaks_outside_contexts());
            leaks.extend(self.graph_memory_leaks());
            leaks.extend(self.graphs.iter().filter_map(|(&at, it)| Some(leak(it.made_by?, at))));
            leaks.extend(self.libraries.iter().map(|(&at, it)| leak(it.made_by, at)));
            leaks.extend(self.links.keys().map(|&link| leak("cuLinkCreate", link)));
            leaks.extend(self.executables.keys().map(|&graph| leak("cuGraphInstantiate", graph)));
            let created = self.pools.iter().filter(|&(&handle, pool)| {
                !pool.destroyed && self.devices[pool.device].default_pool != handle
            });
            leaks.extend(created.map(|(&pool, _)| leak("cuMemPoolCreate", pool)));
        }
        leaks
    }

    fn owned_by(&self, context: Handle) -> Vec<Leak> {
        if self.health(self.contexts[&context].device).is_err() {
            return Vec::new();
        }
        let streams = self.streams.values().filter(|stream| {
            stream.context == context && stream.role == Role::Created && !stream.destroyed
        });
        let events = self.events.iter().filter(|(_, event)| event.context == context);
        let modules = self.modules.iter().filter(|(_, module)| module.context == context);
        let regions = self.memory.owned_by(context).filter(|region| !region.is_variable());
        (streams.map(|stream| leak("cuStreamCreate", stream.handle)))
            .chain(events.map(|(&event, _)| leak("cuEventCreate", event)))
            .chain(modules.filter_map(|(&handle, module)| Some(leak(module.made_by?, handle))))
            .chain(regions.map(|region| region.as_leak()))
            .collect()
    }
}

fn leak(made_by: &'static str, handle: Handle) -> Leak {
    Leak { made_by, handle: handle.0, bytes: 0 }
}

impl Locked<'_> {
    /// Ends a context and all it owns. Work that is still queued is skipped.
    pub fn destroy_context(&mut self, handle: Handle, call: &'static str) {
        let Some(device) = self.contexts.get(&handle).map(|context| context.device) else { return };
        let leaks = self.owned_by(handle);
        self.reclaimed.extend(leaks);
        self.contexts.remove(&handle);
        // A primary context comes back under the same handle, but without its peers.
        self.contexts.values_mut().for_each(|other| other.peers.retain(|&peer| peer != handle));
        self.events.retain(|_, event| event.context != handle);
        self.modules.retain(|_, module| module.context != handle);
        self.functions.retain(|_, function| function.context != handle);
        self.arrays.retain(|_, array| array.region.context != handle);
        let captures = self.captures.iter().filter(|(_, capture)| capture.context == handle);
        for capture in Vec::from_iter(captures.map(|(&capture, _)| capture)) {
            self.remove_capture(capture);
        }

        for stream in self.streams.values_mut().filter(|stream| stream.context == handle) {
            (stream.destroyed, stream.abandoned, stream.capture) = (true, true, None);
        }
        self.consider_all();
        for tail in self.tails(|stream| stream.context == handle) {
            self.observe(&tail);
            self.demand(tail.point);
        }
        for region in self.memory.owned_by(handle).cloned().collect::<Vec<_>>() {
            if region.class == Class::Pinned || region.is_managed() {
                // The program may still hold pointers into it, and a crash would hide the leak.
                region.storage.keep_for_ever();
            }
            self.refund(&region);
            self.bury(&region, call, false);
        }
        let is_unused = self.contexts.values().all(|context| context.device != device);
        if is_unused && self.devices[device].fault == Some(Code::ASSERT) {
            self.devices[device].fault = None;
        }
        self.wake();
    }

    /// Ends the lease, and returns how often each primary context was still retained.
    pub fn close(&mut self) -> Vec<u64> {
        self.open_all_gates();
        self.settle(|_| true);
        for context in self.contexts.keys().copied().collect::<Vec<_>>() {
            self.destroy_context(context, "the end of the lease");
        }
        self.scheduler.closed = true;
        self.wake();
        self.devices.iter().map(|device| device.retains).collect()
    }
}
