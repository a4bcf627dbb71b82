//! One rank's end of an exchange between devices, and the backends that carry it out.

mod arithmetic;
mod host;
mod id;
#[cfg(feature = "cuda")]
mod launcher;
// Under `mpirun`, MPI also carries NCCL's id.
#[cfg(any(feature = "cuda", feature = "mpi"))]
mod mpi;
#[cfg(feature = "cuda")]
mod nccl;
mod options;
#[cfg(any(feature = "cuda", feature = "mpi"))]
mod pause;
mod replicas;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use self::host::HostRank;
pub use self::id::CommunicatorId;
pub use self::options::CommunicatorOptions;
use self::replicas::Replica;
use crate::rank::Launcher;
use crate::{
    Code, CollectiveKind, CollectiveSignature, Error, Platform, PlatformKind, Rank, RawCollective,
    RawStream, Result, StreamExecutor,
};

/// More ranks than any job has. Below it, a number of ranks is safe to allocate by.
const MAX_RANKS: usize = 1 << 20;

/// One rank among those that exchange data. Every rank makes the same collectives in the same order.
///
/// On the host a collective that times out, or that the ranks disagree on, fails its stream. On CUDA
/// nothing ends one that is queued but [`Self::abort`], after which its stream goes on as if it had
/// succeeded. The `se-memory` crate keeps the history that it takes to do better.
pub struct RawCommunicator {
    backend: Backend,
    executor: StreamExecutor,
    place: Place,
    timeout: Duration,
}

enum Backend {
    Host(Arc<dyn HostRank>),
    #[cfg(feature = "cuda")]
    Nccl(nccl::NcclRank),
}

/// A rank, and how many there are.
#[derive(Clone, Copy)]
struct Place {
    rank: usize,
    size: usize,
}

impl Place {
    fn check(self) -> Result<()> {
        if self.rank < self.size && self.size <= MAX_RANKS {
            return Ok(());
        }
        Err(Error::invalid(format_args!(
            "there is no {self}: ranks count from 0, and there are at most {MAX_RANKS}"
        )))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of {}", self.rank, self.size)
    }
}

/// A rank's collectives within a group, and the stream that they go on.
pub type RawGroupPart<'a> = (&'a RawCommunicator, &'a RawStream, &'a [RawCollective]);

impl CommunicatorId {
    /// Makes an id for one communicator. On CUDA, NCCL starts to listen for its ranks.
    ///
    /// # Errors
    /// `Unavailable` if NCCL cannot be loaded, or NCCL's error.
    pub fn new(platform: &Platform) -> Result<Self> {
        match platform.kind() {
            #[cfg(feature = "cuda")]
            PlatformKind::Cuda => nccl::unique_id(),
            _ => Ok(Self::for_host()),
        }
    }
}

impl RawCommunicator {
    /// Makes a rank on each device, in order, that exchange data among themselves.
    ///
    /// # Errors
    /// As [`Self::join`], and `InvalidArgument` for no device, devices of two kinds, or one GPU twice.
    pub fn local(devices: &[StreamExecutor], options: &CommunicatorOptions) -> Result<Vec<Self>> {
        let id = CommunicatorId::new(check_devices(devices)?.platform())?;
        Self::join_with(devices, &id, Place { rank: 0, size: devices.len() }, options)
    }

    /// Becomes `rank` of the `size` that join with this id, and waits for all the others to.
    ///
    /// # Errors
    /// `DeadlineExceeded` if one does not arrive, `InvalidArgument` if the numbers or the id do not
    /// fit, `Unavailable` if NCCL cannot be loaded, or NCCL's error.
    pub fn join(
        device: &StreamExecutor,
        id: &CommunicatorId,
        rank: usize,
        size: usize,
        options: &CommunicatorOptions,
    ) -> Result<Self> {
        let devices = std::slice::from_ref(device);
        Ok(Self::join_with(devices, id, Place { rank, size }, options)?.remove(0))
    }

