//! Events, and streams waiting for them.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::call::{CAPTURE_MODE, Call, Via, enter};
use super::header::*;
use super::pointer::Out;
use crate::checker::Mark;
use crate::code::{Code, Result, valid};
use crate::engine::{Event, Record, Task, Work};
use crate::handle::Handle;

const RESOLUTION: Duration = Duration::from_nanos(500);

impl Call<'_> {
    /// A live event's device and latest record.
    pub(super) fn event(&mut self, handle: Handle) -> Result<(usize, Record)> {
        let Some(event) = self.events.get(&handle) else { return Err(self.stale("event", handle)) };
        Ok((self.bound(event.context)?.device, event.record.clone()))
    }

    /// What a host wait for an event waits for.
    fn event_mark(&mut self, handle: Handle) -> Result<(usize, Option<Mark>)> {
        let (device, mark) = match self.event(handle)? {
            (device, Record::Never) => (device, None),
            (device, Record::Queued(mark, _)) => (device, Some(mark)),
            (_, Record::Captured { capture, .. }) => {
                return Err(self.spoil(capture, Code::CAPTURED_EVENT));
            }
        };
        self.allow_unsafe_call(CAPTURE_MODE.get())?;
        Ok((device, mark))
    }

    /// The flag `external` makes a captured record or wait refer to an ordinary event.
    fn is_external(&mut self, stream: Handle, flags: u32, external: u32) -> Result<bool> {
        valid(flags & !external == 0)?;
        match (flags == external, self.streams[&stream].capture) {
            (true, None) => Err(Code::ILLEGAL_STATE),
            (is_external, _) => Ok(is_external),
        }
    }
}

pub extern "C" fn cuEventCreate(event: Out<Handle>, flags: u32) -> Code {
    enter("cuEventCreate", Via::Context, |call| {
        let (context, timed) = (call.current()?.context, flags & CU_EVENT_DISABLE_TIMING == 0);
        let known = CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS;
        valid(flags & !known == 0 && !(timed && flags & CU_EVENT_INTERPROCESS != 0))?;
        let handle = call.new_handle();
        event.put(handle)?;
        call.events.insert(handle, Event { context, timed, record: Record::Never });
        Ok(())
    })
}

pub extern "C" fn cuEventDestroy_v2(event: Handle) -> Code {
    enter("cuEventDestroy", Via::Handle(event), |call| match call.events.remove(&event) {
        Some(event) => call.bound(event.context).map(drop),
        None => Err(call.stale("event", event)),
    })
}

fn record(name: &'static str, event: Handle, stream: Handle, flags: u32) -> Code {
    enter(name, Via::Handle(event), |call| {
        call.event(event)?;
        let stream = call.stream(stream)?;
        let is_external = call.is_external(stream, flags, CU_EVENT_RECORD_EXTERNAL)?;
        if call.events[&event].context != call.streams[&stream].context {
            return Err(call.violation(
                Code::INVALID_HANDLE,
                "the event and the stream are of different contexts",
            ));
        }
        if is_external {
            return call.capture(stream, name, Task::RecordEvent(event));
        }
        let record = if let Some((capture, _)) = call.streams[&stream].capture {
            Record::Captured { capture, nodes: call.capture_tail(stream)?.1.clone() }
        } else {
            let time = Arc::new(OnceLock::new());
            Record::Queued(
                call.enqueue(stream, name.into(), Work::Timestamp(Arc::clone(&time)), None),
                time,
            )
        };
        call.events.entry(event).and_modify(|event| event.record = record);
        call.throttle(stream);
        Ok(())
    })
}

pub extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> Code {
    record("cuEventRecord", event, stream, 0)
}

pub extern "C" fn cuEventRecordWithFlags(event: Handle, stream: Handle, flags: u32) -> Code {
    record("cuEventRecordWithFlags", event, stream, flags)
}

pub extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) -> Code {
    enter("cuStreamWaitEvent", Via::Handle(stream), |call| {
        let (name, stream) = (call.name, call.stream(stream)?);
        if call.is_external(stream, flags, CU_EVENT_WAIT_EXTERNAL)? {
            call.event(event)?;
            return call.capture(stream, name, Task::WaitForEvent(event));
        }
        match (call.event(event)?.1, call.streams[&stream].capture) {
            (Record::Never, _) => {
                call.log.warn(format!("{name}: an event that was never recorded orders nothing"));
                Ok(())
            }
            (Record::Captured { capture, nodes }, _) => {
                call.wait_for_nodes(stream, capture, &nodes)
            }
            (Record::Queued(..), Some((capture, _))) => {
                Err(call.spoil(capture, Code::STREAM_CAPTURE_ISOLATION))
            }
            (Record::Queued(mark, _), None) => {
                call.enqueue(stream, name.into(), Work::Nothing, Some(mark));
                call.throttle(stream);
                Ok(())
            }
        }
    })
}

pub extern "C" fn cuEventQuery(event: Handle) -> Code {
    enter("cuEventQuery", Via::Handle(event), |call| {
        let (device, mark) = call.event_mark(event)?;
        call.query(device, mark.as_slice())
    })
}

pub extern "C" fn cuEventSynchronize(event: Handle) -> Code {
    enter("cuEventSynchronize", Via::Handle(event), |call| {
        let (device, mark) = call.event_mark(event)?;
        call.synchronize(device, mark.as_slice())
    })
}

pub extern "C" fn cuEventElapsedTime_v2(
    milliseconds: Out<f32>,
    start: Handle,
    end: Handle,
) -> Code {
    enter("cuEventElapsedTime", Via::Handle(start), |call| {
        let mut timed = |event| match call.event(event)?.1 {
            Record::Queued(mark, time) if call.events[&event].timed => Ok((mark, time)),
            _ => Err(Code::INVALID_HANDLE),
        };
        let ((start_mark, from), (end_mark, to)) = (timed(start)?, timed(end)?);
        call.poll(&[start_mark, end_mark]);
        let (from, to) = from.get().zip(to.get()).ok_or(Code::NOT_READY)?;
        let seconds = match to.checked_duration_since(*from) {
            Some(_) if start == end => 0.0,
            Some(elapsed) => elapsed.max(RESOLUTION).as_secs_f32(),
            None => -from.duration_since(*to).as_secs_f32(),
        };
        milliseconds.put(seconds * 1e3)
    })
}
pub use cuEventElapsedTime_v2 as cuEventElapsedTime;
