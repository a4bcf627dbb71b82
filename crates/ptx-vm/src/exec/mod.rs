//! Runs a grid.
//!
//! A block runs *strands*: sets of its threads that are at the same instruction. Decoding and
//! choosing an instruction thus costs once for up to 1024 threads, and its work is a vector loop.
//! Whatever spins for long gives way to the next strand and block, so threads can wait for each
//! other as they can on a GPU.

mod access;
mod allocate;
mod barrier;
mod block;
mod call;
mod check;
mod collective;
mod compute;
mod grid;
mod layout;
mod offsets;
mod pool;
mod printf;
mod registers;
mod route;
mod step;
mod strand;
mod threads;
mod transfer;
mod warp_wide;
mod workspace;

use std::sync::atomic::AtomicU64;

pub use check::Checker;
use layout::Layout;
use parking_lot::Mutex;
use registers::Scope;
use strand::Frame;

use crate::declared::Entry;
use crate::error::{Culprit, FaultDetails};
use crate::ir::Program;
use crate::{Fault, FaultKind, GlobalMemory, Launch, Stats, limits};

/// Fills what PTX leaves undefined. It is a NaN in every float format.
const POISON: u8 = 0xff;

/// A fault, as the thread that causes it sees it.
struct Stop {
    kind: FaultKind,
    /// Its position in the batch of blocks.
    thread: usize,
    address: Option<u64>,
    message: String,
}

impl Stop {
    fn at(mut self: Box<Self>, address: u64) -> Box<Self> {
        self.address = Some(address);
        self
    }
}

type Outcome<T = ()> = Result<T, Box<Stop>>;

#[cold]
fn stop(kind: FaultKind, thread: usize, message: impl Into<String>) -> Box<Stop> {
    Box::new(Stop { kind, thread, address: None, message: message.into() })
}

/// The embedder's memory, borrowed for one launch.
type Memory<'a> = Mutex<&'a mut dyn GlobalMemory>;

/// What the blocks of a launch have in common.
struct Machine<'a> {
    program: &'a Program,
    entry: &'a Entry,
    launch: Launch<'a>,
    layout: Layout,
    memory: &'a Memory<'a>,
    /// What the grid barrier of cooperative groups counts in.
    grid_barrier: &'a AtomicU64,
    shared_bytes: usize,
    /// The first block that no host thread has taken.
    unclaimed: AtomicU64,
    /// The block that `fault` is from, or `u64::MAX`.
    failed_block: AtomicU64,
    fault: Mutex<Option<Fault>>,
    executed: AtomicU64,
}

impl<'a> Machine<'a> {
    fn thread_index(&self, thread: usize) -> [u32; 3] {
        unflatten(self.layout.split(thread).1 as u64, self.launch.block)
    }

    fn block_index(&self, block: u64) -> [u32; 3] {
        unflatten(block, self.launch.grid)
    }

    fn scope(&self, Frame { function, first_value, first_storage, .. }: Frame) -> Scope<'a> {
        let (constants, slots) = (&self.program.constants, &self.program.slots(function).of);
        Scope { constants, slots, first_value, first_storage }
    }

    /// Places a `stop` at instruction `pc` of the batch that starts with block `first`.
    fn fault(&self, stop: Stop, pc: usize, first: u64) -> Fault {
        let block = self.block_index(first + self.layout.split(stop.thread).0 as u64);
        Fault(Box::new(FaultDetails {
            kind: stop.kind,
            kernel: self.entry.name.clone(),
            line: self.program.code[pc].line,
            source: self.program.source(pc),
            culprit: Some(Culprit { block, thread: self.thread_index(stop.thread) }),
            address: stop.address,
            message: stop.message,
        }))
    }
}

fn unflatten(index: u64, shape: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = shape.map(u64::from);
    if index < x {
        return [index as u32, 0, 0];
    }
    [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u32)
}

fn volume(shape: [u32; 3]) -> u64 {
    shape.map(u64::from).into_iter().fold(1, u64::saturating_mul)
}

/// With a checker, the launch stays on the calling thread.
pub fn run(
    program: &Program,
    entry: &Entry,
    launch: &Launch<'_>,
    memory: &mut dyn GlobalMemory,
    checker: Option<&mut Checker>,
) -> Result<Stats, Fault> {
    let refusal = |kind, line, message| {
        let (kernel, source, culprit, address) = (entry.name.clone(), None, None, None);
        Fault(Box::new(FaultDetails { kind, kernel, line, source, culprit, address, message }))
    };
    if let Some(error) = &entry.unsupported {
        return Err(refusal(FaultKind::Unsupported, error.line(), error.message().to_owned()));
    }
    let line = program.functions[entry.function].line;
    validate(program, entry, launch)
        .map_err(|message| refusal(FaultKind::InvalidLaunch, line, message))?;

    let (memory, grid_barrier): (Memory<'_>, _) = (Mutex::new(memory), AtomicU64::new(0));
    let machine = Machine {
        program,
        entry,
        launch: launch.params(&launch.params[..entry.param_bytes()]),
        layout: Layout::new(launch, program.slots(entry.function)),
        memory: &memory,
        grid_barrier: &grid_barrier,
        shared_bytes: entry.dynamic_shared_start + launch.dynamic_shared_bytes,
        unclaimed: AtomicU64::new(0),
        failed_block: AtomicU64::new(u64::MAX),
        fault: Mutex::new(None),
        executed: AtomicU64::new(0),
    };
    if checker.is_some() {
        grid::run_blocks(&machine, checker);
    } else {
        let helpers = volume(launch.grid).min(launch.threads as u64) - 1;
        pool::share(helpers as usize, &|| grid::run_blocks(&machine, None));
    }
    let stats = Stats { instructions: machine.executed.into_inner() };
    machine.fault.into_inner().map_or(Ok(stats), Err)
}

fn validate(program: &Program, entry: &Entry, launch: &Launch<'_>) -> Result<(), String> {
    let Launch { grid, block, .. } = *launch;
    for (what, shape, most) in [("grid", grid, limits::GRID), ("block", block, limits::BLOCK)] {
        if shape.iter().zip(most).any(|(&size, most)| size == 0 || size > most) {
            return Err(format!("the {what} is {shape:?}, but must be from [1, 1, 1] to {most:?}"));
        }
    }
    let bound = entry.max_threads.map_or(u64::MAX, u64::from);
    let most = bound.min(limits::THREADS_PER_BLOCK);
    if volume(block) > most {
        return Err(format!("the block has {} threads, but may have {most}", volume(block)));
    }
    if let Some(required) = entry.required_block.filter(|&required| required != block) {
        return Err(format!("the block is {block:?}, but must be {required:?}"));
    }
    let shared = entry.dynamic_shared_start.saturating_add(launch.dynamic_shared_bytes);
    if shared > limits::SHARED_BYTES {
        return Err(format!(
            "{shared} bytes of shared memory exceed the limit of {}",
            limits::SHARED_BYTES
        ));
    }
    let (given, needed) = (launch.params.len(), entry.param_bytes());
    if given < needed {
        return Err(format!("the arguments have {given} bytes, but the kernel takes {needed}"));
    }
    let (given, needed) = (launch.variable_addresses.len(), program.variable_count);
    if given != needed {
        return Err(format!(
            "{given} variable addresses were given, but the module has {needed} variables"
        ));
    }
    Ok(())
}
