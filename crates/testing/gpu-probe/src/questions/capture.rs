//! Stream capture and graphs.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;

use super::{Question, pages, question};
use crate::driver::{OUT, Reply, cu};
use crate::gpu::{self, Gpu, on_another_thread, record};
use crate::report::answer;

pub const QUESTIONS: &[Question] = &[
    question("beginning and ending a capture", beginning_and_ending),
    question("a spoiled capture", spoiled),
    question("forks of a capture", forks),
    question("replaying a graph", replaying),
    question("calls on a capturing stream", calls_on_the_stream),
    question("calls beside a global capture", || calls_beside(GLOBAL, Caller::Same)),
    question("calls on another thread beside a global capture", || {
        calls_beside(GLOBAL, Caller::Other)
    }),
    question("calls in relaxed mode beside a global capture", || {
        calls_beside(GLOBAL, Caller::Relaxed)
    }),
    question("calls beside a thread-local capture", || calls_beside(THREAD_LOCAL, Caller::Same)),
    question("calls on another thread beside a thread-local capture", || {
        calls_beside(THREAD_LOCAL, Caller::Other)
    }),
    question("calls beside a relaxed capture", || calls_beside(RELAXED, Caller::Same)),
];

const GLOBAL: u32 = 0;
const THREAD_LOCAL: u32 = 1;
const RELAXED: u32 = 2;

fn begin(stream: u64, mode: u32) -> Result<u64> {
    cu!(cuStreamBeginCapture_v2(stream, mode)).ok().map(|_| stream)
}

fn end(stream: u64) -> Reply {
    cu!(cuStreamEndCapture(stream, OUT))
}

fn status(stream: u64) -> Result<u64> {
    cu!(cuStreamIsCapturing(stream, OUT)).ok()
}

/// Answers with the code of `call`, and with that of ending the capture that it was made under.
fn during(label: &str, stream: u64, mode: u32, call: impl FnOnce() -> Result<Reply>) -> Result<()> {
    begin(stream, mode)?;
    answer(label, [call()?.code, end(stream).code]);
    Ok(())
}

fn beginning_and_ending() -> Result<()> {
    let Gpu { stream, context, .. } = Gpu::open()?;
    ask!("on the legacy stream", cuStreamBeginCapture_v2(0, GLOBAL));
    ask!("in an unknown mode", cuStreamBeginCapture_v2(stream, 9));
    answer("ending without beginning", end(stream).code);
    during("beginning twice", stream, GLOBAL, || Ok(cu!(cuStreamBeginCapture_v2(stream, GLOBAL))))?;
    answer("the status before, during", [status(stream)?, status(begin(stream, GLOBAL)?)?]);
    let [status, id] = cu!(cuStreamGetCaptureInfo(stream, OUT, OUT)).results;
    answer("its status, and whether it has an id", (status, id != 0));
    answer("an empty capture gives a graph", end(stream).ok()? != 0);
    answer("a thread's first mode", cu!(cuThreadExchangeStreamCaptureMode(OUT)).ok()?);
    for (label, mode) in
        [("ending a relaxed one on another thread", RELAXED), ("ending on another thread", GLOBAL)]
    {
        let stream = gpu::stream()?;
        during(label, stream, mode, || Ok(on_another_thread(context, || end(stream))))?;
    }
    Ok(())
}

fn spoiled() -> Result<()> {
    let gpu = Gpu::open()?;
    begin(gpu.stream, GLOBAL)?;
    cu!(cuStreamSynchronize(gpu.stream));
    answer("its status", status(gpu.stream)?);
    answer("a launch", gpu.add(gpu.stream, 1).code);
    let ended = end(gpu.stream);
    answer("ending it, and its graph", (ended.code, ended.results[0]));
    answer("the stream afterwards", (gpu.add(gpu.stream, 2).code, gpu.sum()?));
    Ok(())
}

