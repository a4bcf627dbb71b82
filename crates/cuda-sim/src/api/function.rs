//! A kernel's attributes and occupancy.

use super::call::{Call, Via, enter};
use super::device::{
    ARCHITECTURE, BLOCKS_PER_MULTIPROCESSOR, MAX_THREADS_PER_BLOCK, MULTIPROCESSORS,
    SHARED_PER_BLOCK_OPT_IN, SHARED_PER_MULTIPROCESSOR, THREADS_PER_MULTIPROCESSOR, WARP,
};
use super::header::*;
use super::pointer::Out;
use crate::code::{Code, Result, valid};
use crate::engine::Function;
use crate::handle::Handle;

impl Call<'_> {
    pub(super) fn function(&mut self, handle: Handle) -> Result<Function> {
        let function =
            self.functions.get(&handle).cloned().ok_or_else(|| self.stale("function", handle))?;
        self.bound(function.context)?;
        Ok(function)
    }
}

impl Function {
    pub(super) fn max_threads(&self) -> u32 {
        self.signature
            .max_threads
            .map_or(MAX_THREADS_PER_BLOCK, |max| max.min(MAX_THREADS_PER_BLOCK))
    }

    /// How many blocks fit on a multiprocessor. Registers are not modelled.
    fn resident_blocks(&self, threads: u32, dynamic_shared: u64) -> u32 {
        if threads > self.max_threads() || dynamic_shared > self.max_dynamic_shared.into() {
            return 0;
        }
        let shared = self.signature.static_shared + dynamic_shared as u32;
        let by_threads = THREADS_PER_MULTIPROCESSOR / threads.next_multiple_of(WARP);
        by_threads.min(SHARED_PER_MULTIPROCESSOR / shared.max(1)).min(BLOCKS_PER_MULTIPROCESSOR)
    }
}

pub extern "C" fn cuFuncGetAttribute(value: Out<i32>, attribute: u32, function: Handle) -> Code {
    enter("cuFuncGetAttribute", Via::Handle(function), |call| {
        let function = call.function(function)?;
        value.put(match attribute {
            CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => function.max_threads() as i32,
            CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES => function.signature.static_shared as i32,
            CU_FUNC_ATTRIBUTE_NUM_REGS => 32,
            CU_FUNC_ATTRIBUTE_PTX_VERSION | CU_FUNC_ATTRIBUTE_BINARY_VERSION => ARCHITECTURE as i32,
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => function.max_dynamic_shared as i32,
            CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => -1,
            CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES
            | CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES
            | CU_FUNC_ATTRIBUTE_CACHE_MODE_CA
            | CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET
                ..=CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE => 0,
            _ => return Err(Code::INVALID_VALUE),
        })
    })
}

pub extern "C" fn cuFuncSetAttribute(handle: Handle, attribute: u32, value: i32) -> Code {
    enter("cuFuncSetAttribute", Via::Handle(handle), |call| {
        let room =
            SHARED_PER_BLOCK_OPT_IN.saturating_sub(call.function(handle)?.signature.static_shared);
        match attribute {
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                let bytes = u32::try_from(value)
                    .ok()
                    .filter(|&bytes| bytes <= room)
                    .ok_or(Code::INVALID_VALUE)?;
                call.functions
                    .entry(handle)
                    .and_modify(|function| function.max_dynamic_shared = bytes);
                Ok(())
            }
            CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => {
                valid((-1..=100).contains(&value))
            }
            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH
                ..=CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE => {
                Err(call.lacks("thread block clusters"))
            }
            _ => Err(Code::INVALID_VALUE),
        }
    })
}

/// The preference is a hint, and the simulator has no cache.
pub extern "C" fn cuFuncSetCacheConfig(function: Handle, preference: u32) -> Code {
    enter("cuFuncSetCacheConfig", Via::Handle(function), |call| {
        call.function(function).and(valid(preference <= CU_FUNC_CACHE_PREFER_EQUAL))
    })
}

pub extern "C" fn cuFuncGetParamInfo(
    function: Handle,
    index: usize,
    offset: Out<usize>,
    size: Out<usize>,
) -> Code {
    enter("cuFuncGetParamInfo", Via::Handle(function), |call| {
        let function = call.function(function)?;
        let parameter = function.signature.layout.get(index).ok_or(Code::INVALID_VALUE)?;
        size.put_if_wanted(parameter.len());
        offset.put(parameter.start)
    })
}

fn active_blocks(
    name: &'static str,
    blocks: Out<u32>,
    function: Handle,
    threads: i32,
    shared: u64,
) -> Code {
    enter(name, Via::Handle(function), |call| {
        valid(threads > 0)?;
        blocks.put(call.function(function)?.resident_blocks(threads as u32, shared))
    })
}

pub extern "C" fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
    blocks: Out<u32>,
    function: Handle,
    threads: i32,
    shared: u64,
) -> Code {
    active_blocks("cuOccupancyMaxActiveBlocksPerMultiprocessor", blocks, function, threads, shared)
}

pub extern "C" fn cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    blocks: Out<u32>,
    function: Handle,
    threads: i32,
    shared: u64,
    _flags: u32,
) -> Code {
    active_blocks(
        "cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
        blocks,
        function,
        threads,
        shared,
    )
}

/// Gives the dynamic shared memory that a block of this many threads needs.
type SharedForThreads = Option<extern "C" fn(i32) -> u64>;

fn best_block(
    name: &'static str,
    [grid, block]: [Out<u32>; 2],
    function: Handle,
    shared: impl Fn(u32) -> u64,
    limit: i32,
) -> Code {
    enter(name, Via::Handle(function), |call| {
        let function = call.function(function)?;
        valid(limit >= 0)?;
        let limit = function.max_threads().min(if limit == 0 { u32::MAX } else { limit as u32 });
        let sizes = (WARP..limit).step_by(WARP as usize).chain([limit]);
        // The program's function may call the driver.
        let best = parking_lot::MutexGuard::unlocked(&mut call.state.state, || {
            let fits =
                sizes.map(|threads| (threads, function.resident_blocks(threads, shared(threads))));
            fits.filter(|&(_, blocks)| blocks > 0).max_by_key(|(threads, blocks)| threads * blocks)
        });
        let (threads, blocks) = best.unwrap_or_default();
        grid.put(blocks * MULTIPROCESSORS)?;
        block.put(threads)
    })
}

pub extern "C" fn cuOccupancyMaxPotentialBlockSize(
    grid: Out<u32>,
    block: Out<u32>,
    function: Handle,
    varying: SharedForThreads,
    fixed: u64,
    limit: i32,
) -> Code {
    best_block(
        "cuOccupancyMaxPotentialBlockSize",
        [grid, block],
        function,
        shared_bytes(varying, fixed),
        limit,
    )
}

pub extern "C" fn cuOccupancyMaxPotentialBlockSizeWithFlags(
    grid: Out<u32>,
    block: Out<u32>,
    function: Handle,
    varying: SharedForThreads,
    fixed: u64,
    limit: i32,
    _flags: u32,
) -> Code {
    best_block(
        "cuOccupancyMaxPotentialBlockSizeWithFlags",
        [grid, block],
        function,
        shared_bytes(varying, fixed),
        limit,
    )
}

fn shared_bytes(varying: SharedForThreads, fixed: u64) -> impl Fn(u32) -> u64 {
    move |threads| varying.map_or(fixed, |varying| varying(threads as i32))
}
