//! What a collective operation is, as plain values.

use std::fmt;

use bytemuck::Pod;
use half::{bf16, f16};

use crate::DeviceAddress;

/// A number that collectives can exchange and reduce. Other types travel as bytes.
pub trait Element: Pod + sealed::Sealed {
    /// The type as a value.
    const TYPE: ElementType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($variant:ident: $type:ident),*) => {
        /// The type of an [`Element`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ElementType {
            $(#[doc = concat!("`", stringify!($type), "`")] $variant,)*
        }

        impl ElementType {
            /// The size of one element in bytes.
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$type>(),)*
                }
            }
        }

        impl fmt::Display for ElementType {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => stringify!($type),)*
                })
            }
        }

        $(
            impl sealed::Sealed for $type {}

            impl Element for $type {
                const TYPE: ElementType = ElementType::$variant;
            }
        )*
    };
}

elements!(
    I8: i8, U8: u8, I32: i32, U32: u32, I64: i64, U64: u64, F16: f16, Bf16: bf16, F32: f32, F64: f64
);

/// How the ranks' elements are combined. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// Their product.
    Product,
    /// The least.
    Min,
    /// The greatest.
    Max,
    /// Their sum divided by the number of ranks. Integers round towards zero.
    Mean,
}

impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Sum => "sum",
            Self::Product => "product",
            Self::Min => "minimum",
            Self::Max => "maximum",
            Self::Mean => "mean",
        })
    }
}

/// Which data goes where. A *piece* is [`CollectiveSignature::count`] elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CollectiveKind {
    /// Every rank gives a piece, and gets the reduction of them all.
    AllReduce(Reduction),
    /// Every rank gives a piece, and gets them all in order of rank.
    AllGather,
    /// Every rank gives a piece for each rank, and gets the reduction of those meant for it.
    ReduceScatter(Reduction),
    /// Every rank gives a piece for each rank, and gets those meant for it in order of rank.
    AllToAll,
    /// Every rank gets a piece from this rank.
    Broadcast(usize),
    /// Gives a piece to this rank.
    Send(usize),
    /// Gets a piece from this rank.
    Receive(usize),
}

impl CollectiveKind {
    /// Its name in errors and recordings, such as `all-reduce`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::AllReduce(_) => "all-reduce",
            Self::AllGather => "all-gather",
            Self::ReduceScatter(_) => "reduce-scatter",
            Self::AllToAll => "all-to-all",
            Self::Broadcast(_) => "broadcast",
            Self::Send(_) => "send",
            Self::Receive(_) => "receive",
        }
    }

    /// The channel that it takes its turn on.
    pub const fn channel(self) -> CollectiveChannel {
        match self {
            Self::Send(peer) => CollectiveChannel::To(peer),
            Self::Receive(peer) => CollectiveChannel::From(peer),
            _ => CollectiveChannel::Everybody,
        }
    }

    /// How many pieces `rank` of `size` gives, and how many it gets.
    pub const fn pieces(self, rank: usize, size: usize) -> (usize, usize) {
        match self {
            Self::AllReduce(_) => (1, 1),
            Self::AllGather => (1, size),
            Self::ReduceScatter(_) => (size, 1),
            Self::AllToAll => (size, size),
            Self::Broadcast(root) => ((root == rank) as usize, 1),
            Self::Send(_) => (1, 0),
            Self::Receive(_) => (0, 1),
        }
    }
}

/// A rank's operations on one channel pair up, in order, with its peers' on theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CollectiveChannel {
    /// What every rank takes part in.
    Everybody,
    /// Sends to this rank.
    To(usize),
    /// Receives from this rank.
    From(usize),
}

/// All that the ranks of one collective must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CollectiveSignature {
    /// Which data goes where.
    pub kind: CollectiveKind,
    /// The type of the elements.
    pub element: ElementType,
    /// How many elements a piece has.
    pub count: usize,
}

impl CollectiveSignature {
    /// Describes it as a rank's operation `number`: `all-reduce #3 (sum of 1024 f32)`.
    pub fn numbered(self, number: u64) -> impl fmt::Display {
        fmt::from_fn(move |f| write!(f, "{} #{number} ({})", self.kind.name(), self.details()))
    }

    fn details(self) -> impl fmt::Display {
        let Self { kind, element, count } = self;
        fmt::from_fn(move |f| match kind {
            CollectiveKind::AllReduce(by) => write!(f, "{by} of {count} {element}"),
            CollectiveKind::ReduceScatter(by) => write!(f, "{by} of {count} {element} a rank"),
            CollectiveKind::AllGather | CollectiveKind::AllToAll => {
                write!(f, "{count} {element} a rank")
            }
            CollectiveKind::Send(peer) => write!(f, "{count} {element} to rank {peer}"),
            CollectiveKind::Broadcast(peer) | CollectiveKind::Receive(peer) => {
                write!(f, "{count} {element} from rank {peer}")
            }
        })
    }
}

impl fmt::Display for CollectiveSignature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.kind.name(), self.details())
    }
}

/// One rank's part in a collective. It owns nothing.
///
/// The two ranges are apart, or for an all-reduce or a broadcast they may be the same.
#[derive(Clone, Copy, Debug)]
pub struct RawCollective {
    /// What is done.
    pub signature: CollectiveSignature,
    /// The pieces that this rank gives, if any.
    pub from: DeviceAddress,
    /// Where the pieces that it gets go, if any.
    pub to: DeviceAddress,
}
