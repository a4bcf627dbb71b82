//! Queued host operations, and running them.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use se_base::unwind::drop_quietly;

use super::event::{Point, Stamp};
use super::progress::Progress;
use crate::arguments::Slot;
use crate::backend::{GraphBackend, HostCallback, Pattern};
use crate::kernel::Body;
use crate::{DeviceAddress, Error, Kernel, RawArguments, Result};

/// Work that can run any number of times, and is skipped on a failed stream.
pub(super) enum Work {
    Copy { from: DeviceAddress, to: DeviceAddress, bytes: usize },
    Fill { to: DeviceAddress, pattern: Pattern, count: usize },
    Launch { kernel: usize, slots: Range<usize>, first_spilled: usize },
}

pub(super) enum Operation {
    Work { step: u64, work: Work },
    Graph { step: u64, graph: Arc<Recording> },
    Call { step: u64, callback: HostCallback },
    Wait { step: u64, point: Point, inherit_through: Option<u64> },
    Stamp(Stamp),
}

/// What launches refer to, kept flat so that queueing one allocates nothing in steady state.
#[derive(Default)]
pub(super) struct Operands {
    kernels: Vec<Kernel>,
    slots: Vec<Slot>,
    spilled: Vec<u64>,
}

impl Operands {
    #[inline]
    pub(super) fn add_launch(&mut self, kernel: &Kernel, arguments: &RawArguments) -> Work {
        // Counting a reference per launch would bounce a cache line between the two threads.
        if !self.kernels.last().is_some_and(|last| last.is(kernel)) {
            self.kernels.push(kernel.clone());
        }
        let (first_slot, first_spilled) = (self.slots.len(), self.spilled.len());
        self.slots.extend_from_slice(&arguments.slots);
        self.spilled.extend_from_slice(&arguments.spilled);
        Work::Launch {
            kernel: self.kernels.len() - 1,
            slots: first_slot..self.slots.len(),
            first_spilled,
        }
    }

    /// # Safety
    /// The promises made when the work was queued hold now.
    unsafe fn run(&self, work: &Work) -> Result<()> {
        // SAFETY: whoever queued the work lent it this memory, and fills are aligned.
        unsafe {
            match *work {
                Work::Copy { from, to, bytes } => {
                    from.as_ptr().copy_to_nonoverlapping(to.as_ptr(), bytes)
                }
                Work::Fill { to, pattern: Pattern::U8(value), count } => fill(to, value, count),
                Work::Fill { to, pattern: Pattern::U16(value), count } => fill(to, value, count),
                Work::Fill { to, pattern: Pattern::U32(value), count } => fill(to, value, count),
                Work::Launch { kernel, ref slots, first_spilled } => {
                    let kernel = &self.kernels[kernel];
                    if let Body::Host(body) = kernel.body() {
                        body.run(
                            kernel.name(),
                            &self.slots[slots.clone()],
                            &self.spilled[first_spilled..],
                        )?;
                    }
                }
            }
        }
        Ok(())
    }

    fn clear(&mut self) {
        self.slots.clear();
        self.spilled.clear();
        self.kernels.drain(..).for_each(drop_quietly);
    }
}

/// # Safety
/// `to` is aligned and lent for `count` elements.
unsafe fn fill<T: Copy>(to: DeviceAddress, value: T, count: usize) {
    // SAFETY: the caller's contract.
    (0..count).for_each(|index| unsafe { to.as_ptr().cast::<T>().add(index).write(value) });
}

/// The submitter fills one batch while the worker runs another, and then they swap.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) operations: Vec<Operation>,
    pub(super) operands: Operands,
}

impl Batch {
    /// Runs and empties the batch, which starts at `position`, and returns where it ends.
    ///
    /// # Safety
    /// The promises made when each operation was queued hold.
    pub(super) unsafe fn run(&mut self, mut position: u64, progress: &Progress) -> u64 {
        for operation in self.operations.drain(..) {
            let so_far = progress.outcome(position);
            position += 1;
            let (step, outcome) = match operation {
                Operation::Work { step, work } => {
                    // SAFETY: the caller's contract.
                    (step, so_far.and_then(|()| unsafe { self.operands.run(&work) }))
                }
                Operation::Graph { step, graph } => {
                    // SAFETY: the caller's contract.
                    let outcome = so_far.and_then(|()| unsafe { graph.run() });
                    drop_quietly(graph);
                    (step, outcome)
                }
                Operation::Call { step, callback } => (step, callback(so_far)),
                // A failed stream still waits: others take its progress as proof of what it waited for.
                Operation::Wait { step, point, inherit_through } => {
                    let inherited = |error: &Error| error.failed_step() <= inherit_through;
                    let failure = point.stream.synchronize(point.position).err().filter(inherited);
                    drop_quietly(point);
                    (step, failure.map_or(Ok(()), Err))
                }
                Operation::Stamp(stamp) => {
                    stamp.get_or_init(Instant::now);
                    (0, Ok(()))
                }
            };
            if let Err(error) = outcome {
                progress.fail(position, error.at_step(step));
            }
            progress.reach(position);
        }
        self.operands.clear();
        position
    }

    pub(super) fn into_graph(self) -> HostGraph {
        let work = self.operations.into_iter().filter_map(|operation| match operation {
            Operation::Work { work, .. } => Some(work),
            _ => None,
        });
        HostGraph(Arc::new(Recording { work: work.collect(), operands: self.operands }))
    }
}

pub(super) struct Recording {
    work: Vec<Work>,
    operands: Operands,
}

impl Recording {
    /// # Safety
    /// The promises made when the work was captured hold again.
    unsafe fn run(&self) -> Result<()> {
        // SAFETY: the caller's contract.
        self.work.iter().try_for_each(|work| unsafe { self.operands.run(work) })
    }
}

pub(super) struct HostGraph(pub(super) Arc<Recording>);

impl GraphBackend for HostGraph {}
