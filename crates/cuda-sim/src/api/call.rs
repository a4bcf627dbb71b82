//! What every entry point does first: find its lease, count itself, and meet injected failures.

use std::cell::Cell;
use std::fmt::Display;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;

use crate::code::{Code, Result};
use crate::engine::{CaptureMode, Locked, Role, Work, World, refuse_inside_callback};
use crate::handle::{CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, Handle};
use crate::{memory, process, registry};

thread_local! {
    // None of these has a destructor, so they outlast the program's own thread-locals.
    pub static CURRENT: Cell<Handle> = const { Cell::new(Handle::NULL) };
    pub static CAPTURE_MODE: Cell<CaptureMode> = const { Cell::new(CaptureMode::Global) };
    /// Set during a call through one of the forms for which the null stream is the thread's own.
    pub static NULL_IS_PER_THREAD: Cell<bool> = const { Cell::new(false) };
    /// The function of the runtime API that is calling the driver, for findings to name.
    pub static RUNTIME_FUNCTION: Cell<Option<&'static str>> = const { Cell::new(None) };
    static LAST_LEASE: Cell<u64> = const { Cell::new(0) };
}

/// How a call finds its lease.
#[derive(Clone, Copy)]
pub enum Via {
    Context,
    /// The current context stands in for null and for the default streams.
    Handle(Handle),
    Device(i32),
    /// A device address, or else as `Anything`.
    Address(u64),
    /// The call needs no context: the current one, the lease this thread used last, or the only one.
    Anything,
}

pub fn ordinal(device: i32) -> Result<usize> {
    usize::try_from(device)
        .ok()
        .filter(|&at| at < process::device_count())
        .ok_or(Code::INVALID_DEVICE)
}

pub fn is_default_stream(handle: Handle) -> bool {
    [Handle::NULL, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD].contains(&handle)
}

impl Via {
    pub fn world(self) -> Result<Arc<World>> {
        let by_handle = |handle: Handle, unknown| {
            registry::by_id(handle.lease()).ok_or_else(|| {
                if registry::has_ended(handle.lease()) {
                    Code::CONTEXT_IS_DESTROYED
                } else {
                    unknown
                }
            })
        };
        match self {
            Self::Context => by_handle(CURRENT.get(), Code::INVALID_CONTEXT),
            Self::Handle(handle) if is_default_stream(handle) => Self::Context.world(),
            Self::Handle(handle) => by_handle(handle, Code::INVALID_HANDLE),
            Self::Device(device) => {
                registry::by_ordinal(ordinal(device)?).ok_or(Code::DEVICE_UNAVAILABLE)
            }
            Self::Address(address) => match memory::window_of(address) {
                Some(window) => registry::by_window(window).ok_or(Code::INVALID_VALUE),
                None => Self::Anything.world(),
            },
            Self::Anything => Self::Context.world().or_else(|code| {
                registry::by_id(LAST_LEASE.get()).or_else(registry::the_only_one).ok_or(code)
            }),
        }
    }
}

/// Turns a result into a code, and a panic into `CUDA_ERROR_UNKNOWN`.
pub fn guard(body: impl FnOnce() -> Result) -> Code {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(result) => result.err().unwrap_or(Code::SUCCESS),
        Err(_) => Code::UNKNOWN,
    }
}

/// Runs a call that needs `cuInit` but no lease.
pub fn global(name: &'static str, body: impl FnOnce() -> Result) -> Code {
    guard(|| {
        refuse_inside_callback(name)?;
        process::status()?;
        body()
    })
}

/// Runs a call on its lease.
pub fn enter(name: &'static str, via: Via, body: impl FnOnce(&mut Call<'_>) -> Result) -> Code {
    global(name, || on(&*via.world()?, name, body))
}

/// Runs a call that also works without a lease, and is counted if it has one.
pub fn enter_if_leased(
    name: &'static str,
    via: Via,
    body: impl FnOnce(Option<&mut Call<'_>>) -> Result,
) -> Code {
    global(name, || match via.world() {
        Ok(world) => on(&world, name, |call| body(Some(call))),
        Err(_) => body(None),
    })
}

fn on(world: &World, name: &'static str, body: impl FnOnce(&mut Call<'_>) -> Result) -> Result {
    let mut call = Call { name, state: world.lock() };
    call.begin()?;
    call.name = RUNTIME_FUNCTION.get().unwrap_or(name);
    let result = body(&mut call);
    call.end(result)
}

/// A driver call in progress, which holds its lease's lock.
pub struct Call<'a> {
    pub name: &'static str,
    pub state: Locked<'a>,
}

/// A live context whose device has not faulted.
#[derive(Clone, Copy)]
pub struct Bound {
    pub context: Handle,
    pub device: usize,
}

