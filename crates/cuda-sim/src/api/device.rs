//! What a device says about itself. One that nobody has leased describes the default options.

use super::call::{Via, enter_if_leased, global, ordinal};
use super::pointer::Out;
use crate::code::{Code, Result, valid};
use crate::{Builder, process};

pub(super) const MAX_THREADS_PER_BLOCK: u32 = 1024;
pub(super) const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub(super) const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
pub(super) const SHARED_PER_BLOCK: u32 = 48 << 10;
pub(super) const SHARED_PER_BLOCK_OPT_IN: u32 = 99 << 10;
pub(super) const SHARED_PER_MULTIPROCESSOR: u32 = 100 << 10;
pub(super) const THREADS_PER_MULTIPROCESSOR: u32 = 2048;
pub(super) const BLOCKS_PER_MULTIPROCESSOR: u32 = 32;
pub(super) const MULTIPROCESSORS: u32 = 4;
pub(super) const WARP: u32 = 32;
pub(super) const ARCHITECTURE: u32 = 90;

fn describe(name: &'static str, device: i32, body: impl FnOnce(&Builder) -> Result) -> Code {
    enter_if_leased(name, Via::Device(device), |call| {
        ordinal(device)?;
        body(call.map_or(&Builder::default(), |call| &call.world.options))
    })
}

pub extern "C" fn cuDeviceGetCount(count: Out<i32>) -> Code {
    global("cuDeviceGetCount", || count.put(process::device_count() as i32))
}

pub extern "C" fn cuDeviceGet(device: Out<i32>, ordinal: i32) -> Code {
    describe("cuDeviceGet", ordinal, |_| device.put(ordinal))
}

pub extern "C" fn cuDeviceGetName(name: Out<u8>, capacity: i32, device: i32) -> Code {
    describe("cuDeviceGetName", device, |_| {
        name.put_text("Simulated GPU (cuda-sim)", capacity.max(0) as usize).map(drop)
    })
}

pub extern "C" fn cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, device: i32) -> Code {
    let mut bytes = *b"cuda-sim device\0";
    bytes[15] = device as u8;
    describe("cuDeviceGetUuid", device, |_| uuid.put(bytes))
}
pub use cuDeviceGetUuid_v2 as cuDeviceGetUuid;

pub extern "C" fn cuDeviceTotalMem_v2(bytes: Out<u64>, device: i32) -> Code {
    describe("cuDeviceTotalMem", device, |options| bytes.put(options.memory))
}

pub extern "C" fn cuDeviceGetPCIBusId(id: Out<u8>, capacity: i32, device: i32) -> Code {
    describe("cuDeviceGetPCIBusId", device, |_| {
        id.put_text(&format!("0000:{:02x}:00.0", device + 1), capacity.max(0) as usize).map(drop)
    })
}

pub extern "C" fn cuDeviceComputeCapability(major: Out<u32>, minor: Out<u32>, device: i32) -> Code {
    describe("cuDeviceComputeCapability", device, |_| {
        major.put(ARCHITECTURE / 10)?;
        minor.put(ARCHITECTURE % 10)
    })
}

pub extern "C" fn cuDeviceCanAccessPeer(can: Out<i32>, device: i32, peer: i32) -> Code {
    enter_if_leased("cuDeviceCanAccessPeer", Via::Device(device), |call| {
        ordinal(device).and(ordinal(peer))?;
        let possible =
            call.is_some_and(|call| call.world.options.peer_access && call.device(peer).is_ok());
        can.put((possible && device != peer).into())
    })
}

pub extern "C" fn cuDeviceGetAttribute(value: Out<u32>, attribute: u32, device: i32) -> Code {
    const LAST_ATTRIBUTE: u32 = 147;
    describe("cuDeviceGetAttribute", device, |options| {
        valid((1..=LAST_ATTRIBUTE).contains(&attribute))?;
        value.put(match attribute {
            1 => MAX_THREADS_PER_BLOCK,
            2..=4 => MAX_BLOCK[attribute as usize - 2],
            5..=7 => MAX_GRID[attribute as usize - 5],
            8 => SHARED_PER_BLOCK,
            9 => 64 << 10, // constant memory
            10 => WARP,
            11 => i32::MAX as u32, // pitch
            12 | 82 => 64 << 10,   // registers per block and per multiprocessor
            13 | 36 => 1_000_000,  // core and memory clocks, in kHz
            14 => 512,             // texture alignment
            16 => MULTIPROCESSORS,
            33 => device as u32 + 1, // PCI bus
            37 => 256,               // memory bus width
            38 => 4 << 20,           // L2 cache
            39 => THREADS_PER_MULTIPROCESSOR,
            40 | 87 => 2, // copy engines; speed of f32 over f64
            75 => ARCHITECTURE / 10,
            76 => ARCHITECTURE % 10,
            81 => SHARED_PER_MULTIPROCESSOR,
            97 => SHARED_PER_BLOCK_OPT_IN,
            102 => options.virtual_memory.into(),
            106 => BLOCKS_PER_MULTIPROCESSOR,
            // Overlapping copies, mapped host memory, concurrent kernels, unified addressing, stream
            // priorities, L1 caching, registered memory at its host address, memory pools, and
            // waiting for a bit to clear.
            15 | 19 | 31 | 41 | 78..=80 | 91 | 99 | 115 | 123 => 1,
            _ => 0,
        })
    })
}
