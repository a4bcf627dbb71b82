//! Exchanging buffers between devices, in stream order.
//!
//! Locks are taken in this order: ranks' sequences by address, a stream's, and then the watchdog's
//! or the agreement's.

mod agreement;
mod group;
mod operation;
mod sequence;
mod watchdog;

use std::fmt;
use std::sync::Arc;

use se_base::sync::Mutex;
use se_platform::{CommunicatorId, CommunicatorOptions, Error, RawCommunicator, Result};

use self::agreement::{Agreement, Call};
pub use self::operation::Collective;
pub(crate) use self::sequence::CapturedCollectives;
use self::sequence::Sequence;
use self::watchdog::Watchdog;
use super::Stream;
use crate::Device;

/// One rank among devices that exchange data, in this process or in several. Clones share it.
///
/// Every rank submits the same collectives in the same order. They are queued on a stream like any
/// other operation, and can be captured. The calls of ranks in one process are compared before they
/// are queued. NCCL compares none, so joining ranks in other processes is `unsafe`.
///
/// ```
/// use se_memory::{Collective, Communicator, Device, HostOptions, Platform, Reduction};
///
/// let platform = Platform::host_with(HostOptions::new().devices(2));
/// let devices = [Device::new(platform.executor(0)?), Device::new(platform.executor(1)?)];
/// let ranks = Communicator::local(&devices, &Default::default())?;
/// let streams = [devices[0].create_stream()?, devices[1].create_stream()?];
///
/// let (mut a, mut b) = (streams[0].upload(&[1.0f32, 2.0])?, streams[1].upload(&[10.0f32, 20.0])?);
/// Communicator::submit_group([
///     (&ranks[0], &streams[0], Collective::all_reduce_in_place(&mut a, Reduction::Sum)),
///     (&ranks[1], &streams[1], Collective::all_reduce_in_place(&mut b, Reduction::Sum)),
/// ])?;
/// assert_eq!(streams[1].download(&b)?, [11.0, 22.0]);
/// # Ok::<(), se_memory::Error>(())
/// ```
///
/// If a rank dies, faults, aborts or never arrives, the collectives that wait for it fail their streams
/// within the [timeout](CommunicatorOptions::timeout), and the communicator stays failed. Dropping
/// the last clone does not wait, and its queued collectives still run.
#[derive(Clone)]
pub struct Communicator(Arc<Shared>);

struct Shared {
    raw: Arc<RawCommunicator>,
    device: Device,
    /// Shared by the ranks that were made together, among which this one is number `index`.
    watchdog: Arc<Watchdog>,
    index: usize,
    sequence: Mutex<Sequence>,
}

impl Communicator {
    /// Makes a rank on each device, in order, that exchange data among themselves.
    ///
    /// # Errors
    /// `InvalidArgument` for no device, devices of two kinds, or one GPU twice; `Unavailable` if NCCL
    /// cannot be loaded; or NCCL's error.
    pub fn local(devices: &[Device], options: &CommunicatorOptions) -> Result<Vec<Self>> {
        let executors: Vec<_> = devices.iter().map(|device| device.executor().clone()).collect();
        Self::watch(devices, RawCommunicator::local(&executors, options)?, Arc::default())
    }

    /// Makes a rank on each device, among those of all the processes that `mpirun`, `srun` or
    /// `torchrun` started, and waits for the others to.
    ///
    /// Process `p` of [`Rank::from_env`](crate::Rank::from_env) gets the ranks from `p * devices.len()`
    /// on, so each passes as many devices. With no launcher this is [`Self::local`].
    ///
    /// # Safety
    /// On CUDA, ranks in different processes make matching calls: the same operations, in the same order
    /// and groups, with the same count, type, reduction and root, and they replay the graphs that they
    /// captured together. Otherwise NCCL may write past a buffer, or give memory that nothing wrote. A
    /// rank may stop early. On the host platform every call is checked, and there is nothing to promise.
    ///
    /// # Errors
    /// As [`Self::local`], and `DeadlineExceeded` if a process does not arrive. On the host platform,
    /// `Unimplemented` without the `mpi` feature, under `torchrun`, or for several devices in each of
    /// several processes, and `Unavailable` if MPI cannot be loaded.
    pub unsafe fn from_launcher(
        devices: &[Device],
        options: &CommunicatorOptions,
    ) -> Result<Vec<Self>> {
        let executors: Vec<_> = devices.iter().map(|device| device.executor().clone()).collect();
        Self::watch(devices, RawCommunicator::from_launcher(&executors, options)?, Arc::default())
    }

