//! Faults in kernels: their codes, and what they ruin.

use std::ffi::CStr;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;

use super::pages::{self, PAGE};
use super::{Question, question};
use crate::driver::{OUT, cu};
use crate::gpu::{self, Gate, Gpu, within};
use crate::report::answer;

pub const QUESTIONS: &[Question] = &[
    question("a store to null", || fault(c"store", |_| Ok(0), 0)).alone(),
    question("a misaligned store", || fault(c"store", |gpu| Ok(gpu.memory + 1), 0)).alone(),
    question("a store far outside shared memory", || fault(c"store_shared", |_| Ok(0), 1 << 20))
        .alone(),
    question("a store to a page without access", || {
        fault(c"store", |_| Ok(pages::map_page()?.0), 0)
    })
    .alone(),
    question("a store to a read-only page", || fault(c"store", read_only_page, 0)).alone(),
    question("a store just past an allocation", || {
        fault(c"store", |_| Ok(gpu::allocate(4)? + 4), 0)
    })
    .unspecified()
    .alone(),
    question("trap", || fault(c"traps", |_| Ok(0), 0)).alone(),
    question("brkpt", || fault(c"breaks", |_| Ok(0), 0)).unspecified().alone(),
    question("a failed assertion", || fault(c"asserts", |_| Ok(0), 0)).alone(),
    question("calls after a fault", calls_after).alone(),
    question("host functions after a fault", host_functions_after).alone(),
    question("another device after a fault", another_device).unspecified().alone(),
];

fn read_only_page(_: &Gpu) -> Result<u64> {
    let (address, _) = pages::map_page()?;
    pages::set_access(address, PAGE, pages::READ).ok().map(|_| address)
}

fn fault(kernel: &CStr, address: fn(&Gpu) -> Result<u64>, value: u32) -> Result<()> {
    let gpu = Gpu::open()?;
    answer("the launch", gpu::launch(gpu.kernel(kernel)?, gpu.stream, address(&gpu)?, value).code);
    ask!("the wait", cuStreamSynchronize(gpu.stream));
    ask!("a later allocation", cuMemAlloc_v2(OUT, 16));
    Ok(())
}

fn ruin(gpu: &Gpu) -> Result<u64> {
    gpu::launch(gpu.add, gpu.stream, 0, 1).ok()
}

fn calls_after() -> Result<()> {
    let (gpu, other) = (pages::open()?, gpu::stream()?);
    let (earlier, word) = (gpu::record(other)?, cu!(cuMemAllocHost_v2(OUT, 4)).ok()?);
    let ((page, handle), reserved) = (pages::map_page()?, pages::reserve(PAGE)?);
    gpu.sum()?;
    ruin(&gpu)?;
    ask!("cuStreamSynchronize", cuStreamSynchronize(gpu.stream));
    ask!("cuStreamSynchronize again", cuStreamSynchronize(gpu.stream));
    ask!("cuStreamQuery of another stream", cuStreamQuery(other));
    ask!("cuEventQuery of an earlier event", cuEventQuery(earlier));
    ask!("cuEventSynchronize of an earlier event", cuEventSynchronize(earlier));
    ask!("cuCtxSynchronize", cuCtxSynchronize());
    ask!("cuEventRecord", cuEventRecord(earlier, other));
    ask!("cuMemcpyDtoHAsync", cuMemcpyDtoHAsync_v2(word, gpu.memory, 4, other));
    answer("cuLaunchKernel", gpu.add(other, 1).code);
    answer("cuLaunchHostFunc", gpu::host_function(other, || ()).code);
    answer("cuStreamAddCallback", gpu::callback(other, drop).code);
    ask!("cuStreamCreate", cuStreamCreate(OUT, 0));
    ask!("cuEventCreate", cuEventCreate(OUT, 0));
    ask!("cuMemHostAlloc", cuMemHostAlloc(OUT, 16, 0));
    ask!("cuMemGetInfo", cuMemGetInfo_v2(OUT, OUT));
    answer("cuMemCreate", pages::create(PAGE).code);
    ask!("cuMemMap", cuMemMap(reserved, PAGE, 0, handle, 0));
    answer("cuModuleLoadData", gpu::load(gpu::KERNELS).code);
    ask!("cuDeviceGetAttribute", cuDeviceGetAttribute(OUT, 1, 0));
    ask!("cuCtxGetDevice", cuCtxGetDevice(OUT));
    ask!("cuCtxGetApiVersion", cuCtxGetApiVersion(gpu.context, OUT));
    ask!("cuCtxSetCurrent", cuCtxSetCurrent(gpu.context));
    ask!("cuMemUnmap", cuMemUnmap(page, PAGE));
    ask!("cuMemRelease", cuMemRelease(handle));
    ask!("cuMemFree", cuMemFree_v2(gpu.memory));
    ask!("cuMemFreeHost", cuMemFreeHost(word));
    ask!("cuEventDestroy", cuEventDestroy_v2(earlier));
    ask!("cuStreamDestroy", cuStreamDestroy_v2(other));
    ask!("cuModuleUnload", cuModuleUnload(gpu.module));
    ask!("cuDevicePrimaryCtxRelease", cuDevicePrimaryCtxRelease_v2(0));
    ask!("a new retain (unspecified)", cuDevicePrimaryCtxRetain(OUT, 0));
    ask!("cuMemAlloc after it (unspecified)", cuMemAlloc_v2(OUT, 16));
    Ok(())
}

fn host_functions_after() -> Result<()> {
    let gpu = Gpu::open()?;
    let ((ran, function), (told, callback)) = (mpsc::channel(), mpsc::channel());
    let gate = Gate::close(gpu.stream)?;
    ruin(&gpu)?;
    gpu::host_function(gpu.stream, move || ran.send(()).unwrap_or_default()).ok()?;
    gpu::callback(gpu.stream, move |status| told.send(status).unwrap_or_default()).ok()?;
    gate.open();
    ask!("the wait", cuStreamSynchronize(gpu.stream));
    let on_return = callback.try_recv().ok();
    answer("the callback has run by then (unspecified)", on_return.is_some());
    answer(
        "what it is told",
        on_return.or_else(|| callback.recv_timeout(Duration::from_secs(5)).ok()),
    );
    answer("the host function ran", function.try_recv().is_ok());
    Ok(())
}

fn another_device() -> Result<()> {
    let gpu = Gpu::open()?;
    let peer = gpu::second_context()?;
    let (theirs, after) = (within(peer, gpu::stream)?, gpu::event()?);
    let gate = Gate::close(gpu.stream)?;
    ruin(&gpu)?;
    cu!(cuEventRecord(after, gpu.stream)).ok()?;
    cu!(cuStreamWaitEvent(theirs, after, 0)).ok()?;
    gate.open();
    cu!(cuStreamSynchronize(gpu.stream));
    cu!(cuCtxSetCurrent(peer)).ok()?;
    ask!("cuMemAlloc", cuMemAlloc_v2(OUT, 16));
    ask!("a stream that waited for the faulting one", cuStreamSynchronize(theirs));
    Ok(())
}
