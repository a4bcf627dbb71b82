//! A host stream: a queue and the thread that works through it.

use std::ffi::c_void;
use std::sync::Arc;

use se_base::sync::atomic::{AtomicU64, Ordering};
use se_base::sync::{Condvar, IS_MODEL, Mutex, spin_until, thread};

use super::batch::{Batch, HostGraph, LaunchData, Operation, Work};
use super::event::{HostEvent, Stamp};
use super::progress::{Point, Progress};
#[cfg(feature = "ptx")]
use super::ptx::PtxLaunch;
use crate::backend::{
    DeviceBackend, EventBackend, Function, GraphBackend, HostCallback, Pattern, StreamBackend,
    downcast,
};
use crate::{Code, DeviceAddress, Error, LaunchDims, RawArguments, Result, Status, StreamHealth};

/// Like a driver's launch queue, ours blocks when full, so a runaway producer cannot eat all memory.
const QUEUE_LIMIT: u64 = if IS_MODEL { 4 } else { 1 << 16 };

/// An idle stream's caller makes a copy of up to this size itself, which takes less time than handing it over.
const SHORT_COPY_BYTES: usize = 1 << 10;
/// The model checker and Miri find missing waits only among copies that stay in flight.
const MAY_COPY_AT_ONCE: bool = !IS_MODEL && !cfg!(miri);

/// What a capture counts as reached, so that it never waits for room.
const NO_WORKER: u64 = u64::MAX;

#[derive(Default)]
struct Queue {
    batch: Batch,
    submitted: u64,
    worker_asleep: bool,
    closed: bool,
}

#[derive(Default)]
struct Channel {
    queue: Mutex<Queue>,
    has_work: Condvar,
}

pub(super) struct HostStream {
    channel: Arc<Channel>,
    progress: Arc<Progress>,
    health: StreamHealth,
    /// A position that the worker has reached, to save reading its cache line at every operation.
    seen_reached: AtomicU64,
}

impl HostStream {
    /// A stream with no worker, whose queue only grows.
    pub(super) fn capturing() -> Self {
        Self {
            channel: Arc::default(),
            progress: Arc::default(),
            health: StreamHealth::new(true),
            seen_reached: AtomicU64::new(NO_WORKER),
        }
    }

    pub(super) fn running() -> Result<Self> {
        let mut stream = Self::capturing();
        stream.seen_reached = AtomicU64::new(0);
        let (channel, progress) = (stream.channel.clone(), stream.progress.clone());
        let health = stream.health.clone();
        let worker = thread::Builder::new().name("se-host-stream".into());
        worker.spawn(move || work(&channel, &progress, &health)).map_err(|error| {
            Error::new(Code::ResourceExhausted, format!("cannot start a stream's thread: {error}"))
        })?;
        Ok(stream)
    }

    pub(super) fn progress(&self) -> &Arc<Progress> {
        &self.progress
    }

    fn wait_until_shorter_than(&self, length: u64) {
        let end = self.progress.submitted();
        if end.saturating_sub(self.seen_reached.load(Ordering::Relaxed)) >= length {
            let position = end - QUEUE_LIMIT / 2;
            // A kernel that the stream is waiting for gets an error, and goes past the limit instead.
            if (Point { stream: self.progress.clone(), position }).wait().is_ok() {
                self.seen_reached.fetch_max(position, Ordering::Relaxed);
            }
        }
    }

    /// Queues an operation, even on a failed stream, and returns the position after it.
    fn push(&self, operation: impl FnOnce(&mut LaunchData) -> Operation) -> u64 {
        self.wait_until_shorter_than(2 * QUEUE_LIMIT);
        let mut queue = self.channel.queue.lock();
        let operation = operation(&mut queue.batch.launches);
        queue.batch.operations.push(operation);
        queue.submitted += 1;
        let (position, asleep) = (queue.submitted, std::mem::take(&mut queue.worker_asleep));
        self.progress.set_submitted(position);
        drop(queue);
        if asleep {
            self.channel.has_work.notify_one();
        }
        position
    }

    fn push_work(&self, work: impl FnOnce(&mut LaunchData) -> Work) -> Result<()> {
        let checkpoint = self.health.next_checkpoint();
        self.push(|launches| Operation::Work { checkpoint, work: work(launches) });
        Ok(())
    }

    /// # Safety
    /// The two ranges are apart, and lent until the copy has run.
    unsafe fn copy(&self, from: DeviceAddress, to: DeviceAddress, bytes: usize) -> Result<()> {
        if MAY_COPY_AT_ONCE && bytes <= SHORT_COPY_BYTES && !self.is_capturing() {
            // Held, so that work queued by another thread comes wholly before or after the copy.
            let queue = self.channel.queue.lock();
            if self.progress.has_reached(queue.submitted) && self.health.check().is_ok() {
                // SAFETY: the caller's contract, and all earlier work of the stream has run.
                unsafe { from.as_ptr().copy_to_nonoverlapping(to.as_ptr(), bytes) };
                return Ok(());
            }
        }
        self.push_work(|_| Work::Copy { from, to, bytes })
    }

