//! A kernel's attributes and occupancy.

use std::ffi::c_char;

use super::call::{CURRENT, Call, Via, enter};
use super::device::{
    ARCHITECTURE, BLOCKS_PER_MULTIPROCESSOR, MAX_THREADS_PER_BLOCK, MULTIPROCESSORS,
    SHARED_PER_BLOCK, SHARED_PER_BLOCK_OPT_IN, SHARED_PER_MULTIPROCESSOR,
    THREADS_PER_MULTIPROCESSOR, WARP,
};
use super::header::*;
use super::pointer::Out;
use crate::code::{Code, Result, valid};
use crate::engine::{Function, Settings};
use crate::handle::Handle;
use crate::image::Signature;

impl Call<'_> {
    /// A function, or the instance of a library's kernel in the current context.
    fn function(&mut self, handle: Handle) -> Result<Function> {
        self.function_in(handle, CURRENT.get())
    }

    /// A function's own settings take precedence over those of its kernel.
    pub(super) fn function_in(&mut self, mut handle: Handle, context: Handle) -> Result<Function> {
        if self.library_kernels.contains_key(&handle) {
            handle = self.function_of_kernel(handle, context)?;
        }
        let mut function =
            self.functions.get(&handle).cloned().ok_or_else(|| self.stale("function", handle))?;
        let device = self.bound(function.context)?.device;
        if let Some(kernel) = function.kernel {
            let (own, shared) =
                (&mut function.settings, self.library_kernels[&kernel].settings[device]);
            own.max_dynamic_shared = own.max_dynamic_shared.or(shared.max_dynamic_shared);
            own.carveout = own.carveout.or(shared.carveout);
        }
        Ok(function)
    }

    pub(super) fn with_attribute(
        &mut self,
        signature: &Signature,
        settings: Settings,
        attribute: u32,
        value: i32,
    ) -> Result<Settings> {
        match attribute {
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                let room = SHARED_PER_BLOCK_OPT_IN.saturating_sub(signature.static_shared);
                valid((0..=room as i32).contains(&value))?;
                Ok(Settings { max_dynamic_shared: Some(value as u32), ..settings })
            }
            CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT if (-1..=100).contains(&value) => {
                Ok(Settings { carveout: Some(value), ..settings })
            }
            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH
                ..=CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE => {
                Err(self.lacks("thread block clusters"))
            }
            _ => Err(Code::INVALID_VALUE),
        }
    }
}

impl Signature {
    pub(super) fn thread_limit(&self) -> u32 {
        self.max_threads.map_or(MAX_THREADS_PER_BLOCK, |max| max.min(MAX_THREADS_PER_BLOCK))
    }

    fn max_dynamic_shared(&self, settings: Settings) -> u32 {
        settings.max_dynamic_shared.unwrap_or(SHARED_PER_BLOCK.saturating_sub(self.static_shared))
    }

    pub(super) fn attribute(&self, settings: Settings, attribute: u32) -> Result<i32> {
        Ok(match attribute {
            CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => self.thread_limit() as i32,
            CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES => self.static_shared as i32,
            CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES => self.constant_bytes as i32,
            CU_FUNC_ATTRIBUTE_NUM_REGS => 32,
            CU_FUNC_ATTRIBUTE_PTX_VERSION => self.target.unwrap_or(ARCHITECTURE) as i32,
            CU_FUNC_ATTRIBUTE_BINARY_VERSION => ARCHITECTURE as i32,
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                self.max_dynamic_shared(settings) as i32
            }
            CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => settings.carveout.unwrap_or(-1),
            CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES => {
                self.code.as_ref().map_or(0, |it| it.local_bytes() as i32)
            }
            CU_FUNC_ATTRIBUTE_CACHE_MODE_CA
            | CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET
                ..=CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE => 0,
            _ => return Err(Code::INVALID_VALUE),
        })
    }

    pub(super) fn put_parameter(
        &self,
        index: usize,
        offset: Out<usize>,
        size: Out<usize>,
    ) -> Result {
        let parameter = self.layout.get(index).ok_or(Code::INVALID_VALUE)?;
        size.put_if_wanted(parameter.len());
        offset.put(parameter.start)
    }
}

