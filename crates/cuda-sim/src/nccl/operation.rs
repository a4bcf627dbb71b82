//! One call, such as `ncclAllReduce`: what it reads, what it sends to whom, and what it writes.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::header::{self, Failure, Result, ncclInvalidArgument};
use super::reduce::{can_reduce, reduce};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Function {
    AllReduce { operator: u32 },
    Reduce { operator: u32, root: usize },
    ReduceScatter { operator: u32 },
    AllGather,
    Broadcast { root: usize },
    Send { peer: usize },
    Recv { peer: usize },
}

/// Between two ranks, the calls of each kind pair up in order: collectives with collectives, and
/// sends with receives.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Channel {
    Collective,
    Send,
    Recv,
}

impl Channel {
    pub fn opposite(self) -> Self {
        match self {
            Self::Collective => Self::Collective,
            Self::Send => Self::Recv,
            Self::Recv => Self::Send,
        }
    }
}

/// What the ranks must agree on.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Terms {
    pub function: Function,
    pub count: usize,
    pub data_type: u32,
}

impl Terms {
    pub fn name(&self) -> &'static str {
        match self.function {
            Function::AllReduce { .. } => "ncclAllReduce",
            Function::Reduce { .. } => "ncclReduce",
            Function::ReduceScatter { .. } => "ncclReduceScatter",
            Function::AllGather => "ncclAllGather",
            Function::Broadcast { .. } => "ncclBroadcast",
            Function::Send { .. } => "ncclSend",
            Function::Recv { .. } => "ncclRecv",
        }
    }

    pub fn channel(&self) -> Channel {
        match self.function {
            Function::Send { .. } => Channel::Send,
            Function::Recv { .. } => Channel::Recv,
            _ => Channel::Collective,
        }
    }

    /// The ranks that take part with this one. For a collective it is among them.
    pub fn peers(&self, size: usize) -> Range<usize> {
        match self.function {
            Function::Send { peer } | Function::Recv { peer } => peer..peer + 1,
            _ => 0..size,
        }
    }

    pub fn agrees_with(&self, theirs: &Self) -> bool {
        (self.count, self.data_type) == (theirs.count, theirs.data_type)
            && (self.function == theirs.function || self.channel() != Channel::Collective)
    }

    fn operator(&self) -> Option<u32> {
        match self.function {
            Function::AllReduce { operator }
            | Function::Reduce { operator, .. }
            | Function::ReduceScatter { operator } => Some(operator),
            _ => None,
        }
    }

    /// The root or the peer, and what to call it.
    fn other_rank(&self) -> Option<(&'static str, usize)> {
        match self.function {
            Function::Reduce { root, .. } | Function::Broadcast { root } => Some(("root", root)),
            Function::Send { peer } | Function::Recv { peer } => Some(("peer", peer)),
            _ => None,
        }
    }

    fn piece_bytes(&self) -> usize {
        self.count.saturating_mul(header::data_type(self.data_type).map_or(0, |(_, size)| size))
    }
}

impl fmt::Display for Terms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let data_type = header::data_type(self.data_type).map_or("?", |(name, _)| name);
        write!(f, "{}({} {data_type}", self.name(), self.count)?;
        self.operator().and_then(header::operator).map_or(Ok(()), |name| write!(f, ", {name}"))?;
        self.other_rank().map_or(Ok(()), |(role, rank)| write!(f, ", {role} {rank}"))?;
        f.write_str(")")
    }
}

/// A call that has been checked, with the device addresses that it reads and writes on its rank.
#[derive(Clone)]
pub struct Operation {
    pub terms: Terms,
    pub input: Range<u64>,
    pub output: Range<u64>,
}

impl Operation {
    pub fn new(terms: Terms, from: u64, to: u64, rank: usize, size: usize) -> Result<Self> {
        let refuse = |what: fmt::Arguments<'_>| Err(Failure::new(ncclInvalidArgument, what));
        let Terms { function, data_type, count } = terms;
        if header::data_type(data_type).is_none() {
            return refuse(format_args!("{data_type} is not a data type"));
        }
        if let Some(operator) = terms.operator().filter(|&it| header::operator(it).is_none()) {
            return refuse(format_args!("{operator} is not a reduction operator"));
        }
        if terms.operator().is_some() && !can_reduce(data_type) {
            return refuse(format_args!("the simulator does not reduce 8-bit floats"));
        }
        if let Some((role, other)) = terms.other_rank().filter(|&(_, other)| other >= size) {
            return refuse(format_args!(
                "the {role} is {}, but there are {size} ranks",
                other as i32
            ));
        }

        let (reads, writes) = match function {
            Function::AllReduce { .. } => (1, 1),
            Function::Reduce { root, .. } => (1, usize::from(rank == root)),
            Function::ReduceScatter { .. } => (size, 1),
            Function::AllGather => (1, size),
            Function::Broadcast { root } => (usize::from(rank == root), 1),
            Function::Send { .. } => (1, 0),
            Function::Recv { .. } => (0, 1),
        };
        let piece = terms.piece_bytes() as u64;
        let range =
            |start: u64, pieces| Some(start..start.checked_add(piece.checked_mul(pieces as u64)?)?);
        let (Some(input), Some(output)) = (range(from, reads), range(to, writes)) else {
            return refuse(format_args!("a count of {count} passes the end of the address space"));
        };
        let own_piece = rank as u64 * piece;
        let is_in_place = match function {
            Function::AllGather => from == to + own_piece,
            Function::ReduceScatter { .. } => to == from + own_piece,
            _ => from == to,
        };
        if input.start.max(output.start) < input.end.min(output.end) && !is_in_place {
            return refuse(format_args!(
                "the buffers overlap, but not as they must to work in place"
            ));
        }
        Ok(Self { terms, input, output })
    }

    /// The part of this rank's input that `peer` needs.
    pub fn payload<'a>(&self, input: &'a [u8], peer: usize) -> &'a [u8] {
        let piece = self.terms.piece_bytes();
        match self.terms.function {
            Function::ReduceScatter { .. } => {
                input.get(peer * piece..(peer + 1) * piece).unwrap_or(&[])
            }
            Function::Reduce { root, .. } if root != peer => &[],
            _ => input,
        }
    }

    /// The output, from the payload of each of [`Terms::peers`].
    pub fn result(&self, payloads: &[Vec<u8>]) -> Vec<u8> {
        match self.terms.operator() {
            Some(operator) => reduce(payloads, self.terms.data_type, operator),
            None => payloads.concat(),
        }
    }
}
