//! Ranks on GPUs, through NCCL.
//!
//! Communicators are non-blocking: a call may return before NCCL has queued its kernel, and we poll
//! until it has. That is the only kind of wait that a timeout can end.

mod handle;
mod library;

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;

use self::handle::Handle;
use self::library::{NON_BLOCKING, Nccl, data_type, ncclUniqueId, operator};
use super::{CommunicatorId, Place};
use crate::{Code, CollectiveKind, Error, RawCollective, RawStream, Result, StreamExecutor};

/// Handles up to this are the default streams, which mean something only within a context.
const LAST_DEFAULT_STREAM: usize = 2;

/// The devices of this process that are waiting to join a communicator.
static JOINING: Mutex<Vec<(CommunicatorId, StreamExecutor)>> = Mutex::new(Vec::new());

thread_local! {
    static HAS_BOUND_A_CONTEXT: Cell<bool> = const { Cell::new(false) };
}

pub(super) struct NcclRank {
    handle: Arc<Handle>,
    size: usize,
    timeout: Duration,
    /// Held until NCCL has finished with a group, before which it takes no other.
    submitting: Mutex<()>,
    aborted_by: OnceLock<Error>,
}

pub(super) fn unique_id() -> Result<CommunicatorId> {
    let (nccl, mut id) = (Nccl::get()?, ncclUniqueId { internal: [0; CommunicatorId::BYTES] });
    // SAFETY: NCCL writes one id.
    nccl.check("ncclGetUniqueId", unsafe { (nccl.ncclGetUniqueId)(&mut id) })?;
    Ok(CommunicatorId::from_bytes(id.internal))
}

/// Within a process NCCL's kernels may use a peer's buffers directly. The peer access that it enables
/// does not cover mapped memory, which ours is.
fn link_with_earlier_ranks(id: &CommunicatorId, device: &StreamExecutor) -> Result<()> {
    let mut joining = JOINING.lock();
    let earlier = joining.iter().filter(|(other, peer)| other == id && peer != device);
    let earlier: Vec<_> = earlier.map(|(_, peer)| peer.clone()).collect();
    joining.push((*id, device.clone()));
    drop(joining);
    earlier.iter().map(StreamExecutor::backend).try_for_each(|peer| {
        device.backend().admit(peer).and_then(|()| peer.admit(device.backend()))
    })
}

/// Makes `calls` within a group, which is ended whatever they answer.
fn in_group(nccl: &Nccl, calls: impl FnOnce() -> Result<()>) -> Result<()> {
    // SAFETY: neither function has a precondition, and they are paired on one thread.
    unsafe {
        nccl.check("ncclGroupStart", (nccl.ncclGroupStart)())?;
        let called = calls();
        called.and(nccl.check("ncclGroupEnd", (nccl.ncclGroupEnd)()))
    }
}

impl NcclRank {
    /// The devices take the ranks from `first` on.
    pub(super) fn join(
        devices: &[StreamExecutor],
        id: &CommunicatorId,
        first: Place,
        timeout: Duration,
    ) -> Result<Vec<Self>> {
        let nccl = Nccl::get()?;
        let _joining = scopeguard::guard((), |()| {
            JOINING.lock().retain(|(other, device)| other != id || !devices.contains(device));
        });
        devices.iter().try_for_each(|device| link_with_earlier_ranks(id, device))?;
        let id = ncclUniqueId { internal: id.to_bytes() };
        let handles: Vec<_> = devices.iter().map(|device| Handle::new(nccl, device)).collect();
        let mut config = NON_BLOCKING;
        let init = |(handle, rank): (&Arc<Handle>, usize)| {
            let (out, size) = (handle.pointer.as_ptr(), first.size as i32);
            // SAFETY: NCCL writes one pointer, to a place that outlives the communicator.
            let init = || unsafe {
                (nccl.ncclCommInitRankConfig)(out, size, id, rank as i32, &mut config)
            };
            nccl.check("ncclCommInitRankConfig", handle.executor.with_context(init)?)
        };
        let joined = in_group(nccl, || handles.iter().zip(first.rank..).try_for_each(init))
            .and_then(|()| Handle::wait_until_ready(handles.iter().map(|it| &**it), timeout));
        if !matches!(joined, Ok(true)) {
            handles.iter().for_each(Handle::abort);
            devices.iter().try_for_each(|device| device.backend().look_for_fault("NCCL"))?;
            joined?;
            let message = format_args!("not every rank arrived within {timeout:?}");
            return Err(Error::new(Code::DeadlineExceeded, message));
        }
        let rank = |handle| {
            let (submitting, aborted_by) = (Mutex::new(()), OnceLock::new());
            Self { handle, size: first.size, timeout, submitting, aborted_by }
        };
        Ok(handles.into_iter().map(rank).collect())
    }

