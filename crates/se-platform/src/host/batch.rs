//! Queued host operations, and running them.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use se_base::unwind::drop_quietly;

use super::event::Stamp;
use super::progress::{Point, Progress};
#[cfg(feature = "ptx")]
use super::ptx::PtxLaunch;
use crate::arguments::{Argument, set_length};
use crate::backend::{GraphBackend, HostCallback, Pattern};
use crate::host_function::HostBody;
use crate::{DeviceAddress, RawArguments, Result, StreamHealth};

/// Work that can run any number of times, and is skipped on a failed stream.
#[derive(Clone)]
pub(super) enum Work {
    Copy {
        from: DeviceAddress,
        to: DeviceAddress,
        bytes: usize,
    },
    Fill {
        to: DeviceAddress,
        pattern: Pattern,
        count: usize,
    },
    Launch {
        kernel: usize,
        items: Range<usize>,
        first_spilled: usize,
    },
    #[cfg(feature = "ptx")]
    Ptx(Box<PtxLaunch>),
}

/// A `checkpoint` is the first that a failure of the operation would spoil.
pub(super) enum Operation {
    Work { checkpoint: u64, work: Work },
    Graph { checkpoint: u64, graph: Arc<CapturedWork> },
    Call(HostCallback),
    Wait(Point),
    Stamp(Stamp),
}

/// What launches refer to, kept flat so that queueing one allocates nothing in steady state.
#[derive(Clone, Default)]
pub(super) struct LaunchData {
    kernels: Vec<Arc<HostBody>>,
    items: Vec<Argument>,
    spilled: Vec<u64>,
}

impl LaunchData {
    pub(super) fn add_launch(&mut self, kernel: &Arc<HostBody>, arguments: &RawArguments) -> Work {
        // Counting a reference per launch would bounce a cache line between the two threads.
        if !self.kernels.last().is_some_and(|last| Arc::ptr_eq(last, kernel)) {
            self.kernels.push(kernel.clone());
        }
        let (first_item, first_spilled) = (self.items.len(), self.spilled.len());
        self.items.extend_from_slice(&arguments.items);
        self.spilled.extend_from_slice(&arguments.spilled);
        Work::Launch {
            kernel: self.kernels.len() - 1,
            items: first_item..self.items.len(),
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
                Work::Launch { kernel, ref items, first_spilled } => {
                    self.kernels[kernel]
                        .run(&self.items[items.clone()], &self.spilled[first_spilled..])?;
                }
                #[cfg(feature = "ptx")]
                Work::Ptx(ref launch) => launch.run()?,
            }
        }
        Ok(())
    }

    fn clear(&mut self) {
        self.items.clear();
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
    pub(super) launches: LaunchData,
}

impl Batch {
    /// Runs and empties the batch, which starts at `position`, and returns where it ends.
    ///
    /// # Safety
    /// The promises made when each operation was queued hold.
    pub(super) unsafe fn run(
        &mut self,
        mut position: u64,
        progress: &Progress,
        health: &StreamHealth,
    ) -> u64 {
        let unless_failed = |checkpoint, run: &dyn Fn() -> Result<()>| {
            if health.check().is_ok()
                && let Err(error) = run()
            {
                health.fail(checkpoint, error);
            }
        };
        for operation in self.operations.drain(..) {
            match operation {
                Operation::Work { checkpoint, work } => {
                    // SAFETY: the caller's contract.
                    unless_failed(checkpoint, &|| unsafe { self.launches.run(&work) });
                }
                Operation::Graph { checkpoint, graph } => {
                    // SAFETY: the caller's contract.
                    unless_failed(checkpoint, &|| unsafe { graph.run() });
                    drop_quietly(graph);
                }
                Operation::Call(callback) => callback(Ok(())),
                // A failed stream still waits: others take its progress as proof of what it waited for.
                Operation::Wait(point) => _ = progress.block_on(&point, || point.sleep(None)),
                Operation::Stamp(stamp) => _ = stamp.get_or_init(Instant::now),
            }
            position += 1;
            progress.reach(position);
        }
        self.launches.clear();
        position
    }

    pub(super) fn into_graph(self) -> HostGraph {
        let work = self.operations.into_iter().filter_map(|operation| match operation {
            Operation::Work { work, .. } => Some(work),
            _ => None,
        });
        HostGraph(Arc::new(CapturedWork { work: work.collect(), launches: self.launches }))
    }
}

#[derive(Clone)]
pub(super) struct CapturedWork {
    work: Vec<Work>,
    launches: LaunchData,
}

impl CapturedWork {
    /// # Safety
    /// The promises made when the work was captured hold again.
    unsafe fn run(&self) -> Result<()> {
        // SAFETY: the caller's contract.
        self.work.iter().try_for_each(|work| unsafe { self.launches.run(work) })
    }
}

pub(super) struct HostGraph(pub(super) Arc<CapturedWork>);

impl GraphBackend for HostGraph {
    fn set_length(&mut self, start: DeviceAddress, bytes: usize) {
        // Launches that are still queued keep the old lengths.
        let graph = Arc::make_mut(&mut self.0);
        set_length(&mut graph.launches.items, start, bytes);
        #[cfg(feature = "ptx")]
        for work in &mut graph.work {
            if let Work::Ptx(launch) = work {
                launch.set_length(start, bytes);
            }
        }
    }
}
