//! Every target, and the benchmark that measures it.

use anyhow::{Result, ensure};

use self::Target::{Any, AtLeast, AtMost};
use super::space::Space;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Suite {
    pub package: &'static str,
    pub bench: &'static str,
}

const HOST_COST: Suite = Suite { package: "null-driver", bench: "host_cost" };
const HOST_ENQUEUE: Suite = Suite { package: "se-memory", bench: "host_enqueue" };
const ALLOCATOR: Suite = Suite { package: "se-memory", bench: "allocator" };
const ALL_REDUCE: Suite = Suite { package: "se-memory", bench: "all_reduce" };
const RUNTIME: Suite = Suite { package: "xla-gpu", bench: "runtime" };
const RELAYOUT: Suite = Suite { package: "xla-literal", bench: "relayout" };
/// No criterion benchmark: it prints its own times.
pub const VM: Suite = Suite { package: "ptx-vm", bench: "kernels" };
/// It prints its own figures too.
const SCALING: Suite = Suite { package: "null-driver", bench: "scaling" };
const DIGITS: Suite = Suite { package: "cuda-sim", bench: "digits" };
/// No criterion benchmark: `generate.rs` times two programs.
pub const GENERATE: Suite = Suite { package: "generate", bench: "generate" };
/// Nor this: see `first_build.rs`.
pub const FIRST_BUILD: Suite = Suite { package: "classify", bench: "first_build" };

/// What a key's ratio is. Where a key has several inputs, the worst counts.
#[derive(Clone, Copy)]
pub enum Measure {
    /// The time of `<key>/ours` over that of `<key>/baseline`.
    Time,
    /// The same, with the most driver calls that ours may make.
    TimeAndCalls(u64),
    /// The same with one call, where ours must also stay under this many seconds.
    Launch(f64),
    /// As `Time`, but a baseline above this many seconds was kept from running, and proves nothing.
    TimeIfAwake(f64),
    /// The time of `<key>/ours` over this many seconds.
    Budget(f64),
    /// The rate of `<key>/ours` over that of `<key>/baseline`.
    Rate,
    /// The driver calls of `<key>/ours`.
    Calls,
    /// The bytes of `<key>/ours` over those of `<key>/baseline`.
    Bytes,
    Space(Space),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    /// For times of nanoseconds, which a real launch of 2 to 4 microseconds dwarfs.
    Any,
}

impl Target {
    pub fn is_met_by(self, ratio: f64) -> bool {
        match self {
            AtMost(most) => ratio <= most,
            AtLeast(least) => ratio >= least,
            Any => true,
        }
    }
}

pub struct Key {
    pub name: &'static str,
    pub suite: Suite,
    pub measure: Measure,
    pub target: Target,
}

impl Key {
    pub fn has_other_bindings(&self) -> bool {
        super::pages::STEPS.iter().any(|(name, _)| *name == self.name)
    }
}

const fn key(name: &'static str, suite: Suite, measure: Measure, target: Target) -> Key {
    Key { name, suite, measure, target }
}

