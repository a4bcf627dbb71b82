//! A host stream: a queue and the thread that works through it.

use std::ffi::c_void;
use std::sync::Arc;

use se_base::sync::{Condvar, IS_MODEL, Mutex, spin_until, thread};

use super::batch::{Batch, HostGraph, Operands, Operation, Work};
use super::event::{HostEvent, Point, Stamp};
use super::progress::Progress;
use crate::backend::{
    DeviceBackend, EventBackend, GraphBackend, HostCallback, Pattern, StreamBackend, downcast,
};
use crate::{Code, DeviceAddress, Error, Kernel, LaunchDims, RawArguments, Result};

/// Like a driver's launch queue, ours blocks when full, so a runaway producer cannot eat all memory.
const QUEUE_LIMIT: usize = if IS_MODEL { 4 } else { 1 << 16 };

#[derive(Default)]
struct Queue {
    batch: Batch,
    submitted: u64,
    worker_asleep: bool,
    closed: bool,
}

#[derive(Default)]
struct Mailbox {
    queue: Mutex<Queue>,
    has_work: Condvar,
    has_room: Condvar,
}

pub(super) struct HostStream {
    mailbox: Arc<Mailbox>,
    progress: Arc<Progress>,
    limit: usize,
}

impl HostStream {
    /// A stream with no worker, whose queue only grows.
    pub(super) fn capturing() -> Self {
        Self { mailbox: Arc::default(), progress: Arc::new(Progress::new()), limit: usize::MAX }
    }

    pub(super) fn running() -> Result<Self> {
        let mut stream = Self::capturing();
        stream.limit = QUEUE_LIMIT;
        let (mailbox, progress) = (stream.mailbox.clone(), stream.progress.clone());
        let worker = thread::Builder::new().name("se-host-stream".into());
        worker.spawn(move || work(&mailbox, &progress)).map_err(|error| {
            Error::new(Code::ResourceExhausted, format!("cannot start a stream's thread: {error}"))
        })?;
        Ok(stream)
    }

    pub(super) fn progress(&self) -> &Arc<Progress> {
        &self.progress
    }

    /// Queues an operation, even on a failed stream, and returns the position after it.
    #[inline]
    fn push(&self, operation: impl FnOnce(&mut Operands) -> Operation) -> u64 {
        let mut queue = self.mailbox.queue.lock();
        while queue.batch.operations.len() >= self.limit {
            self.mailbox.has_room.wait(&mut queue);
        }
        let operation = operation(&mut queue.batch.operands);
        queue.batch.operations.push(operation);
        queue.submitted += 1;
        let (position, asleep) = (queue.submitted, std::mem::take(&mut queue.worker_asleep));
        self.progress.set_submitted(position);
        drop(queue);
        if asleep {
            self.mailbox.has_work.notify_one();
        }
        position
    }

    #[inline]
    fn submit(&self, operation: impl FnOnce(&mut Operands) -> Operation) -> Result<()> {
        self.progress.outcome(u64::MAX)?;
        self.push(operation);
        Ok(())
    }

    /// Copies and fills cannot fail, so they need no step.
    fn submit_memory_work(&self, work: Work) -> Result<()> {
        self.submit(|_| Operation::Work { step: 0, work })
    }
}

fn work(mailbox: &Mailbox, progress: &Progress) {
    let (mut batch, mut position) = (Batch::default(), 0);
    loop {
        spin_until(|| progress.submitted() > position);
        let mut queue = mailbox.queue.lock();
        while queue.batch.operations.is_empty() {
            if queue.closed {
                return;
            }
            queue.worker_asleep = true;
            mailbox.has_work.wait(&mut queue);
        }
        std::mem::swap(&mut batch, &mut queue.batch);
        drop(queue);
        if batch.operations.len() >= QUEUE_LIMIT {
            mailbox.has_room.notify_all();
        }
        // SAFETY: each operation came through an unsafe call that lent its memory until it has run.
        position = unsafe { batch.run(position, progress) };
    }
}

impl StreamBackend for HostStream {
    fn native_handle(&self) -> Option<*mut c_void> {
        None
    }

    unsafe fn copy_to_device(
        &self,
        from: *const u8,
        to: DeviceAddress,
        bytes: usize,
    ) -> Result<()> {
        self.submit_memory_work(Work::Copy { from: DeviceAddress::from_ptr(from), to, bytes })
    }

    unsafe fn copy_to_host(&self, from: DeviceAddress, to: *mut u8, bytes: usize) -> Result<()> {
        self.submit_memory_work(Work::Copy { from, to: DeviceAddress::from_ptr(to), bytes })
    }

    unsafe fn copy_on_device(
        &self,
        _: Option<&dyn DeviceBackend>,
        from: DeviceAddress,
        to: DeviceAddress,
        bytes: usize,
    ) -> Result<()> {
        self.submit_memory_work(Work::Copy { from, to, bytes })
    }

    unsafe fn fill(&self, to: DeviceAddress, pattern: Pattern, count: usize) -> Result<()> {
        self.submit_memory_work(Work::Fill { to, pattern, count })
    }

    unsafe fn launch(
        &self,
        step: u64,
        kernel: &Kernel,
        _: &LaunchDims,
        arguments: &RawArguments,
    ) -> Result<()> {
        self.submit(|operands| Operation::Work {
            step,
            work: operands.add_launch(kernel, arguments),
        })
    }

    unsafe fn launch_graph(&self, step: u64, graph: &dyn GraphBackend) -> Result<()> {
        let graph = downcast::<HostGraph>(graph)?.0.clone();
        self.submit(|_| Operation::Graph { step, graph })
    }

    unsafe fn call_host(&self, step: u64, callback: HostCallback) -> Result<()> {
        self.submit(|_| Operation::Call { step, callback })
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

    fn wait(
        &self,
        step: u64,
        event: &dyn EventBackend,
        inherit_through: Option<u64>,
    ) -> Result<()> {
        match downcast::<HostEvent>(event)?.point() {
            Some(point) if !matches!(point.stream.query(point.position), Ok(true)) => {
                self.submit(|_| Operation::Wait { step, point, inherit_through })
            }
            _ => self.progress.outcome(u64::MAX),
        }
    }

    fn query(&self) -> Result<bool> {
        self.progress.query(self.progress.submitted())
    }

    fn synchronize(&self) -> Result<()> {
        self.progress.synchronize(self.progress.submitted())
    }

    fn end_capture(&self) -> Result<Box<dyn GraphBackend>> {
        Ok(Box::new(std::mem::take(&mut self.mailbox.queue.lock().batch).into_graph()))
    }
}

impl Drop for HostStream {
    fn drop(&mut self) {
        self.mailbox.queue.lock().closed = true;
        self.mailbox.has_work.notify_one();
    }
}
