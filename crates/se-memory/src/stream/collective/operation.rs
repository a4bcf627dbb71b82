//! One rank's part in a collective, with the buffers that it borrows.

use std::fmt;
use std::ops::Range;

use se_platform::{
    Code, CollectiveKind, CollectiveSignature, DeviceAddress, Element, ElementType, Error,
    RawCollective, RawCommunicator, Reduction, Result,
};

use crate::storage::{Storage, Target, Use};
use crate::{View, ViewMut};

/// One rank's part in a collective, for [`Communicator::submit`](crate::Communicator::submit).
///
/// Each takes buffers or views. Where one of the two holds a piece for every rank, the pieces are
/// equally long and in order of rank.
#[must_use = "a collective does nothing until it is submitted"]
pub struct Collective<'a> {
    kind: CollectiveKind,
    element: ElementType,
    source: Source<'a>,
    target: Option<(&'a mut Storage, Range<usize>)>,
}

enum Source<'a> {
    None,
    Apart(&'a Storage, Range<usize>),
    InPlace,
}

impl<'a> Collective<'a> {
    fn between<T: Element>(kind: CollectiveKind, from: View<'a, T>, to: ViewMut<'a, T>) -> Self {
        Self::writing(kind, Source::Apart(from.storage, from.range), to)
    }

    fn writing<T: Element>(kind: CollectiveKind, source: Source<'a>, to: ViewMut<'a, T>) -> Self {
        Self { kind, element: T::TYPE, source, target: Some((to.storage, to.range)) }
    }

    /// Writes the reduction of every rank's `from` to `to`, on every rank.
    pub fn all_reduce<T: Element>(
        from: impl Into<View<'a, T>>,
        to: impl Into<ViewMut<'a, T>>,
        reduction: Reduction,
    ) -> Self {
        Self::between(CollectiveKind::AllReduce(reduction), from.into(), to.into())
    }

    /// Replaces `values` by their reduction over every rank.
    pub fn all_reduce_in_place<T: Element>(
        values: impl Into<ViewMut<'a, T>>,
        reduction: Reduction,
    ) -> Self {
        Self::writing(CollectiveKind::AllReduce(reduction), Source::InPlace, values.into())
    }

    /// Writes every rank's `from` to its piece of `to`, on every rank.
    pub fn all_gather<T: Element>(
        from: impl Into<View<'a, T>>,
        to: impl Into<ViewMut<'a, T>>,
    ) -> Self {
        Self::between(CollectiveKind::AllGather, from.into(), to.into())
    }

    /// Writes to `to` the reduction of this rank's piece of every rank's `from`.
    pub fn reduce_scatter<T: Element>(
        from: impl Into<View<'a, T>>,
        to: impl Into<ViewMut<'a, T>>,
        reduction: Reduction,
    ) -> Self {
        Self::between(CollectiveKind::ReduceScatter(reduction), from.into(), to.into())
    }

    /// Sends piece `j` of rank `i`'s `from` to piece `i` of rank `j`'s `to`.
    pub fn all_to_all<T: Element>(
        from: impl Into<View<'a, T>>,
        to: impl Into<ViewMut<'a, T>>,
    ) -> Self {
        Self::between(CollectiveKind::AllToAll, from.into(), to.into())
    }

    /// Writes the root's `from` to `to`, on every rank. The other ranks' `from` is not looked at.
    pub fn broadcast<T: Element>(
        from: impl Into<View<'a, T>>,
        to: impl Into<ViewMut<'a, T>>,
        root: usize,
    ) -> Self {
        Self::between(CollectiveKind::Broadcast(root), from.into(), to.into())
    }

    /// Replaces every rank's `values` by the root's. Only those need to have been written.
    pub fn broadcast_in_place<T: Element>(values: impl Into<ViewMut<'a, T>>, root: usize) -> Self {
        Self::writing(CollectiveKind::Broadcast(root), Source::InPlace, values.into())
    }

    /// Sends `from` to a rank, and holds back the stream until that rank receives it.
    pub fn send<T: Element>(from: impl Into<View<'a, T>>, peer: usize) -> Self {
        let (from, kind) = (from.into(), CollectiveKind::Send(peer));
        Self {
            kind,
            element: T::TYPE,
            source: Source::Apart(from.storage, from.range),
            target: None,
        }
    }

    /// Receives what a rank sends. Between two ranks, sends and receives pair up in order.
    pub fn receive<T: Element>(to: impl Into<ViewMut<'a, T>>, peer: usize) -> Self {
        Self::writing(CollectiveKind::Receive(peer), Source::None, to.into())
    }

    /// Checks the lengths for a rank, and adds what it does with its buffers to `uses`.
    pub(super) fn lower(
        self,
        communicator: &RawCommunicator,
        uses: &mut impl Extend<Use<'a>>,
    ) -> Result<RawCollective> {
        let Self { kind, element, source, target } = self;
        let (gives, gets) = kind.pieces(communicator.rank(), communicator.size());
        let written = target.as_ref().map_or(0, |(_, range)| range.len() / element.size());
        let read = match &source {
            Source::Apart(_, range) if gives > 0 => range.len() / element.size(),
            _ => written * gives,
        };
        let count = written.checked_div(gets).unwrap_or(read);
        if count.checked_mul(gives) != Some(read) || count * gets != written {
            let size = communicator.size();
            let rule = match kind {
                CollectiveKind::AllGather => format!("the output is {size} times as long"),
                CollectiveKind::ReduceScatter(_) => format!("the input is {size} times as long"),
                CollectiveKind::AllToAll => format!("both have one length, a multiple of {size}"),
                _ => "both have one length".to_owned(),
            };
            let message = format_args!(
                "{} of {read} elements to a place for {written}: among {size} ranks, {rule}",
                kind.name()
            );
            return Err(Error::new(Code::FailedPrecondition, message));
        }
        let signature = CollectiveSignature { kind, element, count };
        communicator.check_collective(&signature).map_err(|error| error.context(kind.name()))?;

        let updates = matches!(source, Source::InPlace) && gives > 0;
        let write = target.map(|(storage, range)| match updates {
            true => Use::reading(Target::Write(storage), range),
            false => Use::filling(storage, range),
        });
        let read = match source {
            Source::Apart(storage, range) if gives > 0 => {
                Some(Use::reading(Target::Read(storage), range))
            }
            _ => None,
        };
        let to = write.as_ref().map_or(DeviceAddress::NULL, Use::address);
        let from = read.as_ref().map_or(to, Use::address);
        uses.extend(read.into_iter().chain(write));
        Ok(RawCollective { signature, from, to })
    }
}

impl fmt::Debug for Collective<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Collective({:?} of {})", self.kind, self.element)
    }
}