impl Call<'_> {
    fn begin(&mut self) -> Result {
        let name = self.name;
        LAST_LEASE.set(self.world.id);
        self.check_system_calls();
        self.calls.add(name);
        let (mut failure, mut fault) = (None, None);
        self.injections.retain_mut(|injection| {
            if injection.fires(name) {
                let slot = if injection.sticky { &mut fault } else { &mut failure };
                slot.get_or_insert(Code(injection.code));
            }
            !injection.is_spent()
        });
        if let Some(code) = fault {
            self.fault_all(code);
        }
        failure.map_or(Ok(()), Err)
    }

    /// A program that is told of a fault may rely on the device having stopped.
    fn end(&mut self, result: Result) -> Result {
        let executing = self.scheduler.executing.map(|point| self.streams[&point.stream].device);
        if result.is_err() && executing.is_some_and(|device| self.health(device) == result) {
            self.block_on_executing();
        }
        if let Err(code) = result {
            self.observe_fault(code);
        }
        result
    }

    /// Reports a broken rule, and returns `code`.
    pub fn violation(&mut self, code: Code, what: impl Display) -> Code {
        let name = self.name;
        self.log.contract(name, format!("{name}: {what}"));
        code
    }

    pub fn stale(&mut self, sort: &str, handle: Handle) -> Code {
        self.violation(Code::INVALID_HANDLE, format_args!("{handle} is not a live {sort}"))
    }

    /// Says what the simulator lacks, and returns `CUDA_ERROR_NOT_SUPPORTED`.
    pub fn lacks(&mut self, what: impl Display) -> Code {
        let message = format!("{}: the simulator does not support {what}", self.name);
        self.log.warn(message);
        Code::NOT_SUPPORTED
    }

    /// The index of one of this lease's devices.
    pub fn device(&self, device: i32) -> Result<usize> {
        let ordinal = ordinal(device)?;
        self.world.ordinals.iter().position(|&own| own == ordinal).ok_or(Code::INVALID_DEVICE)
    }

    pub fn ordinal_of(&self, device: usize) -> i32 {
        self.world.ordinals[device] as i32
    }

    /// The device of a live context, faulted or not.
    pub fn device_of(&self, context: Handle) -> Result<usize> {
        // The handle of a destroyed context is invalid, unless it is current or can be used again.
        let is_current = context == CURRENT.get() && context.lease() == self.world.id;
        let is_known = is_current || self.devices.iter().any(|device| device.primary == context);
        let missing = if is_known { Code::CONTEXT_IS_DESTROYED } else { Code::INVALID_CONTEXT };
        self.contexts.get(&context).map(|context| context.device).ok_or(missing)
    }

    pub fn bound(&self, context: Handle) -> Result<Bound> {
        let device = self.device_of(context)?;
        self.health(device)?;
        Ok(Bound { context, device })
    }

    pub fn current(&self) -> Result<Bound> {
        self.bound(CURRENT.get())
    }

    /// The current context, for a call that stream capture may forbid.
    pub fn current_outside_capture(&mut self) -> Result<Bound> {
        let current = self.current()?;
        self.allow_unsafe_call(CAPTURE_MODE.get())?;
        Ok(current)
    }

    /// The stream that a handle means, on a device that may have faulted.
    pub fn any_stream(&mut self, handle: Handle) -> Result<Handle> {
        if !is_default_stream(handle) {
            let is_live = self.streams.get(&handle).is_some_and(|stream| !stream.destroyed);
            return if is_live { Ok(handle) } else { Err(self.stale("stream", handle)) };
        }
        let context = CURRENT.get();
        let device = self.device_of(context)?;
        if handle == CU_STREAM_LEGACY || handle == Handle::NULL && !NULL_IS_PER_THREAD.get() {
            return Ok(self.contexts[&context].legacy_stream);
        }
        let thread = thread::current().id();
        if let Some(&stream) = self.contexts[&context].thread_streams.get(&thread) {
            return Ok(stream);
        }
        let stream = self.add_stream(context, device, Role::PerThread, true);
        self.contexts
            .entry(context)
            .and_modify(|context| context.thread_streams.extend([(thread, stream)]));
        Ok(stream)
    }

    /// The stream that a handle means, for queueing on it or waiting for it.
    pub fn stream(&mut self, handle: Handle) -> Result<Handle> {
        let handle = self.any_stream(handle)?;
        let stream = &self.streams[&handle];
        self.health(stream.device)?;
        match (stream.role == Role::Legacy).then(|| self.blocking_capture(stream.context)).flatten()
        {
            Some(capture) => Err(self.spoil(capture, Code::STREAM_CAPTURE_IMPLICIT)),
            None => Ok(handle),
        }
    }

    /// Queues work under this call's name. It may block, so it is a call's last step.
    pub fn queue(&mut self, stream: Handle, work: Work) -> Result {
        let name = self.name;
        self.submit(stream, name, work)?;
        self.throttle(stream);
        Ok(())
    }
}

impl<'a> Deref for Call<'a> {
    type Target = Locked<'a>;

    fn deref(&self) -> &Locked<'a> {
        &self.state
    }
}

impl DerefMut for Call<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.state
    }
}