pub const KEYS: &[Key] = &[
    key("launch", HOST_COST, Measure::Launch(300e-9), Any),
    key("alloc_launch_drop", HOST_COST, Measure::TimeAndCalls(1), Any),
    key("pipeline_step", HOST_COST, Measure::Calls, AtMost(7.0)),
    key("pipeline_fresh", HOST_COST, Measure::Calls, AtMost(6.0)),
    key("decode_step", HOST_COST, Measure::TimeAndCalls(3), Any),
    key("two_threads", HOST_COST, Measure::Rate, AtLeast(1.6)),
    key("host_enqueue", HOST_ENQUEUE, Measure::Time, Any),
    key("execute", RUNTIME, Measure::TimeIfAwake(1e-6), AtMost(8.0)),
    key("execute_hosted", RUNTIME, Measure::Time, AtMost(3.0)),
    key("infeed_small", RUNTIME, Measure::Time, AtMost(1.5)),
    key("infeed_large", RUNTIME, Measure::Time, AtMost(1.1)),
    key("overlap", RUNTIME, Measure::Time, AtMost(1.1)),
    key("relayout", RELAYOUT, Measure::Time, AtMost(2.0)),
    key("load_weights", RUNTIME, Measure::Time, AtMost(1.3)),
    key("reload_weights", RUNTIME, Measure::Time, AtMost(1.3)),
    key("all_reduce", ALL_REDUCE, Measure::Time, AtMost(1.15)),
    key("classify", RUNTIME, Measure::Time, AtMost(1.1)),
    key("generate", GENERATE, Measure::Time, AtMost(3.0)),
    key("first_build", FIRST_BUILD, Measure::Time, AtMost(0.6)),
    key("flat_streams", HOST_COST, Measure::Time, AtMost(1.25)),
    key("flat_buffers", HOST_COST, Measure::Time, AtMost(1.25)),
    key("flat_executions", HOST_COST, Measure::Time, AtMost(1.25)),
    key("flat_capture", HOST_COST, Measure::Time, AtMost(1.5)),
    key("flat_parameters", SCALING, Measure::Time, AtMost(1.5)),
    key("flat_senders", SCALING, Measure::Time, AtMost(1.5)),
    key("flat_graphs", SCALING, Measure::Time, AtMost(1.5)),
    key("flat_queues", SCALING, Measure::Time, AtMost(1.5)),
    key("flat_sim_gather", SCALING, Measure::Time, AtMost(1.5)),
    key("flat_sim_executions", SCALING, Measure::Time, AtMost(1.5)),
    key("flat_memory", SCALING, Measure::Bytes, AtMost(1.25)),
    key("shared_replay", HOST_COST, Measure::TimeAndCalls(1), Any),
    key("allocate_free", ALLOCATOR, Measure::Time, Any),
    key("typed_buffer", ALLOCATOR, Measure::Time, Any),
    key("live_blocks", ALLOCATOR, Measure::Time, Any),
    key("flat_refusals", ALLOCATOR, Measure::Time, AtMost(1.5)),
    key("paged_worst", ALLOCATOR, Measure::Space(Space::PagedWorst), AtLeast(0.96)),
    key("paged_random", ALLOCATOR, Measure::Space(Space::PagedRandom), AtLeast(0.90)),
    key("regions_worst", ALLOCATOR, Measure::Space(Space::RegionsWorst), AtLeast(0.85)),
    key("paged_limit", ALLOCATOR, Measure::Space(Space::TightLimit), AtMost(0.0)),
    key("paged_reserved", ALLOCATOR, Measure::Space(Space::Reserved), AtMost(1.0 / 0.9)),
    key("arena", ALLOCATOR, Measure::Space(Space::Arena), AtMost(1.0)),
    key("sim_digits", DIGITS, Measure::Budget(2.0), AtMost(1.0)),
    key("vm_saxpy", VM, Measure::Time, AtMost(3.0)),
    key("vm_matmul", VM, Measure::Time, AtMost(2.0)),
    key("vm_tiled", VM, Measure::Time, AtMost(4.0)),
    key("vm_matvec", VM, Measure::Time, AtMost(3.0)),
    key("vm_checked_saxpy", VM, Measure::Time, AtMost(5.0 * 3.0)),
    key("vm_checked_matmul", VM, Measure::Time, AtMost(5.0 * 2.0)),
    key("vm_checked_tiled", VM, Measure::Time, AtMost(5.0 * 4.0)),
    key("vm_checked_matvec", VM, Measure::Time, AtMost(5.0 * 3.0)),
    key("vm_two_cores", VM, Measure::Time, AtMost(1.0 / 1.7)),
    key("vm_load", VM, Measure::Time, AtMost(1.1)),
];

/// The keys that start with any of the prefixes, or all of them if there is none.
pub fn select(prefixes: &[String]) -> Result<Vec<&'static Key>> {
    let names: Vec<_> = KEYS.iter().map(|key| key.name).collect();
    for prefix in prefixes {
        let known = names.iter().any(|name| name.starts_with(prefix));
        ensure!(known, "no key starts with {prefix}: the keys are {}", names.join(", "));
    }
    let chosen = |key: &&Key| prefixes.iter().any(|prefix| key.name.starts_with(prefix));
    Ok(KEYS.iter().filter(|key| prefixes.is_empty() || chosen(key)).collect())
}
