//! The process, devices and contexts.

use anyhow::Result;

use super::{Question, question};
use crate::driver::{OUT, cu};
use crate::gpu::{self, Gpu, attribute, on_another_thread, within};
use crate::report::answer;

pub const QUESTIONS: &[Question] = &[
    question("before cuInit", before_init),
    question("in a forked child", in_a_forked_child),
    question("in an exit handler", in_an_exit_handler).unspecified(),
    question("devices", devices),
    question("with no context", with_no_context),
    question("the stack of contexts", stack),
    question("the primary context", primary),
    question("a created context", created).alone(),
    question("a destroyed context", destroyed).unspecified(),
    question("the settings of a context", settings),
    question("peers", peers),
];

fn before_init() -> Result<()> {
    ask!("cuDeviceGetCount", cuDeviceGetCount(OUT));
    ask!("cuCtxGetCurrent", cuCtxGetCurrent(OUT));
    ask!("cuMemAlloc", cuMemAlloc_v2(OUT, 16));
    ask!("cuDriverGetVersion", cuDriverGetVersion(OUT));
    ask!("cuGetErrorName", cuGetErrorName(1, OUT));
    ask!("cuGetErrorName of an unknown code", cuGetErrorName(54_321, OUT));
    ask!("cuInit with a flag", cuInit(1));
    ask!("cuInit", cuInit(0));
    ask!("cuInit again", cuInit(0));
    Ok(())
}

fn in_a_forked_child() -> Result<()> {
    gpu::bind(0)?;
    // SAFETY: no other thread of ours holds a lock.
    let child = unsafe { libc::fork() };
    anyhow::ensure!(child >= 0, "cannot fork");
    if child == 0 {
        ask!("cuInit", cuInit(0));
        ask!("cuMemAlloc", cuMemAlloc_v2(OUT, 16));
        // SAFETY: `_exit` has no preconditions. `exit` would run the parent's handlers.
        unsafe { libc::_exit(0) };
    }
    // SAFETY: the status may be null.
    unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) };
    ask!("cuMemAlloc in the parent", cuMemAlloc_v2(OUT, 16));
    Ok(())
}

fn in_an_exit_handler() -> Result<()> {
    extern "C" fn handler() {
        ask!("cuCtxSynchronize", cuCtxSynchronize());
        ask!("cuDevicePrimaryCtxRelease", cuDevicePrimaryCtxRelease_v2(0));
    }
    // SAFETY: the handler is a plain function. Being first, it runs after the driver's own.
    unsafe { libc::atexit(handler) };
    gpu::bind(0).map(drop)
}

fn devices() -> Result<()> {
    cu!(cuInit(0)).ok()?;
    let count = cu!(cuDeviceGetCount(OUT)).ok()?;
    ask!("one past the last", cuDeviceGet(OUT, count));
    ask!("a negative one", cuDeviceGet(OUT, -1));
    ask!("a null result", cuDeviceGetCount(0));
    ask!("attribute 0", cuDeviceGetAttribute(OUT, 0, 0));
    ask!("an unknown attribute", cuDeviceGetAttribute(OUT, 9999, 0));
    ask!("an attribute of no device", cuDeviceGetAttribute(OUT, 1, count));
    ask!("retaining no device", cuDevicePrimaryCtxRetain(OUT, count));
    let attributes = |ids: &[u32]| ids.iter().map(|&id| attribute(id)).collect::<Result<Vec<_>>>();
    answer("limits of threads, block and grid", attributes(&[1, 2, 3, 4, 5, 6, 7])?);
    answer("shared and constant bytes, warp size", attributes(&[8, 9, 10])?);
    answer("unified addressing, mapped host memory, priorities", attributes(&[41, 19, 78])?);
    answer("virtual memory, pools (unspecified)", attributes(&[102, 115])?);
    answer(
        "descriptors, RDMA, fabric handles (unspecified)",
        [103, 110, 128].map(|id| attribute(id).ok()),
    );
    let capability = cu!(cuDeviceComputeCapability(OUT, OUT, 0)).results;
    answer("the capability is that of the attributes", attributes(&[75, 76])? == capability);
    ask!("its UUID", cuDeviceGetUuid_v2(&mut [0u8; 16], 0));
    ask!("its PCI address", cuDeviceGetPCIBusId(&mut [0u8; 32], 32, 0));
    answer("a peer of itself", cu!(cuDeviceCanAccessPeer(OUT, 0, 0)).results[0]);
    Ok(())
}

