//! Streams, host functions, and waits on memory.

use std::ffi::c_void;
use std::ops::RangeInclusive;

use super::call::{CAPTURE_MODE, Call, Via, enter, is_default_stream};
use super::header::*;
use super::pointer::Out;
use crate::checker::{Access, Mark};
use crate::code::{Code, Result, valid};
use crate::engine::{Condition, Flag, HostCall, Role, Stream, Work, World};
use crate::handle::Handle;

/// From the most urgent to the least. They are hints, which the simulator ignores.
pub(super) const PRIORITIES: RangeInclusive<i32> = -5..=0;

/// Queues work for a [`Lease`](crate::Lease) method. This is no driver call, and finds no bugs.
pub fn submit_unseen(world: &World, stream: Handle, name: &str, work: Work) -> Result {
    let mut call = Call { name: "", state: world.lock() };
    if !is_default_stream(stream) && call.streams.get(&stream).is_none_or(|s| s.destroyed) {
        return Err(Code::INVALID_HANDLE);
    }
    let stream = call.any_stream(stream)?;
    call.submit(stream, name, work)
}

impl Call<'_> {
    /// What a wait for a stream waits for.
    fn stream_marks(&mut self, stream: Handle) -> Result<Vec<Mark>> {
        self.outside_capture(stream)?;
        self.allow_unsafe_call(CAPTURE_MODE.get())?;
        let mut marks = vec![self.streams[&stream].tail()];
        if self.streams[&stream].role == Role::Legacy {
            marks.extend(self.implicit_order(stream));
        }
        Ok(marks)
    }
}

fn create(name: &'static str, stream: Out<Handle>, flags: u32, priority: i32) -> Code {
    enter(name, Via::Context, |call| {
        let current = call.current()?;
        stream.check()?;
        valid(flags <= CU_STREAM_NON_BLOCKING)?;
        let handle = call.add_stream(current.context, current.device, Role::Created, flags == 0);
        call.stream_mut(handle).priority = priority.clamp(*PRIORITIES.start(), *PRIORITIES.end());
        stream.put(handle)
    })
}

pub extern "C" fn cuStreamCreate(stream: Out<Handle>, flags: u32) -> Code {
    create("cuStreamCreate", stream, flags, 0)
}

pub extern "C" fn cuStreamCreateWithPriority(
    stream: Out<Handle>,
    flags: u32,
    priority: i32,
) -> Code {
    create("cuStreamCreateWithPriority", stream, flags, priority)
}

pub extern "C" fn cuStreamDestroy_v2(stream: Handle) -> Code {
    enter("cuStreamDestroy", Via::Handle(stream), |call| {
        if call.any_stream(stream)? != stream {
            return Err(
                call.violation(Code::INVALID_HANDLE, "a default stream cannot be destroyed")
            );
        }
        let stream = call.stream_mut(stream);
        stream.destroyed = true;
        let device = stream.device;
        if let Some((capture, 0)) = stream.capture.take() {
            call.remove_capture(capture);
        }
        call.collect_if_due();
        call.health(device)
    })
}

