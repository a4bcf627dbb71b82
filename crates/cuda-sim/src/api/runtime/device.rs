//! Choosing, describing and resetting devices, and the versions.

use super::call::{PER_THREAD, current_device, primary, reset};
use crate::api::header::CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
use crate::api::pointer::Out;
use crate::code::{Code, Result};

/// The newest release of each runtime whose functions are exported.
const VERSION_12: i32 = 12_090;
const VERSION_13: i32 = 13_000;

/// Fills in the first `len` bytes of a `cudaDeviceProp`, with the offsets in this column of the table.
fn describe(properties: Out<u8>, device: i32, column: usize, len: usize) -> Result {
    let mut bytes = [0_u8; 1032];
    for line in include_str!("properties.txt").lines().filter(|line| !line.starts_with('#')) {
        let words: Vec<_> = line.split(' ').collect();
        let Ok(offset) = words[column].parse::<usize>() else { continue };
        let field = bytes[offset..].as_mut_ptr();
        match words[0] {
            "name" => cu!(cuDeviceGetName(field, 256, device))?,
            "uuid" => cu!(cuDeviceGetUuid_v2(field, device))?,
            "totalGlobalMem" => cu!(cuDeviceTotalMem_v2(field, device))?,
            _ => {
                // The upper half of a `size_t` stays zero.
                for (index, attribute) in words[3..].iter().enumerate() {
                    let attribute: u32 = attribute.parse().expect("the table has numbers");
                    cu!(cuDeviceGetAttribute(field.wrapping_add(4 * index), attribute, device))?;
                }
            }
        }
    }
    properties.put_all(&bytes[..len])
}

functions! {
    Nothing fn cudaRuntimeGetVersion(version: Out<i32>) {
        version.put(VERSION_13)
    }
    Nothing fn cudaRuntimeGetVersion_12(version: Out<i32>) {
        version.put(VERSION_12)
    }
    Nothing fn cudaGetDeviceCount(count: Out<i32>) {
        count.put(0)?;
        cu!(cuInit(0))?;
        cu!(cuDeviceGetCount(count))
    }
    Driver fn cudaGetDevice(device: Out<i32>) {
        device.put(current_device()?)
    }
    Driver fn cudaSetDevice(device: i32) {
        cu!(cuCtxSetCurrent(primary(device)?))
    }
    Driver fn cudaChooseDevice(device: Out<i32>, _wanted: u64) {
        // They are all alike.
        device.put(0)
    }
    Driver fn cudaInitDevice(device: i32, device_flags: u32, flags: u32) {
        const FLAGS_ARE_VALID: u32 = 1;
        if flags & FLAGS_ARE_VALID != 0 {
            cu!(cuDevicePrimaryCtxSetFlags_v2(device, device_flags))?;
        }
        primary(device).map(drop)
    }
    Driver fn cudaSetDeviceFlags(flags: u32) {
        cu!(cuDevicePrimaryCtxSetFlags_v2(current_device()?, flags))
    }
    Context fn cudaDeviceReset() {
        // The queued work runs first, for the sake of its findings. A fault is what a reset is for.
        let _: Result = cu!(cuCtxSynchronize());
        reset(current_device()?)
    }
    Context fn cudaThreadExit_12() {
        cudaDeviceReset()
    }
    Context fn cudaDeviceEnablePeerAccess(peer: i32, flags: u32) {
        if peer == current_device()? {
            return Err(Code::INVALID_DEVICE);
        }
        cu!(cuCtxEnablePeerAccess(primary(peer)?, flags))
    }
    Context fn cudaDeviceDisablePeerAccess(peer: i32) {
        cu!(cuCtxDisablePeerAccess(primary(peer)?))
    }

    Driver fn cudaGetDeviceProperties(properties: Out<u8>, device: i32) {
        describe(properties, device, 2, 1008)
    }
    Driver fn cudaGetDeviceProperties_v2_12(properties: Out<u8>, device: i32) {
        describe(properties, device, 1, 1032)
    }
    Driver fn cudaGetDeviceProperties_12(properties: Out<u8>, device: i32) {
        // For CUDA 11's struct, which is the start of CUDA 12's.
        describe(properties, device, 1, 728)
    }

    Nothing fn cudaGetDriverEntryPoint(name: u64, entry: u64, flags: u64, status: u64) {
        cudaGetDriverEntryPointByVersion(name, entry, VERSION_13, flags, status)
    }
    Nothing fn cudaGetDriverEntryPoint_12(name: u64, entry: u64, flags: u64, status: u64) {
        cudaGetDriverEntryPointByVersion(name, entry, VERSION_12, flags, status)
    }
    Nothing fn cudaGetDriverEntryPointByVersion(name: u64, entry: u64, version: i32, flags: u64, status: u64) {
        let is_per_thread = flags == 0 && PER_THREAD.get();
        let flags = if is_per_thread { CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM } else { flags };
        cu!(cuGetProcAddress_v2(name, entry, version, flags, status))
    }
}