impl Function {
    pub(super) fn max_dynamic_shared(&self) -> u32 {
        self.signature.max_dynamic_shared(self.settings)
    }

    /// How many blocks fit on a multiprocessor. Registers are not modelled.
    pub(super) fn resident_blocks(&self, threads: u32, dynamic_shared: u64) -> u32 {
        if threads > self.signature.thread_limit()
            || dynamic_shared > self.max_dynamic_shared().into()
        {
            return 0;
        }
        let shared = self.signature.static_shared + dynamic_shared as u32;
        let by_threads = THREADS_PER_MULTIPROCESSOR / threads.next_multiple_of(WARP);
        by_threads.min(SHARED_PER_MULTIPROCESSOR / shared.max(1)).min(BLOCKS_PER_MULTIPROCESSOR)
    }
}

pub extern "C" fn cuFuncGetAttribute(value: Out<i32>, attribute: u32, function: Handle) -> Code {
    enter("cuFuncGetAttribute", Via::Handle(function), |call| {
        let Function { signature, settings, .. } = call.function(function)?;
        value.put(signature.attribute(settings, attribute)?)
    })
}

pub extern "C" fn cuFuncSetAttribute(mut handle: Handle, attribute: u32, value: i32) -> Code {
    enter("cuFuncSetAttribute", Via::Handle(handle), |call| {
        let signature = call.function(handle)?.signature;
        if !call.functions.contains_key(&handle) {
            handle = call.function_of_kernel(handle, CURRENT.get())?;
        }
        let own = call.functions[&handle].settings;
        let settings = call.with_attribute(&signature, own, attribute, value)?;
        call.functions.entry(handle).and_modify(|function| function.settings = settings);
        Ok(())
    })
}

pub extern "C" fn cuFuncGetModule(module: Out<Handle>, function: Handle) -> Code {
    enter("cuFuncGetModule", Via::Handle(function), |call| {
        module.put(call.function(function)?.module)
    })
}

pub extern "C" fn cuFuncGetName(name: Out<*const c_char>, function: Handle) -> Code {
    enter("cuFuncGetName", Via::Handle(function), |call| {
        name.put(call.function(function)?.signature.c_name.as_ptr())
    })
}

/// A function is loaded with its module.
pub extern "C" fn cuFuncLoad(function: Handle) -> Code {
    enter("cuFuncLoad", Via::Handle(function), |call| call.function(function).map(drop))
}

pub extern "C" fn cuFuncIsLoaded(state: Out<u32>, function: Handle) -> Code {
    enter("cuFuncIsLoaded", Via::Handle(function), |call| {
        call.function(function).and_then(|_| state.put(CU_FUNCTION_LOADING_STATE_LOADED))
    })
}

/// Banks have one size on every device since Maxwell.
pub extern "C" fn cuFuncSetSharedMemConfig(function: Handle, size: u32) -> Code {
    enter("cuFuncSetSharedMemConfig", Via::Handle(function), |call| {
        call.function(function).and(valid(size <= CU_SHARED_MEM_CONFIG_EIGHT_BYTE_BANK_SIZE))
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
        call.function(function)?.signature.put_parameter(index, offset, size)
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

pub extern "C" fn cuOccupancyAvailableDynamicSMemPerBlock(
    bytes: Out<u64>,
    function: Handle,
    blocks: i32,
    threads: i32,
) -> Code {
    enter("cuOccupancyAvailableDynamicSMemPerBlock", Via::Handle(function), |call| {
        let function = call.function(function)?;
        valid(blocks > 0 && threads > 0)?;
        valid(function.resident_blocks(threads as u32, 0) >= blocks as u32)?;
        let share = SHARED_PER_MULTIPROCESSOR / blocks as u32 - function.signature.static_shared;
        bytes.put(share.min(function.max_dynamic_shared()).into())
    })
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
        let limit =
            function.signature.thread_limit().min(if limit == 0 { u32::MAX } else { limit as u32 });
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