fn describe<T: Copy>(
    name: &'static str,
    stream: Handle,
    out: Out<T>,
    get: impl FnOnce(&Call<'_>, &Stream) -> T,
) -> Code {
    enter(name, Via::Handle(stream), |call| {
        let stream = call.any_stream(stream)?;
        out.put(get(call, &call.streams[&stream]))
    })
}

pub extern "C" fn cuStreamGetFlags(stream: Handle, flags: Out<u32>) -> Code {
    describe("cuStreamGetFlags", stream, flags, |_, stream| {
        if stream.blocking { 0 } else { CU_STREAM_NON_BLOCKING }
    })
}

pub extern "C" fn cuStreamGetPriority(stream: Handle, priority: Out<i32>) -> Code {
    describe("cuStreamGetPriority", stream, priority, |_, stream| stream.priority)
}

pub extern "C" fn cuStreamGetId(stream: Handle, id: Out<Handle>) -> Code {
    describe("cuStreamGetId", stream, id, |_, stream| stream.handle)
}

pub extern "C" fn cuStreamGetDevice(stream: Handle, device: Out<i32>) -> Code {
    describe("cuStreamGetDevice", stream, device, |call, stream| call.ordinal_of(stream.device))
}

pub extern "C" fn cuStreamGetCtx(stream: Handle, context: Out<Handle>) -> Code {
    describe("cuStreamGetCtx", stream, context, |_, stream| stream.context)
}

pub extern "C" fn cuStreamGetCtx_v2(
    stream: Handle,
    context: Out<Handle>,
    green: Out<Handle>,
) -> Code {
    green.put_if_wanted(Handle::NULL);
    cuStreamGetCtx(stream, context)
}

pub extern "C" fn cuStreamSynchronize(stream: Handle) -> Code {
    enter("cuStreamSynchronize", Via::Handle(stream), |call| {
        // After a fault this still waits, for the stream's callbacks.
        let found = call.any_stream(stream)?;
        let device = call.streams[&found].device;
        if call.health(device).is_ok() {
            call.stream(stream)?;
        }
        let marks = call.stream_marks(found)?;
        call.synchronize(device, &marks)
    })
}

pub extern "C" fn cuStreamQuery(stream: Handle) -> Code {
    enter("cuStreamQuery", Via::Handle(stream), |call| {
        let stream = call.stream(stream)?;
        let marks = call.stream_marks(stream)?;
        let device = call.streams[&stream].device;
        call.query(device, &marks)
    })
}

fn queue_host_call(name: &'static str, stream: Handle, host_call: Option<HostCall>) -> Code {
    enter(name, Via::Handle(stream), |call| {
        let stream = call.stream(stream)?;
        call.queue(stream, Work::Host(host_call.ok_or(Code::INVALID_VALUE)?))
    })
}

pub extern "C" fn cuLaunchHostFunc(
    stream: Handle,
    function: Option<unsafe extern "C" fn(*mut c_void)>,
    data: *mut c_void,
) -> Code {
    let host_call = function.map(|function| HostCall::Function(function, data.expose_provenance()));
    queue_host_call("cuLaunchHostFunc", stream, host_call)
}

pub extern "C" fn cuStreamAddCallback(
    stream: Handle,
    function: Option<unsafe extern "C" fn(Handle, Code, *mut c_void)>,
    data: *mut c_void,
    flags: u32,
) -> Code {
    let host_call =
        function.map(|function| HostCall::Callback(function, stream, data.expose_provenance()));
    queue_host_call("cuStreamAddCallback", stream, host_call.filter(|_| flags == 0))
}

/// Only the host may end the wait: the checker would not see the order that a device's write gives.
pub extern "C" fn cuStreamWaitValue32_v2(
    stream: Handle,
    address: u64,
    value: u32,
    flags: u32,
) -> Code {
    enter("cuStreamWaitValue32", Via::Handle(stream), |call| {
        call.current()?;
        let stream = call.stream(stream)?;
        let condition: Condition = match flags & !CU_STREAM_WAIT_VALUE_FLUSH {
            CU_STREAM_WAIT_VALUE_GEQ => |word, value| word.wrapping_sub(value).cast_signed() >= 0,
            CU_STREAM_WAIT_VALUE_EQ => |word, value| word == value,
            CU_STREAM_WAIT_VALUE_AND => |word, value| word & value != 0,
            CU_STREAM_WAIT_VALUE_NOR => |word, value| word | value != u32::MAX,
            _ => return Err(Code::INVALID_VALUE),
        };
        valid(address.is_multiple_of(4))?;
        match &call.span(stream, address, 4, Access::AtomicRead)?.0[..] {
            _ if flags & CU_STREAM_WAIT_VALUE_FLUSH != 0 => {
                Err(call.lacks("flushing remote writes"))
            }
            [word] if word.region.is_host() => {
                call.queue(stream, Work::Flag(Flag { word: word.clone(), condition, value }))
            }
            _ => Err(call.lacks("waiting on memory that is not pinned")),
        }
    })
}