    /// Makes a rank on each device, among those of all the processes that a launcher started.
    ///
    /// Process `p` of [`Rank::from_env`] gets the ranks from `p * devices.len()` on, so each passes as
    /// many devices. With no launcher this is [`Self::local`].
    ///
    /// # Errors
    /// As [`Self::local`]. On the host, `Unimplemented` without the `mpi` feature, under `torchrun`, or
    /// for several devices in each of several processes, and `Unavailable` if MPI cannot be loaded.
    pub fn from_launcher(
        devices: &[StreamExecutor],
        options: &CommunicatorOptions,
    ) -> Result<Vec<Self>> {
        let (process, platform) = (Rank::from_env()?, check_devices(devices)?.platform());
        let Some(launcher) = process.launcher().filter(|_| process.count() > 1) else {
            return Self::local(devices, options);
        };
        let first = Place {
            rank: process.index().saturating_mul(devices.len()),
            size: process.count().saturating_mul(devices.len()),
        };
        first.check()?;
        let missing = match platform.kind() {
            #[cfg(feature = "cuda")]
            PlatformKind::Cuda => {
                let process = Place { rank: process.index(), size: process.count() };
                let join = |id: &_| Self::join_with(devices, id, first, options);
                let make = || CommunicatorId::new(platform);
                return launcher::with_shared_id(launcher, process, options.timeout, make, join);
            }
            _ if launcher == Launcher::Torchrun => "mpirun or srun: torchrun starts no MPI job",
            _ if devices.len() > 1 => "one device in each process",
            #[cfg(feature = "mpi")]
            _ => {
                let joined = mpi::MpiRank::join(first, options.timeout);
                let backends = joined.map(|rank| vec![Backend::Host(Arc::new(rank))]);
                return Self::on_devices(backends, devices, first, options);
            }
            #[cfg(not(feature = "mpi"))]
            _ => "a build with the `mpi` feature",
        };
        let message =
            format_args!("on the host platform, collectives between processes need {missing}");
        Err(Error::new(Code::Unimplemented, message))
    }

    /// The devices take the ranks from `first` on.
    fn join_with(
        devices: &[StreamExecutor],
        id: &CommunicatorId,
        first: Place,
        options: &CommunicatorOptions,
    ) -> Result<Vec<Self>> {
        let kind = check_devices(devices)?.platform().kind();
        first.check()?;
        id.check_kind(kind)?;
        let backends = match kind {
            #[cfg(feature = "cuda")]
            PlatformKind::Cuda => nccl::NcclRank::join(devices, id, first, options.timeout)
                .map(|ranks| ranks.into_iter().map(Backend::Nccl).collect()),
            _ => Replica::join(id, first, devices.len(), options.timeout)
                .map(|ranks| ranks.into_iter().map(|rank| Backend::Host(Arc::new(rank))).collect()),
        };
        Self::on_devices(backends, devices, first, options)
    }

    fn on_devices(
        joined: Result<Vec<Backend>>,
        devices: &[StreamExecutor],
        first: Place,
        options: &CommunicatorOptions,
    ) -> Result<Vec<Self>> {
        let backends = joined.map_err(|error| error.context(format_args!("joining as {first}")))?;
        let rank = |((backend, device), rank): ((_, &StreamExecutor), _)| Self {
            backend,
            executor: device.clone(),
            place: Place { rank, ..first },
            timeout: options.timeout,
        };
        Ok(backends.into_iter().zip(devices).zip(first.rank..).map(rank).collect())
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.place.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.place.size
    }

    /// How long it waits for the others.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// This rank's device.
    pub fn executor(&self) -> &StreamExecutor {
        &self.executor
    }

    /// Whether the communicator still works, as far as is known. This calls no driver and never waits.
    ///
    /// # Errors
    /// What ended it, or an error that NCCL has met since.
    pub fn health(&self) -> Result<()> {
        self.executor.check_process()?;
        match &self.backend {
            Backend::Host(rank) => rank.health(),
            #[cfg(feature = "cuda")]
            Backend::Nccl(rank) => rank.health(),
        }
    }

    /// Asks the driver whether this rank's device is lost, which NCCL reports only as some CUDA error.
    ///
    /// # Errors
    /// The device's fault.
    pub fn look_for_fault(&self) -> Result<()> {
        self.executor.check_process()?;
        self.executor.backend().look_for_fault("NCCL")
    }

    /// Ends the communicator for good, and releases whatever of this rank's is waiting for others.
    /// This does not wait.
    pub fn abort(&self, reason: &Error) {
        match &self.backend {
            _ if self.executor.check_process().is_err() => {}
            Backend::Host(rank) => rank.abort(reason),
            #[cfg(feature = "cuda")]
            Backend::Nccl(rank) => rank.abort(reason),
        }
    }

    /// After [`Self::abort`], waits until nothing more can be added to a stream on this rank's behalf.
    pub fn wait_until_aborted(&self) {
        match &self.backend {
            Backend::Host(_) => {}
            #[cfg(feature = "cuda")]
            Backend::Nccl(rank) => rank.wait_until_aborted(),
        }
    }

