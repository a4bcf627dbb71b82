//! Ranks that are host devices of different processes, through MPI.

mod endpoint;
mod library;
mod mailbox;
mod message;
mod session;
mod transfer;

use std::ffi::c_int;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::endpoint::Endpoint;
use self::library::{Handle, call};
use self::transfer::Transfers;
use super::Place;
use super::host::HostRank;
use super::pause::Pause;
use crate::{Code, Error, RawCollective, Result};

pub(super) struct MpiRank {
    endpoint: Arc<Endpoint>,
}

impl MpiRank {
    /// Makes a communicator of all the job's processes, among which the launcher says this is `place`.
    pub(super) fn join(place: Place, timeout: Duration) -> Result<Self> {
        let mpi = session::start(timeout)?;
        let (world, mut rank, mut size) = (mpi.constants.world, 0, 0);
        // SAFETY: MPI writes one number in each call.
        unsafe {
            call!(mpi, MPI_Comm_rank(world, &mut rank))?;
            call!(mpi, MPI_Comm_size(world, &mut size))?;
        }
        if (rank as usize, size as usize) != (place.rank, place.size) {
            let message = format_args!(
                "the MPI library takes this process for rank {rank} of {size}, so it does not go with \
                 the launcher: use its own mpirun, or srun with --mpi=pmix or --mpi=pmi2"
            );
            return Err(Error::new(Code::FailedPrecondition, message));
        }

        // Leaked, since MPI may still write it after we have stopped waiting.
        let made: *mut Handle = Box::into_raw(Box::default());
        let (mut request, pause) = (Handle::default(), Pause::until(Instant::now() + timeout));
        // SAFETY: MPI writes the two handles, and the box is ours again once the request has completed.
        let communicator = unsafe {
            call!(mpi, MPI_Comm_idup(world, made, &mut request))?;
            while !mpi.test(&mut request)? {
                if !pause.again() {
                    let message = format_args!("not every rank arrived within {timeout:?}");
                    return Err(Error::new(Code::DeadlineExceeded, message));
                }
            }
            *Box::from_raw(made)
        };
        let endpoint = Arc::new(Endpoint::new(Transfers { mpi, communicator, place }, timeout));
        session::watch(endpoint.clone());
        Ok(Self { endpoint })
    }
}

impl HostRank for MpiRank {
    unsafe fn run(&self, group: &[RawCollective]) -> Result<()> {
        // SAFETY: the caller's contract, and `max_elements` has been checked.
        unsafe { self.endpoint.run(group) }
    }

    fn health(&self) -> Result<()> {
        self.endpoint.health()
    }

    fn abort(&self, reason: &Error) {
        self.endpoint.abort(reason);
    }

    /// MPI counts in an `int`.
    fn max_elements(&self) -> usize {
        c_int::MAX as usize
    }
}

impl Drop for MpiRank {
    fn drop(&mut self) {
        self.endpoint.leave();
    }
}
