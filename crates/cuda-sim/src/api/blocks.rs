//! Two functions that NVIDIA's driver lacks, by which an allocator tells the simulator its blocks.
//! They are not counted as driver calls, and no failure is injected into them.

use std::ops::Range;

use super::call::{Via, guard};
use crate::code::Code;
use crate::engine::Blocks;
use crate::process;

fn tell(start: u64, bytes: u64, change: impl FnOnce(&mut Blocks, Range<u64>)) -> Code {
    guard(|| {
        process::status()?;
        let end = start.checked_add(bytes).ok_or(Code::INVALID_VALUE)?;
        change(&mut Via::Address(start).world()?.lock().blocks, start..end);
        Ok(())
    })
}

pub extern "C" fn cudaSimBlockAllocated(start: u64, bytes: u64) -> Code {
    tell(start, bytes, Blocks::insert)
}

pub extern "C" fn cudaSimBlocksForgotten(start: u64, bytes: u64) -> Code {
    tell(start, bytes, |blocks, bytes| blocks.forget(&bytes))
}
