//! Device, pinned, registered and stream-ordered memory.

use anyhow::Result;

use super::{Question, question};
use crate::driver::{OUT, cu};
use crate::gpu::{self, Gpu, allocate};
use crate::report::answer;

pub const QUESTIONS: &[Question] = &[
    question("device memory", device),
    question("pinned memory", pinned),
    question("registered memory", registered),
    question("the attributes of pointers", pointers),
    question("stream-ordered memory", stream_ordered),
    question("free memory", free_memory).alone(),
];

fn device() -> Result<()> {
    gpu::bind(0)?;
    let total = cu!(cuDeviceTotalMem_v2(OUT, 0)).ok()?;
    ask!("zero bytes", cuMemAlloc_v2(OUT, 0));
    ask!("a null result", cuMemAlloc_v2(0, 16));
    ask!("twice the device", cuMemAlloc_v2(OUT, 2 * total));
    ask!("every byte there is", cuMemAlloc_v2(OUT, u64::MAX));
    let addresses = [allocate(1)?, allocate(1)?, allocate(1000)?];
    answer("aligned to 256 bytes", addresses.iter().all(|address| address % 256 == 0));
    let address = addresses[2];
    answer("a fresh word (unspecified)", gpu::read(address)?);
    let [start, bytes] = cu!(cuMemGetAddressRange_v2(OUT, OUT, address + 500)).results;
    answer("its range", (start == address, bytes));
    ask!("freeing null", cuMemFree_v2(0));
    ask!("freeing its middle", cuMemFree_v2(address + 256));
    ask!("freeing it as pinned", cuMemFreeHost(address));
    ask!("freeing it", cuMemFree_v2(address));
    ask!("freeing it again", cuMemFree_v2(address));
    ask!("its range once freed", cuMemGetAddressRange_v2(OUT, OUT, address));
    Ok(())
}

fn pinned() -> Result<()> {
    const PORTABLE_AND_MAPPED: u32 = 3;
    gpu::bind(0)?;
    ask!("zero bytes (unspecified)", cuMemHostAlloc(OUT, 0, 0));
    ask!("unknown flags", cuMemHostAlloc(OUT, 16, 0x100));
    ask!("cuMemAllocHost", cuMemAllocHost_v2(OUT, 16));
    let address = cu!(cuMemHostAlloc(OUT, 4096, PORTABLE_AND_MAPPED)).ok()?;
    answer("its flags", cu!(cuMemHostGetFlags(OUT, address)).ok()?);
    let on_device = cu!(cuMemHostGetDevicePointer_v2(OUT, address, 0)).ok()?;
    answer("the device sees it at the same address", on_device == address);
    ask!("the flags of pageable memory", cuMemHostGetFlags(OUT, gpu::pageable(16)));
    ask!("unregistering it", cuMemHostUnregister(address));
    ask!("freeing null", cuMemFreeHost(0));
    ask!("freeing its middle", cuMemFreeHost(address + 256));
    ask!("freeing it as device memory", cuMemFree_v2(address));
    ask!("freeing it", cuMemFreeHost(address));
    ask!("freeing it again", cuMemFreeHost(address));
    Ok(())
}

fn registered() -> Result<()> {
    const BYTES: u64 = 1 << 17;
    gpu::bind(0)?;
    let address = gpu::pageable(BYTES as usize);
    ask!("unregistering an unknown range", cuMemHostUnregister(address));
    ask!("registering null", cuMemHostRegister_v2(0, BYTES, 0));
    ask!("registering zero bytes", cuMemHostRegister_v2(address, 0, 0));
    ask!("registering", cuMemHostRegister_v2(address, BYTES, 0));
    ask!("registering again", cuMemHostRegister_v2(address, BYTES, 0));
    ask!("registering a part again", cuMemHostRegister_v2(address + BYTES / 2, BYTES / 2, 0));
    ask!("its device address", cuMemHostGetDevicePointer_v2(OUT, address, 0));
    ask!("freeing it as pinned", cuMemFreeHost(address));
    ask!("unregistering its middle", cuMemHostUnregister(address + BYTES / 2));
    ask!("unregistering", cuMemHostUnregister(address));
    Ok(())
}