fn with_no_context() -> Result<()> {
    let gpu = Gpu::open()?;
    let event = gpu::record(gpu.stream)?;
    gpu.sum()?;
    on_another_thread(0, || {
        answer("the current context", cu!(cuCtxGetCurrent(OUT)).ok()?);
        cu!(cuDevicePrimaryCtxRetain(OUT, 0)).ok()?;
        answer("the current context after a retain", cu!(cuCtxGetCurrent(OUT)).ok()?);
        ask!("cuCtxGetDevice", cuCtxGetDevice(OUT));
        ask!("cuCtxSynchronize", cuCtxSynchronize());
        ask!("cuCtxPopCurrent", cuCtxPopCurrent_v2(OUT));
        ask!("cuCtxGetApiVersion of a context", cuCtxGetApiVersion(gpu.context, OUT));
        ask!("cuMemAlloc", cuMemAlloc_v2(OUT, 16));
        ask!("cuMemHostAlloc", cuMemHostAlloc(OUT, 16, 0));
        ask!("cuMemGetInfo", cuMemGetInfo_v2(OUT, OUT));
        ask!("cuStreamCreate", cuStreamCreate(OUT, 0));
        ask!("cuEventCreate", cuEventCreate(OUT, 0));
        answer("cuModuleLoadData", gpu::load(gpu::KERNELS).code);
        ask!("cuStreamQuery of the null stream", cuStreamQuery(0));
        ask!("cuStreamQuery", cuStreamQuery(gpu.stream));
        ask!("cuStreamSynchronize", cuStreamSynchronize(gpu.stream));
        ask!("cuEventQuery", cuEventQuery(event));
        ask!("cuEventSynchronize", cuEventSynchronize(event));
        ask!("cuEventRecord", cuEventRecord(event, gpu.stream));
        ask!("cuStreamWaitEvent", cuStreamWaitEvent(gpu.stream, event, 0));
        ask!("cuMemsetD32Async (unspecified)", cuMemsetD32Async(gpu.memory, 0, 1, gpu.stream));
        answer("cuLaunchKernel (unspecified)", gpu.add(gpu.stream, 1).code);
        cu!(cuStreamSynchronize(gpu.stream));
        ask!("cuEventDestroy", cuEventDestroy_v2(event));
        ask!("cuStreamDestroy", cuStreamDestroy_v2(gpu.stream));
        ask!("cuMemFree (unspecified)", cuMemFree_v2(gpu.memory));
        Ok(())
    })
}

fn stack() -> Result<()> {
    let context = gpu::bind(0)?;
    let is_current = || cu!(cuCtxGetCurrent(OUT)).results[0] == context;
    ask!("pushing the current one", cuCtxPushCurrent_v2(context));
    answer("what is popped", cu!(cuCtxPopCurrent_v2(OUT)).ok()? == context);
    answer("still current", is_current());
    cu!(cuCtxPushCurrent_v2(context)).ok()?;
    ask!("setting null", cuCtxSetCurrent(0));
    answer("setting null pops only one", is_current());
    ask!("popping with no result", cuCtxPopCurrent_v2(0));
    ask!("popping an empty stack", cuCtxPopCurrent_v2(OUT));
    ask!("setting null on an empty stack", cuCtxSetCurrent(0));
    ask!("pushing null", cuCtxPushCurrent_v2(0));
    Ok(())
}

fn primary() -> Result<()> {
    let state = || cu!(cuDevicePrimaryCtxGetState(0, OUT, OUT)).results;
    cu!(cuInit(0)).ok()?;
    answer("flags and activity at first", state());
    ask!("releasing before a retain", cuDevicePrimaryCtxRelease_v2(0));
    let context = gpu::bind(0)?;
    answer(
        "a second retain gives the same",
        cu!(cuDevicePrimaryCtxRetain(OUT, 0)).ok()? == context,
    );
    ask!("setting flags while active", cuDevicePrimaryCtxSetFlags_v2(0, 4));
    ask!("destroying it", cuCtxDestroy_v2(context));
    ask!("the first release", cuDevicePrimaryCtxRelease_v2(0));
    answer("flags and activity after it", state());
    ask!("the last release", cuDevicePrimaryCtxRelease_v2(0));
    answer("activity after that", state()[1]);
    answer("it stays current", cu!(cuCtxGetCurrent(OUT)).ok()? == context);
    ask!("cuMemAlloc when released", cuMemAlloc_v2(OUT, 16));
    ask!("cuCtxGetApiVersion when released", cuCtxGetApiVersion(context, OUT));
    ask!("cuCtxGetDevice when released", cuCtxGetDevice(OUT));
    ask!("cuCtxSetCurrent when released", cuCtxSetCurrent(context));
    ask!("a release too many", cuDevicePrimaryCtxRelease_v2(0));
    answer("a new retain gives the same", gpu::bind(0)? == context);
    ask!("a reset", cuDevicePrimaryCtxReset_v2(0));
    ask!("cuMemAlloc after a reset", cuMemAlloc_v2(OUT, 16));
    ask!("cuCtxGetApiVersion after a reset", cuCtxGetApiVersion(context, OUT));
    ask!("a release after a reset", cuDevicePrimaryCtxRelease_v2(0));
    Ok(())
}