    fn check_not_aborted(&self) -> Result<()> {
        self.aborted_by.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn health(&self) -> Result<()> {
        let reported = self.handle.check_async_error();
        self.check_not_aborted().and(reported)
    }

    pub(super) fn abort(&self, reason: &Error) {
        if self.aborted_by.set(reason.clone()).is_ok() {
            self.handle.abort();
        }
    }

    pub(super) fn wait_until_aborted(&self) {
        if self.aborted_by.get().is_some() {
            self.handle.wait_until_aborted();
        }
    }

    /// # Safety
    /// As [`super::RawCommunicator::submit_group`], which has checked the parts. There is at least one.
    pub(super) unsafe fn submit(parts: &[(&Self, &RawStream, &[RawCollective])]) -> Result<()> {
        let (nccl, timeout) = (parts[0].0.handle.nccl, parts[0].0.timeout);
        // NCCL launches in the order of the calls, so only the locks are taken in order of address.
        let mut by_address: SmallVec<[_; 8]> = parts.iter().map(|part| part.0).collect();
        by_address.sort_unstable_by_key(|rank| std::ptr::from_ref(*rank));
        let _submitting: SmallVec<[_; 8]> =
            by_address.iter().map(|it| it.submitting.lock()).collect();

        let mut in_use = SmallVec::<[_; 8]>::new();
        let called = in_group(nccl, || {
            parts.iter().try_for_each(|&(rank, stream, collectives)| {
                rank.check_not_aborted()?;
                let communicator = rank.handle.lock()?;
                let (pointer, stream) = (communicator.pointer, stream.handle_for("NCCL")?);
                in_use.push(communicator);
                // SAFETY: the caller's contract, and the lock keeps the communicator live.
                let call = |collective| unsafe { rank.call(collective, pointer, stream) };
                // NCCL binds the device itself. But on a thread with no context it would first make
                // one on device 0, and once we have bound ours a thread keeps one.
                if HAS_BOUND_A_CONTEXT.replace(true) && stream.addr() > LAST_DEFAULT_STREAM {
                    return collectives.iter().try_for_each(call);
                }
                rank.handle.executor.with_context(|| collectives.iter().try_for_each(call))?
            })
        });
        drop(in_use);
        let handles = parts.iter().map(|part| &*part.0.handle);
        if called.and_then(|()| Handle::wait_until_ready(handles, timeout))? {
            return Ok(());
        }
        let message = format_args!(
            "NCCL could not queue it within {timeout:?}: another rank has died, or has not made the \
             same call (a thread that drives several ranks must submit their parts as one group)"
        );
        Err(Error::new(Code::DeadlineExceeded, message))
    }

    /// # Safety
    /// The communicator is live and in our use, a group is open, and the memory is lent.
    unsafe fn call(
        &self,
        &RawCollective { signature, from, to }: &RawCollective,
        own: *mut c_void,
        stream: *mut c_void,
    ) -> Result<()> {
        let (nccl, count, data) = (self.handle.nccl, signature.count, data_type(signature.element));
        let (from, to) = (from.as_ptr().cast::<c_void>(), to.as_ptr().cast::<c_void>());
        // SAFETY: the caller's contract. Ranks were checked to be below the size, which fits an `int`.
        unsafe {
            let send = |from: *mut c_void, peer: usize| {
                nccl.check("ncclSend", (nccl.ncclSend)(from, count, data, peer as i32, own, stream))
            };
            let receive = |to, peer: usize| {
                nccl.check("ncclRecv", (nccl.ncclRecv)(to, count, data, peer as i32, own, stream))
            };
            match signature.kind {
                CollectiveKind::AllReduce(by) => nccl.check(
                    "ncclAllReduce",
                    (nccl.ncclAllReduce)(from, to, count, data, operator(by), own, stream),
                ),
                CollectiveKind::ReduceScatter(by) => nccl.check(
                    "ncclReduceScatter",
                    (nccl.ncclReduceScatter)(from, to, count, data, operator(by), own, stream),
                ),
                CollectiveKind::AllGather => nccl.check(
                    "ncclAllGather",
                    (nccl.ncclAllGather)(from, to, count, data, own, stream),
                ),
                CollectiveKind::Broadcast(root) => nccl.check(
                    "ncclBroadcast",
                    (nccl.ncclBroadcast)(from, to, count, data, root as i32, own, stream),
                ),
                // NCCL has had a function for this only since 2.28.
                CollectiveKind::AllToAll => (0..self.size).try_for_each(|peer| {
                    let skip = peer * count * signature.element.size();
                    send(from.wrapping_byte_add(skip), peer)?;
                    receive(to.wrapping_byte_add(skip), peer)
                }),
                CollectiveKind::Send(peer) => send(from, peer),
                CollectiveKind::Receive(peer) => receive(to, peer),
            }
        }
    }
}

impl Drop for NcclRank {
    fn drop(&mut self) {
        if self.aborted_by.get().is_none() {
            let finalize = scopeguard::guard(self.handle.clone(), |handle| handle.finalize());
            self.handle.executor.drop_in_background(finalize);
        }
    }
}
