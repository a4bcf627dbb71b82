//! NCCL's C API. Like the driver's, its functions are reached only by callers bound by C's rules.

#![allow(non_snake_case, non_upper_case_globals)]

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::group::{self, Request};
use super::header::*;
use super::link::{self, MAX_RANKS};
use super::operation::{Function, Operation, Terms};
use super::rank::Rank;
use crate::api::{Entry, In, Out, find_device, find_stream};
use crate::code::Code;
use crate::engine::refuse_inside_callback;
use crate::handle::Handle;

thread_local! {
    /// NCCL has one for the process, which tests that run side by side would overwrite.
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

macro_rules! entries {
    ($($name:ident)*) => {
        /// Each is also a line of `build/nccl.txt`.
        pub fn entry(name: &str) -> Option<Entry> {
            match name {
                $(stringify!($name) => Some(Entry($name as *const ())),)*
                _ => None,
            }
        }
    };
}

entries! {
    ncclAllGather ncclAllReduce ncclBcast ncclBroadcast ncclCommAbort ncclCommCount ncclCommCuDevice
    ncclCommDestroy ncclCommFinalize ncclCommGetAsyncError ncclCommInitAll ncclCommInitRank
    ncclCommInitRankConfig ncclCommUserRank ncclGetErrorString ncclGetLastError ncclGetUniqueId
    ncclGetVersion ncclGroupEnd ncclGroupStart ncclRecv ncclReduce ncclReduceScatter ncclSend
}

/// Runs a call, and turns a panic into `ncclInternalError`.
fn enter(name: &'static str, body: impl FnOnce() -> Result<u32>) -> u32 {
    let body = AssertUnwindSafe(|| {
        refuse_inside_callback(name).map_err(Failure::from).and_then(|()| body())
    });
    let panicked = |_| Err(Failure::new(ncclInternalError, "the simulator panicked"));
    catch_unwind(body).unwrap_or_else(panicked).unwrap_or_else(remember)
}

fn remember(Failure { result, message }: Failure) -> u32 {
    let _ = LAST_ERROR.try_with(|last| last.replace(CString::new(message).unwrap_or_default()));
    result
}

fn null(_: Code) -> Failure {
    Failure::new(ncclInvalidArgument, "a pointer is null")
}

fn put<T: Copy>(out: Out<T>, value: T) -> Result<u32> {
    out.put(value).map(|()| ncclSuccess).map_err(null)
}

extern "C" fn ncclGetVersion(version: Out<i32>) -> u32 {
    enter("ncclGetVersion", || put(version, VERSION))
}

extern "C" fn ncclGetErrorString(result: u32) -> *const c_char {
    meaning(result).as_ptr()
}

extern "C" fn ncclGetLastError(_communicator: u64) -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

extern "C" fn ncclGetUniqueId(id: Out<ncclUniqueId>) -> u32 {
    enter("ncclGetUniqueId", || put(id, link::new_id()?))
}

/// With no `ordinal`, the rank is on the current device.
fn join(
    out: Out<u64>,
    id: &ncclUniqueId,
    (rank, size): (i32, i32),
    ordinal: Option<i32>,
    is_blocking: bool,
) -> Result<u32> {
    group::add("ncclCommInitRank", || {
        out.check().map_err(null)?;
        if !(0..size).contains(&rank) || size as usize > MAX_RANKS {
            let message =
                format_args!("there is no rank {rank} of {size}, and at most {MAX_RANKS}");
            return Err(Failure::new(ncclInvalidArgument, message));
        }
        let place = (rank as usize, size as usize);
        let (handle, rank) = Rank::join(find_device(ordinal)?, id, place, is_blocking)?;
        put(out, handle).map(|_| (rank, Request::Join))
    })
}

extern "C" fn ncclCommInitRank(out: Out<u64>, size: i32, id: ncclUniqueId, rank: i32) -> u32 {
    enter("ncclCommInitRank", || join(out, &id, (rank, size), None, true))
}

extern "C" fn ncclCommInitRankConfig(
    out: Out<u64>,
    size: i32,
    id: ncclUniqueId,
    rank: i32,
    config: In<ncclConfig_t>,
) -> u32 {
    enter("ncclCommInitRankConfig", || {
        let is_blocking = match config.get() {
            Err(_) | Ok(ncclConfig_t { magic: ncclConfigMagic, blocking: 1 | i32::MIN, .. }) => {
                true
            }
            Ok(ncclConfig_t { magic: ncclConfigMagic, blocking: 0, .. }) => false,
            Ok(_) => {
                let message =
                    "the configuration lacks its initializer, or `blocking` is not 0 or 1";
                return Err(Failure::new(ncclInvalidArgument, message));
            }
        };
        join(out, &id, (rank, size), None, is_blocking)
    })
}

extern "C" fn ncclCommInitAll(out: Out<u64>, size: i32, ordinals: In<i32>) -> u32 {
    enter("ncclCommInitAll", || {
        let id = link::new_id()?;
        group::start();
        // A failure stays with the group.
        let _ = (0..size.max(1)).try_for_each(|rank| {
            let ordinal = ordinals.at(rank as usize).unwrap_or(rank);
            join(out.add(rank as usize), &id, (rank, size), Some(ordinal), true).map(drop)
        });
        group::end()
    })
}

extern "C" fn ncclCommFinalize(communicator: u64) -> u32 {
    const NAME: &str = "ncclCommFinalize";
    enter(NAME, || {
        if communicator == 0 {
            return Ok(ncclSuccess);
        }
        group::add(NAME, || {
            let rank = Rank::find(NAME, communicator)?;
            if std::mem::replace(&mut rank.state.lock().is_finalized, true) {
                return Err(rank.violation(NAME, ncclInvalidArgument, "it was finalized before"));
            }
            Ok((rank, Request::Finalize))
        })
    })
}

/// Destroying waits for the rank's work. An abort does not, as NCCL does not promise to.
fn end(name: &'static str, communicator: u64, is_abort: bool) -> u32 {
    enter(name, || {
        if communicator == 0 {
            return Ok(ncclSuccess);
        }
        let rank = Rank::find(name, communicator)?;
        group::cancel(&rank);
        let world = rank.world();
        let mut locked = world.as_ref().ok().map(|world| world.lock());
        let last = rank.state.lock().last.filter(|_| !is_abort);
        if let (Some(locked), Some(last)) = (&mut locked, last) {
            locked.block_on(last);
        }
        let mut state = rank.state.lock();
        (state.peers, state.is_aborted) = (None, is_abort);
        locked.iter_mut().for_each(|locked| locked.wake());
        Ok(ncclSuccess)
    })
}

extern "C" fn ncclCommDestroy(communicator: u64) -> u32 {
    end("ncclCommDestroy", communicator, false)
}

extern "C" fn ncclCommAbort(communicator: u64) -> u32 {
    end("ncclCommAbort", communicator, true)
}

fn query<T: Copy>(name: &'static str, handle: u64, out: Out<T>, get: fn(&Arc<Rank>) -> T) -> u32 {
    enter(name, || put(out, get(&Rank::find(name, handle)?)))
}

extern "C" fn ncclCommGetAsyncError(communicator: u64, state: Out<u32>) -> u32 {
    query("ncclCommGetAsyncError", communicator, state, |rank| {
        group::progress(rank).unwrap_or_else(remember)
    })
}

extern "C" fn ncclCommCount(communicator: u64, size: Out<i32>) -> u32 {
    query("ncclCommCount", communicator, size, |rank| rank.size as i32)
}

extern "C" fn ncclCommCuDevice(communicator: u64, ordinal: Out<i32>) -> u32 {
    query("ncclCommCuDevice", communicator, ordinal, |rank| rank.ordinal as i32)
}

extern "C" fn ncclCommUserRank(communicator: u64, index: Out<i32>) -> u32 {
    query("ncclCommUserRank", communicator, index, |rank| rank.rank as i32)
}

extern "C" fn ncclGroupStart() -> u32 {
    group::start();
    ncclSuccess
}

extern "C" fn ncclGroupEnd() -> u32 {
    enter("ncclGroupEnd", group::end)
}

fn queue(terms: Terms, from: u64, to: u64, communicator: u64, stream: Handle) -> u32 {
    let name = terms.name();
    let request = || {
        let rank = Rank::find(name, communicator)?;
        let refuse = |what: &str| rank.violation(name, ncclInvalidArgument, what);
        let operation = Operation::new(terms, from, to, rank.rank, rank.size);
        let operations = vec![operation.map_err(|failure| refuse(&failure.message))?];
        let (stream, device) = find_stream(&*rank.world()?, name, stream)?;
        let is_finalized = rank.state.lock().is_finalized;
        if device != rank.device {
            return Err(refuse("the stream is not on the communicator's device"));
        } else if is_finalized {
            return Err(refuse("the communicator has been finalized"));
        }
        Ok((rank, Request::Launch { operations, streams: vec![stream] }))
    };
    enter(name, || group::add(name, request))
}

extern "C" fn ncclAllReduce(
    from: u64,
    to: u64,
    count: usize,
    data_type: u32,
    operator: u32,
    communicator: u64,
    stream: Handle,
) -> u32 {
    let function = Function::AllReduce { operator };
    queue(Terms { function, count, data_type }, from, to, communicator, stream)
}

extern "C" fn ncclReduce(
    from: u64,
    to: u64,
    count: usize,
    data_type: u32,
    operator: u32,
    root: i32,
    communicator: u64,
    stream: Handle,
) -> u32 {
    let function = Function::Reduce { operator, root: root as usize };
    queue(Terms { function, count, data_type }, from, to, communicator, stream)
}

extern "C" fn ncclReduceScatter(
    from: u64,
    to: u64,
    count: usize,
    data_type: u32,
    operator: u32,
    communicator: u64,
    stream: Handle,
) -> u32 {
    let function = Function::ReduceScatter { operator };
    queue(Terms { function, count, data_type }, from, to, communicator, stream)
}

extern "C" fn ncclAllGather(
    from: u64,
    to: u64,
    count: usize,
    data_type: u32,
    communicator: u64,
    stream: Handle,
) -> u32 {
    queue(Terms { function: Function::AllGather, count, data_type }, from, to, communicator, stream)
}

extern "C" fn ncclBroadcast(
    from: u64,
    to: u64,
    count: usize,
    data_type: u32,
    root: i32,
    communicator: u64,
    stream: Handle,
) -> u32 {
    let function = Function::Broadcast { root: root as usize };
    queue(Terms { function, count, data_type }, from, to, communicator, stream)
}

extern "C" fn ncclBcast(
    buffer: u64,
    count: usize,
    data_type: u32,
    root: i32,
    communicator: u64,
    stream: Handle,
) -> u32 {
    ncclBroadcast(buffer, buffer, count, data_type, root, communicator, stream)
}

extern "C" fn ncclSend(
    from: u64,
    count: usize,
    data_type: u32,
    peer: i32,
    communicator: u64,
    stream: Handle,
) -> u32 {
    let function = Function::Send { peer: peer as usize };
    queue(Terms { function, count, data_type }, from, 0, communicator, stream)
}

extern "C" fn ncclRecv(
    to: u64,
    count: usize,
    data_type: u32,
    peer: i32,
    communicator: u64,
    stream: Handle,
) -> u32 {
    let function = Function::Recv { peer: peer as usize };
    queue(Terms { function, count, data_type }, 0, to, communicator, stream)
}