fn created() -> Result<()> {
    let gpu = Gpu::open()?;
    let context = cu!(cuCtxCreate_v2(OUT, 0, 0)).ok()?;
    answer("it becomes current", cu!(cuCtxGetCurrent(OUT)).ok()? == context);
    let (stream, event) = (gpu::stream()?, gpu::event()?);
    answer("its stream's context", cu!(cuStreamGetCtx(stream, OUT)).ok()? == context);
    ask!("recording its event on another's stream", cuEventRecord(event, gpu.stream));
    cu!(cuEventRecord(event, stream)).ok()?;
    ask!("another's stream waiting for its event", cuStreamWaitEvent(gpu.stream, event, 0));
    answer("another's kernel on its stream", gpu.add(stream, 1).code);
    cu!(cuStreamSynchronize(gpu.stream)).ok()?;
    ask!("destroying it", cuCtxDestroy_v2(context));
    answer("the one below is current again", cu!(cuCtxGetCurrent(OUT)).ok()? == gpu.context);
    Ok(())
}

fn destroyed() -> Result<()> {
    cu!(cuInit(0)).ok()?;
    let context = cu!(cuCtxCreate_v2(OUT, 0, 0)).ok()?;
    on_another_thread(0, || cu!(cuCtxDestroy_v2(context)).ok())?;
    ask!("cuMemAlloc where it is still current", cuMemAlloc_v2(OUT, 16));
    ask!("cuCtxGetApiVersion", cuCtxGetApiVersion(context, OUT));
    answer(
        "cuCtxSetCurrent elsewhere",
        on_another_thread(0, || cu!(cuCtxSetCurrent(context)).code),
    );
    Ok(())
}

fn settings() -> Result<()> {
    let context = gpu::bind(0)?;
    answer("the API version", cu!(cuCtxGetApiVersion(context, OUT)).ok()?);
    answer("flags (unspecified)", cu!(cuCtxGetFlags(OUT)).ok()?);
    ask!("unknown flags", cuCtxSetFlags(1 << 20));
    ask!("cuCtxGetId", cuCtxGetId(context, OUT));
    let limits = || [0, 1, 2].map(|limit| cu!(cuCtxGetLimit(OUT, limit)).results[0]);
    answer("stack, printf and heap limits (unspecified)", limits());
    ask!("setting the stack's", cuCtxSetLimit(0, 2048));
    answer("the stack's afterwards", limits()[0]);
    ask!("an unknown limit", cuCtxGetLimit(OUT, 999));
    let range = cu!(cuCtxGetStreamPriorityRange(OUT, OUT)).results;
    answer("least and greatest priority (unspecified)", range.map(|priority| priority as i32));
    Ok(())
}

fn peers() -> Result<()> {
    let gpu = Gpu::open()?;
    let peer = gpu::second_context()?;
    let theirs = within(peer, || gpu::allocate(4))?;
    gpu.add(gpu.stream, 5).ok()?;
    ask!(
        "a copy without access",
        cuMemcpyPeerAsync(theirs, peer, gpu.memory, gpu.context, 4, gpu.stream)
    );
    cu!(cuCtxSynchronize()).ok()?;
    answer("what it copied", within(peer, || gpu::read(theirs))?);
    gpu::require(cu!(cuDeviceCanAccessPeer(OUT, 0, 1)).ok()? == 1, "peer access")?;
    ask!("disabling before enabling", cuCtxDisablePeerAccess(peer));
    ask!("enabling with a flag", cuCtxEnablePeerAccess(peer, 1));
    ask!("enabling itself", cuCtxEnablePeerAccess(gpu.context, 0));
    ask!("enabling", cuCtxEnablePeerAccess(peer, 0));
    ask!("enabling again", cuCtxEnablePeerAccess(peer, 0));
    within(peer, || {
        Ok(ask!("disabling the other direction", cuCtxDisablePeerAccess(gpu.context)))
    })?;
    gpu::launch(gpu.kernel(c"store")?, gpu.stream, theirs, 9).ok()?;
    cu!(cuCtxSynchronize()).ok()?;
    answer("what a kernel stored there", within(peer, || gpu::read(theirs))?);
    ask!("disabling", cuCtxDisablePeerAccess(peer));
    Ok(())
}
