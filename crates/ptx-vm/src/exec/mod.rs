//! Runs a grid, on one thread and in one fixed order.
//!
//! A block runs its warps in turn, and a warp runs *strands*: sets of lanes that are at the same
//! instruction. Whatever spins for long gives way to the next strand, warp and block, so threads can
//! wait for each other as they can on a GPU.

mod access;
mod block;
mod call;
mod collective;
mod printf;
mod step;
mod warp;

use std::collections::VecDeque;

use block::{Block, Progress};

use crate::declared::Entry;
use crate::error::{Culprit, FaultDetails};
use crate::ir::Program;
use crate::{Fault, FaultKind, GlobalMemory, Launch, Stats, limits};

/// Fills what PTX leaves undefined. It is a NaN in every float format.
const POISON: u8 = 0xff;
/// No further block starts while those that have started hold this many bytes.
const RESIDENT_BYTES: usize = 256 << 20;
const RESIDENT_BLOCKS: usize = 256;

/// A fault, as the lane that causes it sees it.
struct Stop {
    kind: FaultKind,
    lane: usize,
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
fn stop(kind: FaultKind, lane: usize, message: impl Into<String>) -> Box<Stop> {
    Box::new(Stop { kind, lane, address: None, message: message.into() })
}

/// What the blocks of a launch have in common.
struct Machine<'a> {
    program: &'a Program,
    entry: &'a Entry,
    launch: Launch<'a>,
    memory: &'a mut dyn GlobalMemory,
    /// The address of each of the module's shared variables.
    shared_addresses: Vec<u64>,
    executed: u64,
    /// Holds a warp's bytes on their way to or from memory.
    staging: [u8; limits::ACCESS_BYTES * crate::ir::WARP_SIZE],
}

impl Machine<'_> {
    fn thread_index(&self, thread: usize) -> [u32; 3] {
        unflatten(thread as u64, self.launch.block)
    }

    /// Places a `stop` at instruction `pc` of a warp.
    fn fault(&self, stop: Stop, pc: usize, block: [u32; 3], first_thread: usize) -> Fault {
        Fault(Box::new(FaultDetails {
            kind: stop.kind,
            kernel: self.entry.name.clone(),
            line: self.program.code[pc].line,
            culprit: Some(Culprit { block, thread: self.thread_index(first_thread + stop.lane) }),
            address: stop.address,
            message: stop.message,
        }))
    }
}

fn unflatten(index: u64, shape: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = shape.map(u64::from);
    [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u32)
}

fn volume(shape: [u32; 3]) -> u64 {
    shape.map(u64::from).into_iter().fold(1, u64::saturating_mul)
}

pub fn run(
    program: &Program,
    entry: &Entry,
    launch: &Launch<'_>,
    memory: &mut dyn GlobalMemory,
) -> Result<Stats, Fault> {
    let refusal = |kind, line, message| {
        let kernel = entry.name.clone();
        Fault(Box::new(FaultDetails { kind, kernel, line, culprit: None, address: None, message }))
    };
    if let Some(error) = &entry.unsupported {
        return Err(refusal(FaultKind::Unsupported, error.line(), error.message().to_owned()));
    }
    let line = program.functions[entry.function].line;
    check(program, entry, launch)
        .map_err(|message| refusal(FaultKind::InvalidLaunch, line, message))?;

    let mut shared_addresses = vec![0; program.shared_count];
    for &(variable, offset) in &entry.shared_offsets {
        shared_addresses[variable] = offset as u64;
    }
    let launch = launch.params(&launch.params[..entry.param_bytes()]);
    let staging = [0; _];
    let mut machine =
        Machine { program, entry, launch, memory, shared_addresses, executed: 0, staging };
    run_blocks(&mut machine)?;
    Ok(Stats { instructions: machine.executed })
}

fn check(program: &Program, entry: &Entry, launch: &Launch<'_>) -> Result<(), String> {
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

/// Runs each block to its end, except that one that spins is set aside while the next one starts.
fn run_blocks(machine: &mut Machine<'_>) -> Result<(), Fault> {
    let grid = machine.launch.grid;
    let mut unstarted = (0..volume(grid)).map(|index| unflatten(index, grid));
    let mut set_aside = VecDeque::new();
    let mut finished = None;
    loop {
        let held: usize = set_aside.iter().map(Block::footprint).sum();
        if set_aside.len() < RESIDENT_BLOCKS
            && held < RESIDENT_BYTES
            && let Some(index) = unstarted.next()
        {
            let mut block = finished.take().unwrap_or_else(|| Block::new(machine));
            block.start(machine, index);
            set_aside.push_back(block);
        }
        let Some(mut block) = set_aside.pop_front() else { return Ok(()) };
        match block.run(machine)? {
            Progress::Finished => finished = Some(block),
            Progress::Spinning => set_aside.push_back(block),
        }
    }
}