    /// Becomes `rank` of the `size` that join with this id, and waits for all the others to.
    ///
    /// # Safety
    /// As [`Self::from_launcher`].
    ///
    /// # Errors
    /// `DeadlineExceeded` if one does not arrive, `InvalidArgument` if the numbers or the id do not
    /// fit, `Unavailable` if NCCL cannot be loaded, or NCCL's error.
    pub unsafe fn join(
        device: &Device,
        id: &CommunicatorId,
        rank: usize,
        size: usize,
        options: &CommunicatorOptions,
    ) -> Result<Self> {
        let agreement = Agreement::with_id(id);
        // Another rank may make its first call before this one has heard that all have joined.
        let is_added = rank < size && agreement.add_rank(rank);
        let raw = RawCommunicator::join(device.executor(), id, rank, size, options);
        if is_added && raw.is_err() {
            agreement.remove_rank(rank);
        }
        Ok(Self::watch(std::slice::from_ref(device), vec![raw?], agreement)?.remove(0))
    }

    fn watch(
        devices: &[Device],
        ranks: Vec<RawCommunicator>,
        agreement: Arc<Agreement>,
    ) -> Result<Vec<Self>> {
        ranks.iter().for_each(|raw| _ = agreement.add_rank(raw.rank()));
        let ranks: Vec<_> = ranks.into_iter().map(Arc::new).collect();
        let watchdog = Watchdog::start(&ranks, agreement)?;
        let rank = |(index, (raw, device)): (usize, (_, &Device))| {
            let (device, watchdog) = (device.clone(), watchdog.clone());
            Self(Arc::new(Shared { raw, device, watchdog, index, sequence: Mutex::default() }))
        };
        Ok(ranks.into_iter().zip(devices).enumerate().map(rank).collect())
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.0.raw.rank()
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.0.raw.size()
    }

    /// This rank's device.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Whether the communicator still works, as far as is known. This asks the device nothing.
    ///
    /// # Errors
    /// What ended it.
    pub fn health(&self) -> Result<()> {
        self.0.raw.executor().check_process()?;
        self.0.watchdog.health()?;
        self.0.raw.health()
    }

    /// Ends the communicator for good, for a rank that cannot go on. This does not wait.
    ///
    /// Collectives that have not finished fail their streams with `reason`, also those of the ranks
    /// that were made together with this one. The other ranks fail within their timeout.
    pub fn abort(&self, reason: Error) {
        if self.0.raw.executor().check_process().is_ok() {
            let reason = reason.context(format_args!("rank {} gave up", self.rank()));
            self.0.watchdog.fail(None, reason);
        }
    }

    /// Queues this rank's part in a collective. On CUDA it adds no driver call to NCCL's own.
    ///
    /// NCCL may make the caller wait until the other ranks have called too. So each rank has a thread
    /// of its own, or one thread passes the parts of all its ranks to [`Self::submit_group`].
    ///
    /// # Errors
    /// `FailedPrecondition` if the lengths do not fit or the input is unwritten, and `InvalidArgument`
    /// for a peer that is no rank or for another device's stream or buffer. Nothing has changed then.
    ///
    /// Any other error ends the communicator, since this rank has missed a collective: its own failure,
    /// that of the stream or of the input's writer, `DeadlineExceeded`, NCCL's error, or
    /// `InvalidArgument` if another rank of this process has made a different call.
    pub fn submit(&self, stream: &Stream, collective: Collective<'_>) -> Result<()> {
        Self::submit_group([(self, stream, collective)])
    }

    /// Queues collectives that make progress together: a send and a receive that would otherwise wait
    /// for each other, many small ones, or the parts of several ranks.
    ///
    /// # Errors
    /// As [`Self::submit`], and `InvalidArgument` if one rank's collectives are on two streams.
    pub fn submit_group<'a>(
        group: impl IntoIterator<Item = (&'a Self, &'a Stream, Collective<'a>)>,
    ) -> Result<()> {
        group::submit(group)
    }

    fn check_agrees(&self, calls: impl IntoIterator<Item = Call>) -> Result<()> {
        self.0.watchdog.agreement.check(self.rank(), calls)
    }

    /// Tells ranks apart, and gives the order in which their sequences are locked.
    fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.raw.executor().check_process().is_ok() {
            self.watchdog.close(self.index);
        } else {
            // In a forked child, threads that no longer exist may hold the backend's locks.
            std::mem::forget(self.raw.clone());
        }
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Communicator(rank {} of {} on {})", self.rank(), self.size(), self.device())
    }
}
