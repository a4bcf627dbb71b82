//! Which calls wait while a stream is stalled.

use anyhow::Result;

use super::pages::{self, PAGE, READ_WRITE};
use super::{Latitude, Question, question};
use crate::driver::{OUT, Reply, cu};
use crate::gpu::{self, Gate, Gpu, KERNELS};
use crate::report::answer;

pub const QUESTIONS: &[Question] = &[
    question("whether queueing blocks", queueing),
    question("whether waits block", waits),
    question("whether allocating blocks", allocating),
    question("whether cuMemFree blocks", || {
        blocks(|_| gpu::allocate(PAGE), |address| cu!(cuMemFree_v2(address)))
    })
    .or_in_mode("blocking-free"),
    question("whether cuMemFreeHost blocks", || {
        blocks(|_| cu!(cuMemAllocHost_v2(OUT, PAGE)).ok(), |address| cu!(cuMemFreeHost(address)))
    })
    .or_in_mode("blocking-free"),
    question("whether cuMemHostUnregister blocks", || {
        let address = gpu::pageable(4096);
        blocks(
            |_| cu!(cuMemHostRegister_v2(address, 4096, 0)).ok(),
            |_| cu!(cuMemHostUnregister(address)),
        )
    })
    .or_in_mode("blocking-free"),
    question("whether cuModuleUnload blocks", || {
        blocks(|_| gpu::load(KERNELS).ok(), |module| cu!(cuModuleUnload(module)))
    })
    .or_in_mode("blocking-free"),
    question("whether cuMemSetAccess blocks", || {
        blocks(mapped_page, |address| pages::set_access(address, PAGE, READ_WRITE))
    })
    .or_in_mode("blocking-mapping"),
    question("whether cuMemUnmap blocks", || {
        let accessible = |gpu: &Gpu| {
            let address = mapped_page(gpu)?;
            pages::set_access(address, PAGE, READ_WRITE).ok().map(|_| address)
        };
        blocks(accessible, |address| cu!(cuMemUnmap(address, PAGE)))
    })
    .or_in_mode("blocking-mapping"),
    question("whether cuModuleLoadData blocks", || blocks(|_| Ok(0), |_| gpu::load(KERNELS)))
        .or_in_mode("blocking-load"),
    question("whether a first cuModuleGetFunction blocks", || {
        blocks(|gpu| Ok(gpu.module), |module| cu!(cuModuleGetFunction(OUT, module, c"store")))
    })
    .or_in_mode("blocking-load"),
    question("whether a small pageable upload blocks", || pageable_upload(4))
        .or_in_mode("blocking-pageable-copy"),
    question("whether a large pageable upload blocks", || pageable_upload(16 << 20))
        .or_in_mode("blocking-pageable-copy"),
    question("whether a pageable download blocks", || {
        blocks(
            |gpu| Ok((gpu.memory, gpu.stream)),
            |(memory, stream)| cu!(cuMemcpyDtoHAsync_v2(OUT, memory, 4, stream)),
        )
    })
    .unspecified(),
    question("whether a stalled stream holds up one other", || holds_up(1))
        .or_in_mode("shared-queue"),
    question("whether a stalled stream holds up any of 64 others", || holds_up(64))
        .or_in_mode("shared-queue"),
    Question {
        latitude: Latitude::Mode("CUDA_SIM_QUEUE_DEPTH", "1024"),
        ..question("whether a stream's queue fills", queue_fills)
    },
];

/// Stalls a stream after `prepare`, and answers whether `call` then waits for it.
fn blocks<T>(prepare: impl FnOnce(&Gpu) -> Result<T>, call: impl FnOnce(T) -> Reply) -> Result<()> {
    let gpu = Gpu::open()?;
    let prepared = prepare(&gpu)?;
    let gate = Gate::close(gpu.stream)?;
    answer("it blocks", gate.blocks(|| call(prepared).ok())?);
    Ok(())
}

/// Answers whether `call` waits for a stream that is stalled for it alone.
fn each(label: &str, stream: u64, call: impl FnOnce() -> Reply) -> Result<()> {
    let gate = Gate::close(stream)?;
    answer(label, gate.blocks(|| call().ok())?);
    gate.open();
    cu!(cuCtxSynchronize()).ok().map(drop)
}

fn mapped_page(_: &Gpu) -> Result<u64> {
    gpu::require(gpu::attribute(102)? == 1, "virtual memory")?;
    Ok(pages::map_page()?.0)
}