    fn is_capturing(&self) -> bool {
        self.seen_reached.load(Ordering::Relaxed) == NO_WORKER
    }
}

fn work(channel: &Channel, progress: &Arc<Progress>, health: &StreamHealth) {
    progress.become_worker();
    let (mut batch, mut position) = (Batch::default(), 0);
    loop {
        spin_until(|| progress.submitted() > position);
        let mut queue = channel.queue.lock();
        while queue.batch.operations.is_empty() {
            if queue.closed {
                return;
            }
            queue.worker_asleep = true;
            channel.has_work.wait(&mut queue);
        }
        std::mem::swap(&mut batch, &mut queue.batch);
        drop(queue);
        // SAFETY: each operation came through an unsafe call that lent its memory until it has run.
        position = unsafe { batch.run(position, progress, health) };
    }
}

impl StreamBackend for HostStream {
    fn native_handle(&self) -> Option<*mut c_void> {
        None
    }

    fn wait_for_room(&self) {
        self.wait_until_shorter_than(QUEUE_LIMIT);
    }

    fn health(&self) -> &StreamHealth {
        &self.health
    }

    unsafe fn copy_to_device(
        &self,
        from: *const u8,
        to: DeviceAddress,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.copy(DeviceAddress::from_ptr(from), to, bytes) }
    }

    unsafe fn copy_to_host(&self, from: DeviceAddress, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.copy(from, DeviceAddress::from_ptr(to), bytes) }
    }

    unsafe fn copy_on_device(
        &self,
        _: Option<&dyn DeviceBackend>,
        from: DeviceAddress,
        to: DeviceAddress,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.copy(from, to, bytes) }
    }

    unsafe fn fill(&self, to: DeviceAddress, pattern: Pattern, count: usize) -> Result<()> {
        self.push_work(|_| Work::Fill { to, pattern, count })
    }

    unsafe fn launch(
        &self,
        function: Function<'_>,
        #[cfg_attr(not(feature = "ptx"), expect(unused))] dims: &LaunchDims,
        arguments: &RawArguments,
    ) -> Result<()> {
        match function {
            Function::Host(kernel) => self.push_work(|all| all.add_launch(kernel, arguments)),
            #[cfg(feature = "ptx")]
            Function::Loaded(function) => {
                let launch = Box::new(PtxLaunch::new(downcast(function)?, *dims, arguments)?);
                self.push_work(|_| Work::Ptx(launch))
            }
            #[cfg(not(feature = "ptx"))]
            Function::Loaded(_) => Err(Error::invalid("the kernel belongs to another platform")),
        }
    }

    unsafe fn launch_graph(&self, graph: &dyn GraphBackend) -> Result<()> {
        let graph = downcast::<HostGraph>(graph)?.0.clone();
        self.push(|_| Operation::Graph { checkpoint: self.health.next_checkpoint(), graph });
        Ok(())
    }

    unsafe fn call_host(&self, callback: HostCallback) -> Result<()> {
        self.push(|_| Operation::Call(callback));
        Ok(())
    }

    fn record(&self, event: &dyn EventBackend) -> Result<()> {
        let event = downcast::<HostEvent>(event)?;
        let stamp = event.timed.then(Stamp::default);
        let position = match stamp.clone() {
            Some(stamp) => self.push(|_| Operation::Stamp(stamp)),
            None => self.progress.submitted(),
        };
        event.set(Point { stream: self.progress.clone(), position }, stamp);
        Ok(())
    }

    fn wait(&self, event: &dyn EventBackend) -> Result<()> {
        if let Some(point) = downcast::<HostEvent>(event)?.point().filter(|it| !it.is_reached()) {
            self.push(|_| Operation::Wait(point));
        }
        Ok(())
    }

    fn query(&self) -> Result<Status> {
        Ok(self.progress.end().status())
    }

    fn synchronize(&self) -> Result<Status> {
        self.progress.end().wait()
    }

    /// Branches share one queue, so a graph runs in the order in which it was captured.
    fn fork(&self) -> Result<Box<dyn StreamBackend>> {
        let (channel, progress) = (self.channel.clone(), self.progress.clone());
        let (health, seen_reached) = (self.health.clone(), AtomicU64::new(NO_WORKER));
        Ok(Box::new(Self { channel, progress, health, seen_reached }))
    }

    fn end_capture(&self) -> Result<Box<dyn GraphBackend>> {
        Ok(Box::new(std::mem::take(&mut self.channel.queue.lock().batch).into_graph()))
    }
}

impl Drop for HostStream {
    fn drop(&mut self) {
        self.channel.queue.lock().closed = true;
        self.channel.has_work.notify_one();
    }
}