    /// Checks what can be known of a collective without the other ranks.
    ///
    /// # Errors
    /// `InvalidArgument` for a root or a peer that is no rank, or a count that is too large.
    pub fn check_collective(&self, signature: &CollectiveSignature) -> Result<()> {
        let CollectiveSignature { kind, element, count } = *signature;
        if let CollectiveKind::Broadcast(other)
        | CollectiveKind::Send(other)
        | CollectiveKind::Receive(other) = kind
            && other >= self.size()
        {
            let size = self.size();
            return Err(Error::invalid(format_args!("there is no rank {other} among {size}")));
        }
        let (gives, gets) = kind.pieces(self.rank(), self.size());
        let limit = match &self.backend {
            Backend::Host(rank) => rank.max_elements(),
            #[cfg(feature = "cuda")]
            Backend::Nccl(_) => usize::MAX,
        };
        let limit = limit.min(isize::MAX as usize / element.size());
        let elements = count as u128 * gives.max(gets) as u128;
        if elements > limit as u128 {
            let message = format_args!("{elements} elements are too many: the limit is {limit}");
            return Err(Error::invalid(message));
        }
        Ok(())
    }

    /// Queues collectives that make progress together. On CUDA this may wait for the other ranks to
    /// call too, so a thread that drives several ranks passes all their parts at once.
    ///
    /// # Safety
    /// See [`RawStream`]. Addresses are aligned to their elements, and what one collective writes no
    /// other touches. On the host, a rank's work on two streams does not run at once. The rank outlives
    /// the work, and any graph that captures it. On CUDA, the other ranks make no call that differs.
    ///
    /// # Errors
    /// Those of [`Self::check_collective`], and `InvalidArgument` for another device's stream, a rank
    /// in two parts, or ranks on two kinds of platform. Nothing is queued then.
    ///
    /// After any other error, such as `DeadlineExceeded`, work may have been queued or may be yet,
    /// until every rank of the group has been aborted and waited for.
    pub unsafe fn submit_group(parts: &[RawGroupPart<'_>]) -> Result<()> {
        let Some((first, ..)) = parts.first() else { return Ok(()) };
        for (index, &(communicator, stream, collectives)) in parts.iter().enumerate() {
            communicator.executor.check_owns("stream", stream.executor())?;
            collectives.iter().try_for_each(|it| communicator.check_collective(&it.signature))?;
            if parts[..index].iter().any(|(earlier, ..)| std::ptr::eq(*earlier, communicator)) {
                return Err(Error::invalid(format_args!("{} is in two parts", communicator.place)));
            }
            if communicator.executor.platform().kind() != first.executor.platform().kind() {
                return Err(Error::invalid("a group has ranks on two kinds of platform"));
            }
        }
        parts.iter().try_for_each(|(_, stream, _)| stream.check())?;
        #[cfg(feature = "cuda")]
        let mut on_gpus = smallvec::SmallVec::<[_; 8]>::new();
        for &(communicator, stream, collectives) in parts {
            match &communicator.backend {
                // SAFETY: the caller's contract.
                Backend::Host(rank) => unsafe { host::queue(rank, stream, collectives) }?,
                #[cfg(feature = "cuda")]
                Backend::Nccl(rank) => on_gpus.push((rank, stream, collectives)),
            }
        }
        #[cfg(feature = "cuda")]
        if !on_gpus.is_empty() {
            // SAFETY: the caller's contract, and the checks above.
            unsafe { nccl::NcclRank::submit(&on_gpus) }?;
        }
        Ok(())
    }
}

/// Gives the first device.
fn check_devices(devices: &[StreamExecutor]) -> Result<&StreamExecutor> {
    let first = devices.first().ok_or_else(|| Error::invalid("a communicator needs a device"))?;
    let kind = first.platform().kind();
    for (index, device) in devices.iter().enumerate() {
        device.check_process()?;
        if device.platform().kind() != kind {
            return Err(Error::invalid(format_args!("{first} and {device} cannot exchange data")));
        }
        if kind == PlatformKind::Cuda && devices[..index].contains(device) {
            return Err(Error::invalid(format_args!("NCCL allows one rank on {device}, not two")));
        }
    }
    Ok(first)
}

impl fmt::Debug for RawCommunicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RawCommunicator({} on {})", self.place, self.executor)
    }
}