fn queueing() -> Result<()> {
    let (gpu, word, event) = (Gpu::open()?, gpu::pinned_word()?, gpu::event()?);
    let context = gpu.context;
    let (memory, stream, other, store) =
        (gpu.memory, gpu.stream, gpu::stream()?, gpu.kernel(c"store")?);
    each("a launch", stream, || gpu.add(stream, 1))?;
    each("a kernel's first launch", stream, || gpu::launch(store, stream, memory, 1))?;
    each("a fill", stream, || cu!(cuMemsetD32Async(memory, 0, 1, stream)))?;
    each("a pinned upload", stream, || cu!(cuMemcpyHtoDAsync_v2(memory, word, 4, stream)))?;
    each("a pinned download", stream, || cu!(cuMemcpyDtoHAsync_v2(word, memory, 4, stream)))?;
    each("a copy on the device", stream, || {
        cu!(cuMemcpyDtoDAsync_v2(memory + 8, memory, 4, stream))
    })?;
    each("a record", stream, || cu!(cuEventRecord(event, stream)))?;
    each("a wait for an event", stream, || cu!(cuStreamWaitEvent(other, event, 0)))?;
    each("a host function", stream, || gpu::host_function(stream, || ()))?;
    each("a stream callback", stream, || gpu::callback(stream, drop))?;
    each("cuMemsetD32", 0, || cu!(cuMemsetD32_v2(memory, 0, 1)))?;
    each("cuMemcpyPeer", 0, || cu!(cuMemcpyPeer(memory + 8, context, memory, context, 4)))?;
    each("cuMemcpyDtoD", 0, || cu!(cuMemcpyDtoD_v2(memory + 8, memory, 4)))
}

fn waits() -> Result<()> {
    let (Gpu { stream, memory, .. }, word) = (Gpu::open()?, gpu::pinned_word()?);
    each("cuCtxSynchronize", stream, || cu!(cuCtxSynchronize()))?;
    each("cuMemcpyHtoD from pinned memory", 0, || cu!(cuMemcpyHtoD_v2(memory, word, 4)))?;
    each("cuMemcpyDtoH", 0, || cu!(cuMemcpyDtoH_v2(word, memory, 4)))
}

/// The simulator has no mode in which these block.
fn allocating() -> Result<()> {
    let Gpu { stream, .. } = pages::open()?;
    let (address, handle) = (pages::reserve(PAGE)?, pages::create(PAGE).ok()?);
    let (spare, host) = (pages::create(PAGE).ok()?, gpu::pageable(4096));
    each("cuMemAlloc", stream, || cu!(cuMemAlloc_v2(OUT, 16 * PAGE)))?;
    each("cuMemHostAlloc", stream, || cu!(cuMemHostAlloc(OUT, 2 * PAGE, 0)))?;
    each("cuMemHostRegister", stream, || cu!(cuMemHostRegister_v2(host, 4096, 0)))?;
    each("cuMemAddressReserve", stream, || cu!(cuMemAddressReserve(OUT, PAGE, 0, 0, 0)))?;
    each("cuMemCreate", stream, || pages::create(PAGE))?;
    each("cuMemMap", stream, || cu!(cuMemMap(address, PAGE, 0, handle, 0)))?;
    each("cuMemRelease", stream, || cu!(cuMemRelease(spare)))?;
    each("cuMemGetInfo", stream, || cu!(cuMemGetInfo_v2(OUT, OUT)))?;
    each("cuStreamCreate", stream, || cu!(cuStreamCreate(OUT, gpu::NON_BLOCKING)))?;
    each("cuEventCreate", stream, || cu!(cuEventCreate(OUT, 0)))
}

fn pageable_upload(bytes: u64) -> Result<()> {
    let host = gpu::pageable(bytes as usize);
    blocks(
        |gpu| Ok((gpu::allocate(bytes)?, gpu.stream)),
        |(memory, stream)| cu!(cuMemcpyHtoDAsync_v2(memory, host, bytes, stream)),
    )
}

fn holds_up(streams: usize) -> Result<()> {
    let gpu = Gpu::open()?;
    let others = (0..streams).map(|_| gpu::stream()).collect::<Result<Vec<_>>>()?;
    let gate = Gate::close(gpu.stream)?;
    gpu.add(gpu.stream, 1).ok()?;
    let mut first = None;
    for (index, &other) in others.iter().enumerate() {
        let run = || {
            cu!(cuMemsetD32Async(gpu.memory + 4, 0, 1, other))
                .ok()
                .and(cu!(cuStreamSynchronize(other)).ok())
        };
        if first.is_none() && gate.blocks(run)? {
            first = Some(index);
        }
    }
    answer("it does", first.is_some());
    answer("the first that it holds up (unspecified)", first);
    Ok(())
}

fn queue_fills() -> Result<()> {
    const ROUND: usize = 64;
    let gpu = Gpu::open()?;
    let gate = Gate::close(gpu.stream)?;
    let mut accepted = None;
    for round in 0..64 {
        if gate.blocks(|| (0..ROUND).try_for_each(|_| gpu.add(gpu.stream, 1).ok().map(drop)))? {
            accepted = Some(round * ROUND);
            break;
        }
    }
    answer("within 4096 launches", accepted.is_some());
    answer("after about this many (unspecified)", accepted);
    Ok(())
}
