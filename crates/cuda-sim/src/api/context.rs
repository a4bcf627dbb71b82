//! Primary and created contexts, and each thread's stack of them.

use std::cell::RefCell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;

use super::call::{CURRENT, Call, Via, enter, enter_if_leased, ordinal};
use super::header::*;
use super::pointer::{In, Out};
use super::stream::PRIORITIES;
use crate::checker::Mark;
use crate::code::{Code, Result, valid};
use crate::handle::Handle;
use crate::registry;

thread_local! {
    /// The contexts under the current one. Exit handlers may still pop, so it is never dropped,
    /// and lies inline so that a thread that ends without popping leaks nothing.
    static BELOW: ManuallyDrop<RefCell<smallvec::SmallVec<[Handle; 16]>>> = ManuallyDrop::default();
}

fn push(context: Handle) {
    let previous = CURRENT.replace(context);
    if previous != Handle::NULL {
        BELOW.with(|below| below.borrow_mut().push(previous));
    }
}

fn pop() -> Handle {
    let next = BELOW.with(|below| {
        let mut below = below.borrow_mut();
        let next = below.pop();
        // Nothing frees the list when its thread ends.
        below.shrink_to_fit();
        next
    });
    CURRENT.replace(next.unwrap_or(Handle::NULL))
}

impl Call<'_> {
    /// Lets a context's work finish before its end, as far as gates allow.
    fn drain(&mut self, context: Handle) {
        self.settle(|stream| stream.context == context);
    }

    fn synchronize_context(&mut self, context: Handle) -> Result {
        let device = self.device_of(context)?;
        self.unless_captures(|capture| capture.context == context)?;
        let mut tails = self.tails(|stream| stream.context == context);
        tails.push(Mark::after(&self.contexts[&context].departed));
        self.synchronize(device, &tails)
    }
}

/// A thread may be bound to a primary context that is not active, or to one whose lease ended.
fn check_bindable(call: Option<&mut Call<'_>>, context: Handle) -> Result {
    match call {
        Some(call) if call.devices.iter().any(|device| device.primary == context) => Ok(()),
        Some(call) => call.device_of(context).map(drop),
        None if registry::has_ended(context.lease()) => Ok(()),
        None => Err(Code::INVALID_CONTEXT),
    }
}

pub(super) fn or_current(context: Handle) -> Handle {
    if context == Handle::NULL { CURRENT.get() } else { context }
}

pub extern "C" fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: i32) -> Code {
    enter("cuDevicePrimaryCtxRetain", Via::Device(device), |call| {
        let device = call.device(device)?;
        call.health(device)?;
        let (primary, flags) = (call.devices[device].primary, call.devices[device].primary_flags);
        context.put(primary)?;
        call.devices[device].retains += 1;
        if !call.contexts.contains_key(&primary) {
            call.add_context(primary, device, flags);
        }
        Ok(())
    })
}

pub extern "C" fn cuDevicePrimaryCtxRelease_v2(device: i32) -> Code {
    enter_if_leased("cuDevicePrimaryCtxRelease", Via::Device(device), |call| {
        let Some(call) = call else { return registry::release_stale(ordinal(device)?) };
        let (name, device) = (call.name, call.device(device)?);
        let primary = call.devices[device].primary;
        if call.devices[device].retains == 1 {
            call.drain(primary);
        }
        match call.devices[device].retains {
            0 => return Err(call.violation(Code::INVALID_CONTEXT, "the context is not retained")),
            1 => call.destroy_context(primary, name),
            _ => {}
        }
        call.devices[device].retains -= 1;
        Ok(())
    })
}
pub use cuDevicePrimaryCtxRelease_v2 as cuDevicePrimaryCtxRelease;

pub extern "C" fn cuDevicePrimaryCtxReset_v2(device: i32) -> Code {
    enter("cuDevicePrimaryCtxReset", Via::Device(device), |call| {
        let (name, device) = (call.name, call.device(device)?);
        let primary = call.devices[device].primary;
        call.drain(primary);
        call.destroy_context(primary, name);
        Ok(())
    })
}
pub use cuDevicePrimaryCtxReset_v2 as cuDevicePrimaryCtxReset;

pub extern "C" fn cuDevicePrimaryCtxSetFlags_v2(device: i32, flags: u32) -> Code {
    enter("cuDevicePrimaryCtxSetFlags", Via::Device(device), |call| {
        valid(flags <= CU_CTX_FLAGS_MASK)?;
        let device = call.device(device)?;
        let primary = call.devices[device].primary;
        call.devices[device].primary_flags = flags;
        call.contexts.entry(primary).and_modify(|context| context.flags = flags);
        Ok(())
    })
}
pub use cuDevicePrimaryCtxSetFlags_v2 as cuDevicePrimaryCtxSetFlags;

