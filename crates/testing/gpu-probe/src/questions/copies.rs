//! Copies and fills.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;

use super::{Question, question};
use crate::driver::{OUT, cu};
use crate::gpu::{self, Gate, Gpu, pinned_word};
use crate::report::answer;

pub const QUESTIONS: &[Question] = &[
    question("copies", copies),
    question("fills", fills),
    question("copies out of bounds", out_of_bounds).unspecified().alone(),
    question("when a copy reads pinned memory", reads_pinned),
    question("when a copy writes pinned memory", writes_pinned),
    question("when a copy reads pageable memory", reads_pageable),
];

fn copies() -> Result<()> {
    let Gpu { memory, stream, context, .. } = Gpu::open()?;
    let word = pinned_word()?;
    ask!("zero bytes up", cuMemcpyHtoDAsync_v2(memory, word, 0, stream));
    ask!("zero bytes between nulls (unspecified)", cuMemcpyDtoDAsync_v2(0, 0, 0, stream));
    ask!("from null", cuMemcpyHtoDAsync_v2(memory, 0, 4, stream));
    ask!("to null", cuMemcpyHtoDAsync_v2(0, word, 4, stream));
    word.store(11, SeqCst);
    ask!("up, by the addresses alone", cuMemcpyAsync(memory, word, 4, stream));
    ask!("between odd addresses", cuMemcpyDtoDAsync_v2(memory + 9, memory, 3, stream));
    ask!(
        "a peer copy in one context",
        cuMemcpyPeerAsync(memory + 16, context, memory + 8, context, 4, stream)
    );
    answer("what arrived", gpu::read(memory + 16)?);
    answer("down, by the addresses alone", cu!(cuMemcpy(OUT, memory, 4)).ok()?);
    answer("between host addresses", cu!(cuMemcpy(OUT, word, 4)).ok()?);
    ask!("onto itself", cuMemcpyDtoD_v2(memory, memory, 4));
    ask!("overlapping (unspecified)", cuMemcpyDtoD_v2(memory + 4, memory, 16));
    Ok(())
}

fn fills() -> Result<()> {
    let Gpu { memory, stream, .. } = Gpu::open()?;
    ask!("no elements", cuMemsetD32Async(memory, 1, 0, stream));
    ask!("32 bits off their alignment", cuMemsetD32Async(memory + 2, 1, 1, stream));
    ask!("16 bits off their alignment", cuMemsetD16Async(memory + 1, 1, 1, stream));
    ask!("of null", cuMemsetD8Async(0, 1, 1, stream));
    ask!("of pageable memory (unspecified)", cuMemsetD8Async(gpu::pageable(16), 1, 1, stream));
    cu!(cuMemsetD32Async(memory, 0x0102_0304, 3, stream)).ok()?;
    cu!(cuMemsetD16Async(memory + 2, 0xaabb, 2, stream)).ok()?;
    cu!(cuMemsetD8Async(memory + 9, 0xcc, 2, stream)).ok()?;
    let words = (0..4).map(|word| gpu::read(memory + 4 * word));
    answer("counts are of elements", words.collect::<Result<Vec<_>>>()?);
    let word = pinned_word()?;
    cu!(cuMemsetD32_v2(word, 9, 1)).ok()?;
    answer("a blocking fill of pinned memory is done on return", word.load(SeqCst));
    Ok(())
}

/// The simulator's bounds are exact, and a driver's need not be.
fn out_of_bounds() -> Result<()> {
    let Gpu { stream, .. } = Gpu::open()?;
    let (small, large, host) = (gpu::allocate(100)?, gpu::allocate(4096)?, gpu::pageable(4096));
    ask!("a fill one byte over", cuMemsetD8Async(small, 0, 101, stream));
    ask!("an upload one byte over", cuMemcpyHtoDAsync_v2(small, host, 101, stream));
    ask!("a copy one byte over", cuMemcpyDtoDAsync_v2(large, small, 101, stream));
    ask!("the wait for them", cuStreamSynchronize(stream));
    cu!(cuMemFree_v2(small)).ok()?;
    ask!("a fill of freed memory", cuMemsetD8Async(small, 0, 1, stream));
    ask!("an upload from a device address", cuMemcpyHtoDAsync_v2(large, large + 8, 4, stream));
    Ok(())
}

fn reads_pinned() -> Result<()> {
    let (gpu, word) = (Gpu::open()?, pinned_word()?);
    let gate = Gate::close(gpu.stream)?;
    word.store(1, SeqCst);
    cu!(cuMemcpyHtoDAsync_v2(gpu.memory, word, 4, gpu.stream)).ok()?;
    word.store(2, SeqCst);
    gate.open();
    answer("1 if at the call, 2 if when its stream gets there (unspecified)", gpu.sum()?);
    Ok(())
}

fn writes_pinned() -> Result<()> {
    let (gpu, word) = (Gpu::open()?, pinned_word()?);
    gpu.add(gpu.stream, 3).ok()?;
    gpu.sum()?;
    let gate = Gate::close(gpu.stream)?;
    cu!(cuMemcpyDtoHAsync_v2(word, gpu.memory, 4, gpu.stream)).ok()?;
    answer("while its stream is stalled", word.load(SeqCst));
    gate.open();
    cu!(cuStreamSynchronize(gpu.stream)).ok()?;
    answer("after a wait", word.load(SeqCst));
    Ok(())
}

fn reads_pageable() -> Result<()> {
    let (gpu, word) = (Gpu::open()?, std::sync::atomic::AtomicU32::new(1));
    let gate = Gate::close(gpu.stream)?;
    gate.blocks(|| cu!(cuMemcpyHtoDAsync_v2(gpu.memory, &word, 4, gpu.stream)).ok())?;
    word.store(2, SeqCst);
    gate.open();
    answer("1 if before the call returns", gpu.sum()?);
    Ok(())
}
