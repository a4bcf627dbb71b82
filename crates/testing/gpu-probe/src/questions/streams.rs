//! Streams, events and host functions.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;

use super::{Question, question};
use crate::driver::{OUT, cu};
use crate::gpu::{self, Gate, Gpu, NON_BLOCKING, event, host_function, pinned_word, record};
use crate::report::answer;

pub const QUESTIONS: &[Question] = &[
    question("streams", streams),
    question("events", events),
    question("pending work", pending),
    question("what a wait for an event waits for", snapshots),
    question("the legacy stream waits for blocking streams", || legacy(false)),
    question("blocking streams wait for the legacy stream", || legacy(true)),
    question("per-thread streams", per_thread),
    question("destroying what is pending", destroying),
    question("waiting on a word", waiting_on_a_word),
    question("host functions", host_functions),
    question("host functions of two streams", two_host_functions).unspecified(),
    question("driver calls in a host function", calls_in_a_host_function).unspecified(),
    question("a destroyed stream", destroyed_stream).unspecified(),
    question("a destroyed event", destroyed_event).unspecified(),
];

fn streams() -> Result<()> {
    let Gpu { stream, context, .. } = Gpu::open()?;
    ask!("unknown flags", cuStreamCreate(OUT, 0x100));
    ask!("a null result", cuStreamCreate(0, 0));
    answer("its flags", cu!(cuStreamGetFlags(stream, OUT)).ok()?);
    answer("its priority", cu!(cuStreamGetPriority(stream, OUT)).ok()?);
    answer("the null stream's flags", cu!(cuStreamGetFlags(0, OUT)).ok()?);
    answer("the null stream's context", cu!(cuStreamGetCtx(0, OUT)).ok()? == context);
    ask!("its device", cuStreamGetDevice(stream, OUT));
    ask!("its id", cuStreamGetId(stream, OUT));
    let range = cu!(cuCtxGetStreamPriorityRange(OUT, OUT)).results;
    let priority = |asked: i32| {
        let stream = cu!(cuStreamCreateWithPriority(OUT, NON_BLOCKING, asked)).ok()?;
        cu!(cuStreamGetPriority(stream, OUT)).ok()
    };
    answer("priorities are clamped to the range", [priority(1000)?, priority(-1000)?] == range);
    ask!("querying an idle one", cuStreamQuery(stream));
    ask!("querying the legacy stream", cuStreamQuery(1));
    ask!("querying the per-thread stream", cuStreamQuery(2));
    ask!("destroying the null stream", cuStreamDestroy_v2(0));
    Ok(())
}

fn events() -> Result<()> {
    const DISABLE_TIMING: u32 = 2;
    const INTERPROCESS: u32 = 4;
    let Gpu { stream, .. } = Gpu::open()?;
    ask!("unknown flags", cuEventCreate(OUT, 0x100));
    ask!("timed and shared between processes", cuEventCreate(OUT, INTERPROCESS));
    let (never, timed) = (event()?, record(stream)?);
    ask!("querying one never recorded", cuEventQuery(never));
    ask!("the host waiting for it", cuEventSynchronize(never));
    ask!("a stream waiting for it", cuStreamWaitEvent(stream, never, 0));
    ask!("waiting with unknown flags", cuStreamWaitEvent(stream, timed, 0x100));
    ask!("an external record outside capture", cuEventRecordWithFlags(event()?, stream, 1));
    ask!("an external wait outside capture", cuStreamWaitEvent(stream, timed, 1));
    let untimed = cu!(cuEventCreate(OUT, DISABLE_TIMING)).ok()?;
    cu!(cuEventRecord(untimed, stream)).ok()?;
    cu!(cuStreamSynchronize(stream)).ok()?;
    ask!("timing one never recorded", cuEventElapsedTime(OUT, timed, never));
    ask!("timing one without timing", cuEventElapsedTime(OUT, timed, untimed));
    answer("from one to itself", cu!(cuEventElapsedTime(OUT, timed, timed)).ok()?);
    let later = record(stream)?;
    cu!(cuEventSynchronize(later)).ok()?;
    let backwards = f32::from_bits(cu!(cuEventElapsedTime(OUT, later, timed)).ok()? as u32);
    answer("backwards is negative", backwards < 0.0);
    Ok(())
}

fn pending() -> Result<()> {
    let Gpu { stream, .. } = Gpu::open()?;
    let (before, after) = (record(stream)?, event()?);
    cu!(cuEventSynchronize(before)).ok()?;
    let gate = Gate::close(stream)?;
    cu!(cuEventRecord(after, stream)).ok()?;
    ask!("querying its stream", cuStreamQuery(stream));
    ask!("querying an event after it", cuEventQuery(after));
    ask!("querying an event before it", cuEventQuery(before));
    ask!("timing it", cuEventElapsedTime(OUT, before, after));
    ask!("querying the legacy stream", cuStreamQuery(0));
    gate.open();
    ask!("waiting for it", cuEventSynchronize(after));
    ask!("querying its stream at the end", cuStreamQuery(stream));
    Ok(())
}

fn snapshots() -> Result<()> {
    let (gpu, waiter, idle, event) = (Gpu::open()?, gpu::stream()?, gpu::stream()?, event()?);
    let gate = Gate::close(gpu.stream)?;
    cu!(cuEventRecord(event, gpu.stream)).ok()?;
    cu!(cuStreamWaitEvent(waiter, event, 0)).ok()?;
    cu!(cuEventRecord(event, idle)).ok()?;
    gpu.add(waiter, 1).ok()?;
    answer("the record that it held then", gate.blocks(|| cu!(cuStreamSynchronize(waiter)).ok())?);
    Ok(())
}