pub extern "C" fn cuDevicePrimaryCtxGetState(
    device: i32,
    flags: Out<u32>,
    active: Out<i32>,
) -> Code {
    enter("cuDevicePrimaryCtxGetState", Via::Device(device), |call| {
        let device = &call.devices[call.device(device)?];
        flags.put(device.primary_flags)?;
        active.put(call.contexts.contains_key(&device.primary).into())
    })
}

fn create(context: Out<Handle>, is_plain: impl FnOnce() -> bool, flags: u32, device: i32) -> Code {
    enter("cuCtxCreate", Via::Device(device), |call| {
        valid(flags <= CU_CTX_FLAGS_MASK)?;
        if !is_plain() {
            return Err(call.lacks("execution affinity or graphics contexts"));
        }
        let (handle, device) = (call.new_handle(), call.device(device)?);
        call.health(device)?;
        context.put(handle)?;
        call.add_context(handle, device, flags);
        push(handle);
        Ok(())
    })
}

pub extern "C" fn cuCtxCreate_v2(context: Out<Handle>, flags: u32, device: i32) -> Code {
    create(context, || true, flags, device)
}

pub extern "C" fn cuCtxCreate_v3(
    context: Out<Handle>,
    _: In<c_void>,
    affinities: i32,
    flags: u32,
    device: i32,
) -> Code {
    create(context, || affinities == 0, flags, device)
}

pub extern "C" fn cuCtxCreate_v4(
    context: Out<Handle>,
    params: In<CUctxCreateParams>,
    flags: u32,
    device: i32,
) -> Code {
    let is_plain =
        |params: CUctxCreateParams| params.numExecAffinityParams == 0 && params.cigParams.is_null();
    create(context, || params.get().ok().is_none_or(is_plain), flags, device)
}

pub extern "C" fn cuCtxDestroy_v2(context: Handle) -> Code {
    enter("cuCtxDestroy", Via::Handle(context), |call| {
        let (name, device) = (call.name, call.device_of(context)?);
        if call.devices[device].primary == context {
            return Err(call
                .violation(Code::INVALID_CONTEXT, "a primary context is released, not destroyed"));
        }
        call.drain(context);
        call.destroy_context(context, name);
        if CURRENT.get() == context {
            pop();
        }
        Ok(())
    })
}

pub extern "C" fn cuCtxGetCurrent(context: Out<Handle>) -> Code {
    enter_if_leased("cuCtxGetCurrent", Via::Context, |_| context.put(CURRENT.get()))
}

pub extern "C" fn cuCtxSetCurrent(context: Handle) -> Code {
    enter_if_leased("cuCtxSetCurrent", Via::Handle(context), |call| {
        if context == Handle::NULL {
            pop();
            return Ok(());
        }
        check_bindable(call, context).map(|()| CURRENT.set(context))
    })
}

pub extern "C" fn cuCtxPushCurrent_v2(context: Handle) -> Code {
    enter_if_leased("cuCtxPushCurrent", Via::Handle(context), |call| {
        check_bindable(call, context).map(|()| push(context))
    })
}

pub extern "C" fn cuCtxPopCurrent_v2(context: Out<Handle>) -> Code {
    enter_if_leased("cuCtxPopCurrent", Via::Context, |_| match pop() {
        Handle::NULL => Err(Code::INVALID_CONTEXT),
        popped => {
            context.put_if_wanted(popped);
            Ok(())
        }
    })
}

pub extern "C" fn cuCtxGetDevice(device: Out<i32>) -> Code {
    cuCtxGetDevice_v2(device, Handle::NULL)
}

pub extern "C" fn cuCtxGetDevice_v2(device: Out<i32>, context: Handle) -> Code {
    enter("cuCtxGetDevice", Via::Handle(context), |call| {
        device.put(call.ordinal_of(call.device_of(or_current(context))?))
    })
}

pub extern "C" fn cuCtxSynchronize() -> Code {
    cuCtxSynchronize_v2(Handle::NULL)
}

pub extern "C" fn cuCtxSynchronize_v2(context: Handle) -> Code {
    enter("cuCtxSynchronize", Via::Handle(context), |call| {
        call.synchronize_context(or_current(context))
    })
}

pub extern "C" fn cuCtxGetId(context: Handle, id: Out<Handle>) -> Code {
    enter("cuCtxGetId", Via::Handle(context), |call| {
        id.put(call.bound(or_current(context))?.context)
    })
}

pub extern "C" fn cuCtxGetApiVersion(context: Handle, version: Out<u32>) -> Code {
    enter_if_leased("cuCtxGetApiVersion", Via::Handle(context), |call| {
        // The header lists no other error for a context that is gone.
        call.and_then(|call| call.device_of(or_current(context)).ok())
            .ok_or(Code::INVALID_CONTEXT)?;
        version.put(3020)
    })
}

pub extern "C" fn cuCtxGetFlags(flags: Out<u32>) -> Code {
    enter("cuCtxGetFlags", Via::Context, |call| {
        flags.put(call.contexts[&call.current()?.context].flags)
    })
}

