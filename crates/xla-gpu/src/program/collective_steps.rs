//! Appending collectives, under XLA's names.

use std::sync::Arc;

use se_memory::Reduction;

use super::thunk::{Action, Exchange};
use super::{ProgramBuilder, Step, Untyped, Var};

/// What a [`send`](ProgramBuilder::send) has under way, for a later [`recv`](ProgramBuilder::recv).
#[derive(Debug)]
#[must_use = "what was sent is lost unless it is received"]
pub struct Channel<T = Untyped>(Var<T>);

/// Every replica runs each of these steps, with buffers of the same sizes. A tuple goes leaf by leaf,
/// in one group. Where a buffer holds a piece for each replica, the pieces lie end to end in memory.
///
/// The replicas are those of the execution, or the ranks of a [`Communicator`](se_memory::Communicator)
/// that is given to it as an [extension](xla_service::ExecuteOptions::extension).
impl ProgramBuilder {
    /// Writes the reduction of every replica's `from` to `to`, which may be the same buffer.
    pub fn all_reduce<T>(&mut self, from: Var<T>, to: Var<T>, reduction: Reduction) -> Step<'_> {
        self.append_maybe_in_place(Exchange::AllReduce(reduction), from, to)
    }

    /// Writes every replica's `from` to its piece of `to`.
    pub fn all_gather<T>(&mut self, from: Var<T>, to: Var<T>) -> Step<'_> {
        self.append_exchange(Exchange::AllGather, from, to)
    }

    /// Writes to `to` the reduction of this replica's piece of every replica's `from`.
    pub fn reduce_scatter<T>(
        &mut self,
        from: Var<T>,
        to: Var<T>,
        reduction: Reduction,
    ) -> Step<'_> {
        self.append_exchange(Exchange::ReduceScatter(reduction), from, to)
    }

    /// Writes replica `root`'s `from` to `to`, which may be the same buffer.
    pub fn collective_broadcast<T>(&mut self, from: Var<T>, to: Var<T>, root: usize) -> Step<'_> {
        self.append_maybe_in_place(Exchange::Broadcast(root), from, to)
    }

    /// Writes piece `j` of replica `i`'s `from` to piece `i` of replica `j`'s `to`.
    pub fn all_to_all<T>(&mut self, from: Var<T>, to: Var<T>) -> Step<'_> {
        self.append_exchange(Exchange::AllToAll, from, to)
    }

    /// For each pair `(source, target)`, writes the source's `from` to the target's `to`. A replica that
    /// is no target gets zeros, and none is a source twice or a target twice.
    pub fn collective_permute<T>(
        &mut self,
        from: Var<T>,
        to: Var<T>,
        pairs: &[(usize, usize)],
    ) -> Step<'_> {
        self.append_exchange(Exchange::Permute(pairs.into()), from, to)
    }

    /// Starts sending what `from` now holds, from each pair's source to its target. Later steps may
    /// write `from`, and run meanwhile if they do not.
    pub fn send<T>(&mut self, from: Var<T>, pairs: &[(usize, usize)]) -> Channel<T> {
        let in_transit = self.temporary_like(from);
        self.collective_permute(from, in_transit, pairs).named("send");
        Channel(in_transit)
    }

    /// Writes what was sent to `to`. A replica that is no target gets zeros.
    pub fn recv<T>(&mut self, channel: Channel<T>, to: Var<T>) -> Step<'_> {
        self.copy(channel.0, to).named("recv")
    }

    fn append_exchange<T>(&mut self, exchange: Exchange, from: Var<T>, to: Var<T>) -> Step<'_> {
        self.append(Action::Collective(Arc::new(exchange)), (from, to.output()))
    }

    fn append_maybe_in_place<T>(
        &mut self,
        exchange: Exchange,
        from: Var<T>,
        to: Var<T>,
    ) -> Step<'_> {
        match from.id == to.id {
            true => self.append(Action::Collective(Arc::new(exchange)), to.updated()),
            false => self.append_exchange(exchange, from, to),
        }
    }
}