fn forks() -> Result<()> {
    let gpu = Gpu::open()?;
    let wait = |waiter: u64, stream| Ok(cu!(cuStreamWaitEvent(waiter, record(stream)?, 0)));
    let fresh = || anyhow::Ok((gpu::stream()?, gpu::stream()?));
    let (origin, fork) = fresh()?;
    during("joined again", origin, RELAXED, || {
        wait(fork, origin)?.ok()?;
        answer("the fork's status", status(fork)?);
        gpu.add(fork, 1).ok()?;
        wait(origin, fork)
    })?;
    answer("the fork's status at the end", status(fork)?);
    let (origin, fork) = fresh()?;
    during("left with work", origin, RELAXED, || wait(fork, origin).map(|_| gpu.add(fork, 1)))?;
    let (origin, fork) = fresh()?;
    during("left with no work", origin, RELAXED, || wait(fork, origin))?;
    let (origin, fork) = fresh()?;
    during("ended on the fork", origin, RELAXED, || wait(fork, origin).map(|_| end(fork)))?;
    let (origin, other) = fresh()?;
    during("waiting for work outside", origin, RELAXED, || {
        gpu.add(other, 1).ok().and(wait(origin, other))
    })?;
    let (origin, other) = fresh()?;
    during("waiting for another capture", origin, RELAXED, || {
        wait(origin, begin(other, RELAXED)?)
    })?;
    answer("ending that other capture", end(other).code);
    let origin = gpu::stream()?;
    during("the legacy stream as a fork", origin, RELAXED, || wait(0, origin))?;
    let blocking = cu!(cuStreamCreate(OUT, 0)).ok()?;
    during("the legacy stream beside a blocking one", blocking, RELAXED, || Ok(gpu.add(0, 1)))?;
    during("its status there", blocking, RELAXED, || Ok(cu!(cuStreamIsCapturing(0, OUT))))
}

fn replaying() -> Result<()> {
    let (gpu, word, calls) = (Gpu::open()?, gpu::pinned_word()?, gpu::pinned_word()?);
    let stream = begin(gpu.stream, RELAXED)?;
    gpu.add(stream, 3).ok()?;
    cu!(cuMemcpyDtoHAsync_v2(word, gpu.memory, 4, stream)).ok()?;
    gpu::host_function(stream, move || calls.store(calls.load(SeqCst) + 1, SeqCst)).ok()?;
    let event = record(stream)?;
    let graph = end(stream).ok()?;
    answer("the sum after capturing", gpu.sum()?);
    ask!("querying an event of an ended capture", cuEventQuery(event));
    let executable = cu!(cuGraphInstantiateWithFlags(OUT, graph, 0)).ok()?;
    ask!("destroying the graph first", cuGraphDestroy(graph));
    ask!("uploading", cuGraphUpload(executable, stream));
    for stream in [stream, gpu::stream()?] {
        cu!(cuGraphLaunch(executable, stream)).ok()?;
    }
    answer(
        "sum, download and host calls after two launches",
        [gpu.sum()?, word.load(SeqCst), calls.load(SeqCst)],
    );
    during("a launch during capture", stream, RELAXED, || {
        Ok(cu!(cuGraphLaunch(executable, stream)))
    })?;
    let gate = gpu::Gate::close(stream)?;
    gate.blocks(|| cu!(cuGraphLaunch(executable, stream)).ok())?;
    answer(
        "destroying a pending one blocks",
        gate.blocks(|| cu!(cuGraphExecDestroy(executable)).ok())?,
    );
    gate.open();
    answer("its work is still done", gpu.sum()?);
    Ok(())
}