pub extern "C" fn cuCtxSetFlags(flags: u32) -> Code {
    enter("cuCtxSetFlags", Via::Context, |call| {
        valid(flags <= CU_CTX_FLAGS_MASK)?;
        let context = call.current()?.context;
        call.contexts.entry(context).and_modify(|context| context.flags = flags);
        Ok(())
    })
}

/// Limits are kept, but only that of the heap changes anything.
fn default_limit(limit: u32) -> Result<usize> {
    match limit {
        CU_LIMIT_STACK_SIZE => Ok(1 << 10),
        CU_LIMIT_PRINTF_FIFO_SIZE => Ok(1 << 20),
        CU_LIMIT_MALLOC_HEAP_SIZE => Ok(crate::engine::HEAP_BYTES),
        CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT => Ok(2048),
        CU_LIMIT_MAX_L2_FETCH_GRANULARITY => Ok(64),
        _ => Err(Code::UNSUPPORTED_LIMIT),
    }
}

pub extern "C" fn cuCtxGetLimit(value: Out<usize>, limit: u32) -> Code {
    enter("cuCtxGetLimit", Via::Context, |call| {
        let set = call.contexts[&call.current()?.context].limits.get(&limit);
        value.put(set.copied().unwrap_or(default_limit(limit)?))
    })
}

pub extern "C" fn cuCtxSetLimit(limit: u32, value: usize) -> Code {
    enter("cuCtxSetLimit", Via::Context, |call| {
        let context = call.current()?.context;
        default_limit(limit)?;
        call.contexts.entry(context).and_modify(|context| {
            context.limits.insert(limit, value);
            if limit == CU_LIMIT_MALLOC_HEAP_SIZE {
                context.heap_bytes = value as u64;
            }
        });
        Ok(())
    })
}

pub extern "C" fn cuCtxGetCacheConfig(preference: Out<u32>) -> Code {
    enter("cuCtxGetCacheConfig", Via::Context, |call| {
        preference.put(call.contexts[&call.current()?.context].cache_config)
    })
}

pub extern "C" fn cuCtxSetCacheConfig(preference: u32) -> Code {
    enter("cuCtxSetCacheConfig", Via::Context, |call| {
        let context = call.current()?.context;
        valid(preference <= CU_FUNC_CACHE_PREFER_EQUAL)?;
        call.contexts.entry(context).and_modify(|context| context.cache_config = preference);
        Ok(())
    })
}

/// Banks have one size on every device since Maxwell.
pub extern "C" fn cuCtxGetSharedMemConfig(size: Out<u32>) -> Code {
    enter("cuCtxGetSharedMemConfig", Via::Context, |call| {
        call.current().and_then(|_| size.put(CU_SHARED_MEM_CONFIG_FOUR_BYTE_BANK_SIZE))
    })
}

pub extern "C" fn cuCtxSetSharedMemConfig(size: u32) -> Code {
    enter("cuCtxSetSharedMemConfig", Via::Context, |call| {
        call.current().and(valid(size <= CU_SHARED_MEM_CONFIG_EIGHT_BYTE_BANK_SIZE))
    })
}

/// As with any driver, these two do nothing unless a profiler is attached.
pub extern "C" fn cuProfilerStart() -> Code {
    enter("cuProfilerStart", Via::Context, |call| call.current().map(drop))
}

pub extern "C" fn cuProfilerStop() -> Code {
    enter("cuProfilerStop", Via::Context, |call| call.current().map(drop))
}

pub extern "C" fn cuCtxGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) -> Code {
    enter("cuCtxGetStreamPriorityRange", Via::Context, |call| {
        call.current()?;
        least.put_if_wanted(*PRIORITIES.end());
        greatest.put_if_wanted(*PRIORITIES.start());
        Ok(())
    })
}

pub extern "C" fn cuCtxEnablePeerAccess(peer: Handle, flags: u32) -> Code {
    enter("cuCtxEnablePeerAccess", Via::Context, |call| {
        let (own, other) = (call.current()?, call.bound(peer)?);
        valid(flags == 0)?;
        if own.context == peer {
            return Err(Code::INVALID_CONTEXT);
        }
        if !call.world.options.peer_access || own.device == other.device {
            return Err(Code::PEER_ACCESS_UNSUPPORTED);
        }
        if call.contexts[&own.context].peers.contains(&peer) {
            return Err(Code::PEER_ACCESS_ALREADY_ENABLED);
        }
        call.contexts.entry(own.context).and_modify(|context| context.peers.push(peer));
        Ok(())
    })
}

pub extern "C" fn cuCtxDisablePeerAccess(peer: Handle) -> Code {
    enter("cuCtxDisablePeerAccess", Via::Context, |call| {
        let context = call.current()?.context;
        if !call.contexts[&context].peers.contains(&peer) {
            return Err(Code::PEER_ACCESS_NOT_ENABLED);
        }
        // Kernels launched while it was enabled must still find it so.
        call.drain(context);
        call.contexts
            .entry(context)
            .and_modify(|context| context.peers.retain(|&other| other != peer));
        Ok(())
    })
}
