//! Kernels, which the runtime knows by their host stubs, and streams and events to run them on.

use super::errors::INVALID_CONFIGURATION;
use super::registration::{function, kernel};
use crate::api::device::{MAX_BLOCK, MAX_GRID, MAX_THREADS_PER_BLOCK};
use crate::api::pointer::{In, Out};
use crate::code::{Code, Result};

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Dim3([u32; 3]);

/// `cudaLaunchConfig_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct LaunchConfig {
    grid: Dim3,
    block: Dim3,
    shared_bytes: u64,
    stream: u64,
    attributes: u64,
    count: u32,
}

/// `cudaFuncAttributes`, whose fields are these `CUfunction_attribute`s.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct FunctionAttributes {
    sizes: [u64; 3],
    numbers: [i32; 7],
    /// What is said of clusters, and the reserved fields.
    rest: [i32; 22],
}
const SIZE_ATTRIBUTES: [u32; 3] = [1, 2, 3];
const NUMBER_ATTRIBUTES: [u32; 7] = [0, 4, 5, 6, 7, 8, 9];

/// Gives the shared bytes as the driver takes them.
fn check(Dim3(grid): Dim3, Dim3(block): Dim3, shared_bytes: u64) -> Result<u32> {
    let fits =
        |shape: [u32; 3], limits: [u32; 3]| (0..3).all(|at| (1..=limits[at]).contains(&shape[at]));
    if !(fits(grid, MAX_GRID)
        && fits(block, MAX_BLOCK)
        && block.iter().product::<u32>() <= MAX_THREADS_PER_BLOCK)
    {
        return Err(INVALID_CONFIGURATION);
    }
    shared_bytes.try_into().map_err(|_| Code::INVALID_VALUE)
}

functions! {
    Context fn cudaLaunchKernel(stub: u64, grid: Dim3, block: Dim3, arguments: u64, shared_bytes: u64, stream: u64) {
        let (Dim3([a, b, c]), Dim3([x, y, z]), shared) = (grid, block, check(grid, block, shared_bytes)?);
        cu!(cuLaunchKernel(function(stub)?, a, b, c, x, y, z, shared, stream, arguments, 0))
    }
    Context fn __cudaLaunchKernel(stub: u64, grid: Dim3, block: Dim3, arguments: u64, shared_bytes: u64, stream: u64) {
        cudaLaunchKernel(stub, grid, block, arguments, shared_bytes, stream)
    }
    Context fn cudaLaunchCooperativeKernel(stub: u64, grid: Dim3, block: Dim3, arguments: u64, shared_bytes: u64, stream: u64) {
        let (Dim3([a, b, c]), Dim3([x, y, z]), shared) = (grid, block, check(grid, block, shared_bytes)?);
        cu!(cuLaunchCooperativeKernel(function(stub)?, a, b, c, x, y, z, shared, stream, arguments))
    }
    Context fn cudaLaunchKernelExC(config: In<LaunchConfig>, stub: u64, arguments: u64) {
        // The driver's struct differs only in having 32 bits, and then padding, for the shared bytes.
        let LaunchConfig { grid, block, shared_bytes, .. } = config.get()?;
        check(grid, block, shared_bytes)?;
        cu!(cuLaunchKernelEx(config, function(stub)?, arguments, 0))
    }

    Context fn cudaGetKernel(found: Out<u64>, stub: u64) {
        found.put(kernel(stub)?)
    }
    Context fn cudaGetFuncBySymbol(found: Out<u64>, stub: u64) {
        found.put(function(stub)?)
    }
    Context fn cudaFuncGetAttributes(attributes: Out<FunctionAttributes>, stub: u64) {
        let (function, mut found) = (function(stub)?, FunctionAttributes::default());
        for (size, attribute) in found.sizes.iter_mut().zip(SIZE_ATTRIBUTES) {
            *size = get!(u32, cuFuncGetAttribute(attribute, function))?.into();
        }
        for (number, attribute) in found.numbers.iter_mut().zip(NUMBER_ATTRIBUTES) {
            *number = get!(i32, cuFuncGetAttribute(attribute, function))?;
        }
        attributes.put(found)
    }
    Context fn cudaFuncSetAttribute(stub: u64, attribute: u32, value: i32) {
        cu!(cuFuncSetAttribute(function(stub)?, attribute, value))
    }
    Context fn cudaFuncSetCacheConfig(stub: u64, config: u32) {
        cu!(cuFuncSetCacheConfig(function(stub)?, config))
    }
    Context fn cudaFuncSetSharedMemConfig(stub: u64, config: u32) {
        cu!(cuFuncSetSharedMemConfig(function(stub)?, config))
    }
    Context fn cudaFuncGetName(name: u64, stub: u64) {
        cu!(cuFuncGetName(name, function(stub)?))
    }
    Context fn cudaFuncGetParamInfo(stub: u64, index: u64, offset: u64, size: u64) {
        cu!(cuFuncGetParamInfo(function(stub)?, index, offset, size))
    }
    Context fn cudaKernelSetAttributeForDevice(kernel: u64, attribute: u32, value: i32, device: i32) {
        cu!(cuKernelSetAttribute(attribute, value, kernel, device))
    }
    Context fn cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks: u64, stub: u64, threads: i32, shared_bytes: u64) {
        cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, stub, threads, shared_bytes, 0)
    }
    Context fn cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks: u64, stub: u64, threads: i32, shared_bytes: u64, flags: u32) {
        let function = function(stub)?;
        cu!(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function, threads, shared_bytes, flags))
    }
    Context fn cudaOccupancyAvailableDynamicSMemPerBlock(bytes: u64, stub: u64, blocks: i32, threads: i32) {
        cu!(cuOccupancyAvailableDynamicSMemPerBlock(bytes, function(stub)?, blocks, threads))
    }

    Context fn cudaStreamCreate(stream: u64) {
        cu!(cuStreamCreate(stream, 0))
    }
    Context fn cudaEventCreate(event: u64) {
        cu!(cuEventCreate(event, 0))
    }
}