fn pointers() -> Result<()> {
    let context = gpu::bind(0)?;
    let pinned = cu!(cuMemAllocHost_v2(OUT, 1024)).ok()?;
    for (kind, start) in [("device", allocate(1024)?), ("pinned", pinned)] {
        let attribute = |attribute: u32| cu!(cuPointerGetAttribute(OUT, attribute, start + 8));
        let value = |id| attribute(id).results[0];
        answer(&format!("{kind}: type, managed, ordinal, size"), [2, 8, 9, 12].map(value));
        let are_right = [value(1) == context, value(3) == start + 8, value(11) == start];
        answer(&format!("{kind}: context, device address, start"), are_right);
        answer(&format!("{kind}: host address"), attribute(4).code);
    }
    ask!("pageable", cuPointerGetAttribute(OUT, 2, gpu::pageable(16)));
    Ok(())
}

fn stream_ordered() -> Result<()> {
    const RELEASE_THRESHOLD: u32 = 4;
    const RESERVED: u32 = 5;
    const USED: u32 = 7;
    const BYTES: u64 = 1 << 20;
    let Gpu { stream, .. } = Gpu::open()?;
    gpu::require(gpu::attribute(115)? == 1, "memory pools")?;
    let pool = cu!(cuDeviceGetDefaultMemPool(OUT, 0)).ok()?;
    let attribute = |attribute: u32| cu!(cuMemPoolGetAttribute(pool, attribute, OUT)).ok();
    answer("the default pool is current", cu!(cuDeviceGetMemPool(OUT, 0)).ok()? == pool);
    answer("the threshold", attribute(RELEASE_THRESHOLD)?);
    ask!("destroying the default pool", cuMemPoolDestroy(pool));
    ask!("setting what is used", cuMemPoolSetAttribute(pool, USED, &1u64));
    ask!("zero bytes", cuMemAllocAsync(OUT, 0, stream));
    ask!("freeing null", cuMemFreeAsync(0, stream));
    for (threshold, kept) in [(0, "kept by default"), (u64::MAX, "kept under a high threshold")] {
        cu!(cuMemPoolSetAttribute(pool, RELEASE_THRESHOLD, &threshold)).ok()?;
        let address = cu!(cuMemAllocAsync(OUT, BYTES, stream)).ok()?;
        let used = attribute(USED)?;
        cu!(cuMemFreeAsync(address, stream)).ok()?;
        cu!(cuStreamSynchronize(stream)).ok()?;
        answer(&format!("used, then {kept}"), (used, attribute(RESERVED)? > 0));
    }
    cu!(cuMemPoolTrimTo(pool, 0)).ok()?;
    answer("kept after a trim", attribute(RESERVED)?);

    // A `CUmemPoolProps` for pinned memory on the first device.
    let mut properties = [0u32; 22];
    properties[..4].copy_from_slice(&[1, 0, 1, 0]);
    let own = cu!(cuMemPoolCreate(OUT, &properties)).ok()?;
    ask!("making another pool current", cuDeviceSetMemPool(0, own));
    let address = cu!(cuMemAllocFromPoolAsync(OUT, BYTES, own, stream)).ok()?;
    cu!(cuStreamSynchronize(stream)).ok()?;
    ask!("destroying a pool that is in use", cuMemPoolDestroy(own));
    answer("the default is current again", cu!(cuDeviceGetMemPool(OUT, 0)).ok()? == pool);
    ask!("cuMemFree of its memory", cuMemFree_v2(address));
    Ok(())
}

fn free_memory() -> Result<()> {
    const BYTES: u64 = 64 << 20;
    gpu::bind(0)?;
    let free = || cu!(cuMemGetInfo_v2(OUT, OUT)).ok().map(|bytes| bytes as i64);
    let (before, address) = (free()?, allocate(BYTES)?);
    answer("taken by 64 MiB (unspecified)", before - free()?);
    cu!(cuMemFree_v2(address)).ok()?;
    answer("missing once it is freed (unspecified)", before - free()?);
    allocate(1)?;
    answer("taken by one byte (unspecified)", before - free()?);
    let total = cu!(cuMemGetInfo_v2(OUT, OUT)).results[1];
    answer("the total is the device's", total == cu!(cuDeviceTotalMem_v2(OUT, 0)).ok()?);
    Ok(())
}
