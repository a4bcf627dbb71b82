//! A checked step, with everything that a run needs worked out.

use std::fmt;
use std::sync::Arc;

use se_memory::typed::Contract;
use se_memory::{
    Device, DeviceAddress, Kernel, LaunchDims, PlatformKind, RawStream, Reduction, Stream, ViewMut,
};
use se_platform::{Access, RawArguments};
use smallvec::SmallVec;
use xla_literal::{ArrayShape, Literal, Shape};
use xla_service::RunContext;

use super::operands::ValueBytes;
use super::replay::Stretch;
use super::{Dynamic, Size};
use crate::{Error, Result};

/// One array of a program. A run has a buffer for each.
#[derive(Debug)]
pub(super) struct Array {
    pub(super) shape: ArrayShape,
    /// Each dynamic dimension, in order, with the number of its size.
    pub(super) sizes: SmallVec<[(usize, usize); 1]>,
    pub(super) kind: ArrayKind,
    /// What to call it in messages.
    pub(super) label: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ArrayKind {
    /// A constant or a shared parameter.
    ReadOnly,
    InPlace,
    Donated,
    Result,
    Temporary,
}

/// One size of a program.
pub(super) struct SizeRule {
    pub(super) size: Size,
    /// How it follows from sizes that were declared before it, if it does.
    pub(super) derivation: Option<Dynamic<usize>>,
}

pub(super) type LibraryCall =
    dyn Fn(&RawStream, &[DeviceAddress], &[usize]) -> Result<()> + Send + Sync;
type Fill = dyn Fn(&Stream, ViewMut<'_, u8>) -> Result<()> + Send + Sync;
pub(super) type Callback = dyn Fn(&RunContext<'_>, &mut [Literal]) -> Result<()> + Send + Sync;

pub(super) enum Action {
    /// `is_vouched_for` says that it was added by an unsafe call, which speaks for its operands.
    Kernel {
        kernels: Vec<Kernel>,
        grid: Grid,
        is_vouched_for: bool,
    },
    LibraryCall {
        sizes: Vec<Size>,
        work: Box<LibraryCall>,
    },
    #[cfg(feature = "blas")]
    Gemm {
        gemm: Dynamic<se_memory::Gemm>,
        queue: QueueGemm,
    },
    Collective(Arc<Exchange>),
    Copy,
    Fill(Box<Fill>),
    HostCallback(Box<Callback>),
    SetSize {
        size: Size,
        decode: fn(&[u8]) -> i128,
    },
    Infeed,
    Outfeed,
    Loop(Loop),
}

/// `Blas::gemm` for one pair of element types, on bytes.
#[cfg(feature = "blas")]
pub(super) type QueueGemm = for<'a> fn(
    &se_memory::Blas,
    &Stream,
    se_memory::Gemm,
    [se_memory::View<'a, u8>; 2],
    ViewMut<'a, u8>,
) -> Result<()>;

pub(super) enum Grid {
    Given(Dynamic<LaunchDims>),
    /// A typed kernel's contract gives it, once it has checked the arguments.
    Declared(Contract),
}

impl Grid {
    pub(super) fn dims(
        &self,
        size_of: impl Fn(Size) -> usize,
        arguments: &RawArguments,
    ) -> Result<LaunchDims> {
        match self {
            Self::Given(dims) => dims.evaluate(size_of),
            Self::Declared(contract) => contract.check(arguments),
        }
    }
}

#[derive(PartialEq, Eq)]
pub(super) enum Exchange {
    AllReduce(Reduction),
    AllGather,
    ReduceScatter(Reduction),
    Broadcast(usize),
    AllToAll,
    /// Each source with its target.
    Permute(Vec<(usize, usize)>),
}

impl fmt::Display for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AllReduce(by) => write!(f, "all-reduce by {by}"),
            Self::AllGather => f.write_str("all-gather"),
            Self::ReduceScatter(by) => write!(f, "reduce-scatter by {by}"),
            Self::Broadcast(root) => write!(f, "collective-broadcast from {root}"),
            Self::AllToAll => f.write_str("all-to-all"),
            Self::Permute(pairs) => write!(f, "collective-permute {pairs:?}"),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Loop {
    Repeat(u64),
    WhileTrue,
    ForEachInfeed,
}

impl Action {
    pub(super) fn describe(&self) -> String {
        match self {
            Self::Kernel { kernels, .. } => match kernels.first() {
                Some(kernel) => format!("kernel `{}`", kernel.name()),
                None => "kernel".into(),
            },
            Self::LibraryCall { .. } => "library call".into(),
            #[cfg(feature = "blas")]
            Self::Gemm { .. } => "gemm".into(),
            Self::Collective(exchange) => exchange.to_string(),
            Self::Copy => "copy".into(),
            Self::Fill(_) => "fill".into(),
            Self::HostCallback(_) => "host callback".into(),
            Self::SetSize { .. } => "set size".into(),
            Self::Infeed => "infeed".into(),
            Self::Outfeed => "outfeed".into(),
            Self::Loop(Loop::Repeat(count)) => format!("repeat {count} times"),
            Self::Loop(Loop::WhileTrue) => "while true".into(),
            Self::Loop(Loop::ForEachInfeed) => "for each infeed".into(),
        }
    }

    /// Whether it only queues work on the run's stream, and calls no code of the user's to do so.
    pub(super) fn is_plain(&self) -> bool {
        match self {
            #[cfg(feature = "blas")]
            Self::Gemm { .. } => true,
            _ => matches!(self, Self::Kernel { .. } | Self::Copy | Self::Fill(_)),
        }
    }

    pub(super) fn waits_on_host(&self) -> bool {
        !self.is_plain() && !matches!(self, Self::LibraryCall { .. })
    }

    pub(super) fn reads_infeed(&self) -> bool {
        matches!(self, Self::Infeed | Self::Loop(Loop::ForEachInfeed))
    }
}

pub(super) struct Thunk {
    pub(super) label: String,
    pub(super) action: Action,
    pub(super) arguments: Vec<Argument>,
    pub(super) body: Vec<Thunk>,
    /// The sizes that it sets and those derived from them, in order.
    pub(super) changes: Vec<usize>,
    /// The arrays that have one of those sizes.
    pub(super) resizes: Vec<usize>,
    /// The temporaries whose contents nothing needs after this step.
    pub(super) releases: Vec<usize>,
    /// Whether a cancellation may not come between the step before and this one.
    pub(super) is_joined: bool,
    /// The steps from this one on that can be replayed together.
    pub(super) stretch: Option<Stretch>,
}

pub(super) enum Argument {
    Value(Box<[u8]>),
    Dynamic(Dynamic<ValueBytes>),
    Buffer(Binding),
}

pub(super) struct Binding {
    pub(super) shape: Shape,
    /// The array of each leaf.
    pub(super) arrays: Vec<usize>,
    pub(super) access: Access,
    pub(super) as_table: bool,
}

impl Binding {
    /// Each of its arrays, with the leaf that it has in a value of shape `received`.
    pub(super) fn paired_with<'a>(
        &'a self,
        received: &'a Shape,
    ) -> impl Iterator<Item = (usize, &'a ArrayShape)> + Clone {
        self.arrays.iter().copied().zip(received.leaves())
    }
}

impl Thunk {
    pub(super) fn bindings(&self) -> impl Iterator<Item = &Binding> {
        self.arguments.iter().filter_map(|argument| match argument {
            Argument::Buffer(binding) => Some(binding),
            Argument::Value(_) | Argument::Dynamic(_) => None,
        })
    }

    /// The sizes that its grid and its values follow.
    pub(super) fn sizes_used(&self) -> impl Iterator<Item = Size> {
        let of_action: &[Size] = match &self.action {
            Action::Kernel { grid: Grid::Given(dims), .. } => &dims.inputs,
            #[cfg(feature = "blas")]
            Action::Gemm { gemm, .. } => &gemm.inputs,
            Action::LibraryCall { sizes, .. } => sizes,
            _ => &[],
        };
        let of_values = self.arguments.iter().flat_map(|argument| match argument {
            Argument::Dynamic(value) => &value.inputs[..],
            _ => &[],
        });
        of_action.iter().chain(of_values).copied()
    }

    /// Refuses a launch that would leave an output unwritten.
    pub(super) fn check_grid(
        &self,
        dims: &LaunchDims,
        bytes_of: impl Fn(usize) -> usize,
    ) -> Result<()> {
        let is_missed = |output: &&Binding| {
            output.access == Access::Overwrite && output.arrays.iter().any(|&it| bytes_of(it) > 0)
        };
        match dims.is_empty().then(|| self.bindings().find(is_missed)).flatten() {
            Some(Binding { shape, .. }) => {
                Err(Error::invalid(format_args!("an empty grid cannot write the output {shape}")))
            }
            None => Ok(()),
        }
    }

    /// For the steps whose operands the builder fixes.
    pub(super) fn binding(&self, index: usize) -> &Binding {
        self.bindings().nth(index).expect("the builder gave the step this operand")
    }

    pub(super) fn last_binding(&self) -> &Binding {
        self.bindings().last().expect("the builder gave the step an operand")
    }

    /// Each array among the arguments, in order, with what the step does to it.
    pub(super) fn accesses(&self) -> impl Iterator<Item = (usize, Access)> {
        self.bindings().flat_map(|it| it.arrays.iter().map(|&array| (array, it.access)))
    }
}

/// Joins the consecutive kernels, copies and fills that lead to a write of an array that `is_kept`, and
/// the infeed before them. A cancellation then finds a batch applied whole or not taken.
pub(super) fn join_updates(
    thunks: &mut [Thunk],
    follows_infeed: bool,
    is_kept: &impl Fn(usize) -> bool,
) {
    let is_plain = |it: &Thunk| it.action.is_plain();
    let mut leads_to_update = false;
    for index in (0..thunks.len()).rev() {
        let can_join = thunks[..index].last().map_or(follows_infeed, |previous| {
            is_plain(previous) || matches!(previous.action, Action::Infeed)
        });
        let thunk = &mut thunks[index];
        let updates =
            thunk.accesses().any(|(array, access)| access != Access::Read && is_kept(array));
        leads_to_update = is_plain(thunk) && (leads_to_update || updates);
        thunk.is_joined = can_join && leads_to_update;
        join_updates(&mut thunk.body, thunk.action.reads_infeed(), is_kept);
    }
}

/// Every step, each before those of its body.
pub(super) fn flatten(thunks: &[Thunk]) -> Vec<&Thunk> {
    thunks.iter().flat_map(|thunk| [thunk].into_iter().chain(flatten(&thunk.body))).collect()
}

pub(super) fn kernel_for<'a>(kernels: &'a [Kernel], device: &Device) -> Result<&'a Kernel> {
    let executor = device.executor();
    let suits = |kernel: &&Kernel| match kernel.module() {
        Some(module) => module.executor() == executor,
        None => executor.platform().kind() == PlatformKind::Host,
    };
    let missing =
        || Error::invalid(format_args!("it has no kernel for {device} among {kernels:?}"));
    kernels.iter().find(suits).ok_or_else(missing)
}

pub(super) fn check_kernels(thunks: &[Thunk], device: &Device) -> Result<()> {
    for thunk in flatten(thunks) {
        if let Action::Kernel { kernels, .. } = &thunk.action {
            kernel_for(kernels, device).map_err(|error| error.context(&thunk.label))?;
        }
    }
    Ok(())
}