fn calls_on_the_stream() -> Result<()> {
    let (gpu, word, pageable) = (Gpu::open()?, gpu::pinned_word()?, gpu::pageable(16));
    let (memory, stream) = (gpu.memory, gpu.stream);
    let ask = |label, call: &dyn Fn() -> Result<Reply>| during(label, stream, RELAXED, call);
    ask("cuStreamQuery", &|| Ok(cu!(cuStreamQuery(stream))))?;
    ask("cuStreamSynchronize", &|| Ok(cu!(cuStreamSynchronize(stream))))?;
    ask("cuEventQuery", &|| Ok(cu!(cuEventQuery(record(stream)?))))?;
    ask("cuEventSynchronize", &|| Ok(cu!(cuEventSynchronize(record(stream)?))))?;
    ask("a stream callback", &|| Ok(gpu::callback(stream, drop)))?;
    ask("a host function", &|| Ok(gpu::host_function(stream, || ())))?;
    ask("a fill", &|| Ok(cu!(cuMemsetD32Async(memory, 0, 1, stream))))?;
    ask("a pinned upload", &|| Ok(cu!(cuMemcpyHtoDAsync_v2(memory, word, 4, stream))))?;
    ask("a pageable upload", &|| Ok(cu!(cuMemcpyHtoDAsync_v2(memory, pageable, 4, stream))))?;
    ask("a pageable download", &|| Ok(cu!(cuMemcpyDtoHAsync_v2(pageable, memory, 4, stream))))?;
    ask("a wait on a word", &|| Ok(cu!(cuStreamWaitValue32_v2(stream, word, 0, 1))))?;
    ask("a wait for an event never recorded", &|| {
        Ok(cu!(cuStreamWaitEvent(stream, gpu::event()?, 0)))
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Caller {
    Same,
    Other,
    /// The capturing thread, with its own mode set to relaxed.
    Relaxed,
}

/// Makes calls that do not name the capturing stream.
fn calls_beside(mode: u32, caller: Caller) -> Result<()> {
    let (gpu, idle) = (pages::open()?, gpu::stream()?);
    let (event, host) = (record(idle)?, gpu::pageable(4096));
    let (device, pinned) = (gpu::allocate(16)?, cu!(cuMemAllocHost_v2(OUT, 16)).ok()?);
    let ((mapped, _), (unmapped, _)) = (pages::map_page()?, pages::map_page()?);
    let (reserved, handle) = (pages::reserve(pages::PAGE)?, pages::create(pages::PAGE).ok()?);
    let module = gpu::load(gpu::KERNELS).ok()?;
    gpu.sum()?;
    if caller == Caller::Relaxed {
        cu!(cuThreadExchangeStreamCaptureMode(&mut { RELAXED })).ok()?;
    }
    let ask = |label, call: &(dyn Fn() -> Reply + Sync)| {
        during(label, gpu.stream, mode, || {
            Ok(if caller == Caller::Other { on_another_thread(gpu.context, call) } else { call() })
        })
    };
    ask("cuMemAlloc", &|| cu!(cuMemAlloc_v2(OUT, 16)))?;
    ask("cuMemFree", &|| cu!(cuMemFree_v2(device)))?;
    ask("cuMemHostAlloc", &|| cu!(cuMemHostAlloc(OUT, 16, 0)))?;
    ask("cuMemFreeHost", &|| cu!(cuMemFreeHost(pinned)))?;
    ask("cuMemHostRegister", &|| cu!(cuMemHostRegister_v2(host, 4096, 0)))?;
    ask("cuMemGetInfo", &|| cu!(cuMemGetInfo_v2(OUT, OUT)))?;
    ask("cuMemCreate", &|| pages::create(pages::PAGE))?;
    ask("cuMemMap", &|| cu!(cuMemMap(reserved, pages::PAGE, 0, handle, 0)))?;
    ask("cuMemSetAccess", &|| pages::set_access(mapped, pages::PAGE, pages::READ_WRITE))?;
    ask("cuMemUnmap", &|| cu!(cuMemUnmap(unmapped, pages::PAGE)))?;
    ask("cuStreamCreate", &|| cu!(cuStreamCreate(OUT, gpu::NON_BLOCKING)))?;
    ask("cuEventCreate", &|| cu!(cuEventCreate(OUT, 0)))?;
    ask("cuEventQuery", &|| cu!(cuEventQuery(event)))?;
    ask("cuEventSynchronize", &|| cu!(cuEventSynchronize(event)))?;
    ask("cuStreamQuery", &|| cu!(cuStreamQuery(idle)))?;
    ask("cuStreamSynchronize", &|| cu!(cuStreamSynchronize(idle)))?;
    ask("cuCtxSynchronize", &|| cu!(cuCtxSynchronize()))?;
    ask("cuModuleLoadData", &|| gpu::load(gpu::KERNELS))?;
    ask("cuModuleGetFunction", &|| cu!(cuModuleGetFunction(OUT, gpu.module, c"store")))?;
    ask("cuModuleUnload", &|| cu!(cuModuleUnload(module)))?;
    ask("a launch on another stream", &|| gpu.add(idle, 1))?;
    ask("a launch on the legacy stream", &|| gpu.add(0, 1))
}
