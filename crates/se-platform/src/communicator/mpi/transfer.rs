//! Moving a collective's data with MPI, once every rank that takes part has agreed to.

use std::ffi::{c_int, c_void};
use std::ptr::without_provenance;
use std::slice;

use super::library::{Handle, Mpi, call};
use crate::communicator::Place;
use crate::communicator::arithmetic::{Number, Wide, with_number};
use crate::{CollectiveKind, Element, RawCollective, Reduction, Result};

/// The tag of sends and receives. Messages between two ranks keep their order.
const DATA_TAG: c_int = 1;

#[derive(Clone, Copy)]
pub(super) struct Transfers {
    pub(super) mpi: &'static Mpi,
    pub(super) communicator: Handle,
    pub(super) place: Place,
}

impl Transfers {
    /// Runs a collective to its end, or starts a send or a receive and gives its request.
    ///
    /// # Safety
    /// The memory is lent until then, and the count fits an `int`.
    pub(super) unsafe fn start(&self, collective: &RawCollective) -> Result<Option<Handle>> {
        let (Self { mpi, communicator: own, place }, signature) = (*self, collective.signature);
        let (count, data) = (signature.count as c_int, mpi.constants.data_type(signature.element));
        let (from, to) = (collective.from.as_ptr().cast(), collective.to.as_ptr().cast::<c_void>());
        let mut request = Handle::default();
        // SAFETY: the caller's contract. Each call stays within the pieces that the kind gives a rank.
        let collective = unsafe {
            match signature.kind {
                _ if count == 0 => Ok(()),
                CollectiveKind::AllReduce(by) | CollectiveKind::ReduceScatter(by) => {
                    with_number!(signature.element, T => self.reduce::<T>(collective, by))
                }
                CollectiveKind::AllGather => {
                    call!(mpi, MPI_Allgather(from, count, data, to, count, data, own))
                }
                CollectiveKind::AllToAll => {
                    call!(mpi, MPI_Alltoall(from, count, data, to, count, data, own))
                }
                CollectiveKind::Broadcast(root) => {
                    if root == place.rank && from != to {
                        to.copy_from(from, signature.count * signature.element.size());
                    }
                    call!(mpi, MPI_Bcast(to, count, data, root as c_int, own))
                }
                CollectiveKind::Send(peer) => {
                    let peer = peer as c_int;
                    call!(mpi, MPI_Isend(from, count, data, peer, DATA_TAG, own, &mut request))?;
                    return Ok(Some(request));
                }
                CollectiveKind::Receive(peer) => {
                    let peer = peer as c_int;
                    call!(mpi, MPI_Irecv(to, count, data, peer, DATA_TAG, own, &mut request))?;
                    return Ok(Some(request));
                }
            }
        };
        collective.map(|()| None)
    }

    /// MPI is given only signed and floating-point numbers of 32 bits or more. It has no 16-bit floats,
    /// Open MPI 4.1 saturates sums of bytes, and MPICH 4.0 compares unsigned numbers as signed.
    ///
    /// # Safety
    /// As [`Self::start`].
    unsafe fn reduce<T: Number>(&self, collective: &RawCollective, by: Reduction) -> Result<()> {
        let (signature, Place { rank, size }) = (collective.signature, self.place);
        let (count, given) = (signature.count, signature.kind.pieces(rank, size).0);
        let (from, to) = (collective.from.as_ptr().cast::<T>(), collective.to.as_ptr().cast::<T>());
        let compares = matches!(by, Reduction::Min | Reduction::Max);
        let recode = |value: T::Wide| if compares { value.flip_if_unsigned() } else { value };

        // SAFETY: the caller's contract. No slice of the input lives while the output is written.
        unsafe {
            if T::TYPE == T::Wide::TYPE && !(compares && T::Wide::IS_UNSIGNED) {
                self.call_reduce::<T::Wide>(collective, from.cast(), to.cast(), by)?;
                if by == Reduction::Mean {
                    let totals = slice::from_raw_parts_mut(to, count);
                    totals.iter_mut().for_each(|it| *it = T::finish(it.widen(), by, size));
                }
                return Ok(());
            }
            let values = slice::from_raw_parts(from, given * count).iter();
            let mut totals: Vec<_> = values.map(|value| recode(value.widen())).collect();
            let in_place = totals.as_mut_ptr();
            self.call_reduce(collective, in_place, in_place, by)?;
            for (index, &total) in totals[..count].iter().enumerate() {
                to.add(index).write(T::finish(recode(total), by, size));
            }
        }
        Ok(())
    }

    /// # Safety
    /// As [`Self::start`], for `from` and `to` in place of the collective's own memory.
    unsafe fn call_reduce<T: Element>(
        &self,
        collective: &RawCollective,
        from: *const T,
        to: *mut T,
        reduction: Reduction,
    ) -> Result<()> {
        let (mpi, constants, own) = (self.mpi, &self.mpi.constants, self.communicator);
        let from = if from == to { without_provenance(constants.in_place) } else { from.cast() };
        let (to, count) = (to.cast(), collective.signature.count as c_int);
        let (data, by) = (constants.data_type(T::TYPE), constants.operator(reduction));
        // SAFETY: the caller's contract.
        unsafe {
            match collective.signature.kind {
                CollectiveKind::AllReduce(_) => {
                    call!(mpi, MPI_Allreduce(from, to, count, data, by, own))
                }
                _ => call!(mpi, MPI_Reduce_scatter_block(from, to, count, data, by, own)),
            }
        }
    }
}