fn legacy(is_stalled: bool) -> Result<()> {
    let (gpu, blocking) = (Gpu::open()?, cu!(cuStreamCreate(OUT, 0)).ok()?);
    let (stalled, other) = if is_stalled { (0, blocking) } else { (blocking, 0) };
    let gate = Gate::close(stalled)?;
    ask!("querying the other before it has work (unspecified)", cuStreamQuery(other));
    gpu.add(other, 1).ok()?;
    answer("it waits", gate.blocks(|| cu!(cuStreamSynchronize(other)).ok())?);
    Ok(())
}

fn per_thread() -> Result<()> {
    const PER_THREAD: u64 = 2;
    let gpu = Gpu::open()?;
    let _gate = Gate::close(PER_THREAD)?;
    ask!("the null stream in a per-thread form", cuStreamQuery_ptsz(0));
    answer(
        "on another thread",
        gpu::on_another_thread(gpu.context, || cu!(cuStreamQuery_ptsz(0)).code),
    );
    Ok(())
}

fn destroying() -> Result<()> {
    let (gpu, event) = (Gpu::open()?, event()?);
    let gate = Gate::close(gpu.stream)?;
    gpu.add(gpu.stream, 5).ok()?;
    cu!(cuEventRecord(event, gpu.stream)).ok()?;
    answer("an event blocks", gate.blocks(|| cu!(cuEventDestroy_v2(event)).ok())?);
    answer("a stream blocks", gate.blocks(|| cu!(cuStreamDestroy_v2(gpu.stream)).ok())?);
    gate.open();
    answer("its work is still done", gpu.sum()?);
    Ok(())
}

fn waiting_on_a_word() -> Result<()> {
    let (Gpu { stream, .. }, word) = (Gpu::open()?, pinned_word()?);
    let address = crate::driver::address_of(word);
    ask!("off its alignment", cuStreamWaitValue32_v2(stream, address + 1, 0, 0));
    ask!("an unknown condition", cuStreamWaitValue32_v2(stream, word, 0, 9));
    for (condition, flags, value, closed, open) in [
        ("at least, cyclically", 0, u32::MAX, u32::MAX - 1, 1),
        ("equal", 1, 5, 6, 5),
        ("and", 2, 6, 9, 2),
        ("nor", 3, !6, 6, 2),
    ] {
        word.store(closed, SeqCst);
        let queued = cu!(cuStreamWaitValue32_v2(stream, word, value, flags)).code;
        let while_closed = cu!(cuStreamQuery(stream)).code;
        word.store(open, SeqCst);
        answer(condition, [queued, while_closed, cu!(cuStreamSynchronize(stream)).code]);
    }
    Ok(())
}

fn host_functions() -> Result<()> {
    let (gpu, word) = (Gpu::open()?, pinned_word()?);
    ask!("a null function", cuLaunchHostFunc(gpu.stream, 0, 0));
    ask!("a null callback", cuStreamAddCallback(gpu.stream, 0, 0, 0));
    let (sender, statuses) = mpsc::channel();
    let (store, caller) = (gpu.kernel(c"store")?, std::thread::current().id());
    let address = crate::driver::address_of(word);
    gpu::launch(store, gpu.stream, address, 3).ok()?;
    host_function(gpu.stream, move || {
        answer("it sees earlier work", word.swap(4, SeqCst));
        answer("it runs on another thread", std::thread::current().id() != caller);
    })
    .ok()?;
    cu!(cuMemcpyHtoDAsync_v2(gpu.memory, word, 4, gpu.stream)).ok()?;
    gpu::callback(gpu.stream, move |status| sender.send(status).unwrap_or_default()).ok()?;
    answer("later work sees it", gpu.sum()?);
    answer("the statuses that a callback got", Vec::from_iter(statuses.try_iter()));
    Ok(())
}

fn two_host_functions() -> Result<()> {
    let (gpu, other) = (Gpu::open()?, gpu::stream()?);
    let ((started, first), (ran, second)) = (mpsc::channel(), mpsc::channel());
    host_function(gpu.stream, move || {
        started.send(()).unwrap_or_default();
        answer("they run at the same time", second.recv_timeout(Duration::from_secs(1)).is_ok());
    })
    .ok()?;
    first.recv()?;
    host_function(other, move || ran.send(()).unwrap_or_default()).ok()?;
    gpu.sum().map(drop)
}

fn calls_in_a_host_function() -> Result<()> {
    let (gpu, other) = (Gpu::open()?, gpu::stream()?);
    let event = event()?;
    host_function(gpu.stream, move || {
        ask!("cuCtxGetCurrent", cuCtxGetCurrent(OUT));
        ask!("cuStreamQuery", cuStreamQuery(other));
        ask!("cuEventDestroy", cuEventDestroy_v2(event));
    })
    .ok()?;
    gpu.sum().map(drop)
}

fn destroyed_stream() -> Result<()> {
    let Gpu { stream, .. } = Gpu::open()?;
    cu!(cuStreamDestroy_v2(stream)).ok()?;
    ask!("cuStreamQuery", cuStreamQuery(stream));
    answer("a new one has its handle", gpu::stream()? == stream);
    Ok(())
}

fn destroyed_event() -> Result<()> {
    gpu::bind(0)?;
    let destroyed = event()?;
    cu!(cuEventDestroy_v2(destroyed)).ok()?;
    ask!("cuEventQuery", cuEventQuery(destroyed));
    answer("a new one has its handle", event()? == destroyed);
    Ok(())
}
