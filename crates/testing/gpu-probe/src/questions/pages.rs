//! Virtual memory: reserved addresses, physical allocations and mappings.

use anyhow::Result;

use super::{Question, question};
use crate::driver::{OUT, Reply, cu};
use crate::gpu::{self, Gpu};
use crate::report::answer;

pub const QUESTIONS: &[Question] = &[
    question("creating pages", creating),
    question("mapping pages", mapping),
    question("mapping a part of an allocation", mapping_a_part),
    question("shareable pages", shareable),
    question("the life of mapped pages", life),
    question("fills of pages without access", without_access).alone(),
];

pub const PAGE: u64 = 2 << 20;
pub const READ: u32 = 1;
pub const READ_WRITE: u32 = 3;
const FILE_DESCRIPTOR: u32 = 1;

/// A `CUmemAllocationProp` for pinned memory on the first device.
fn properties(handle_types: u32, rdma: bool) -> [u32; 8] {
    [1, handle_types, 1, 0, 0, 0, u32::from(rdma) << 8, 0]
}

pub fn open() -> Result<Gpu> {
    let gpu = Gpu::open()?;
    gpu::require(gpu::attribute(102)? == 1, "virtual memory").map(|()| gpu)
}

pub fn create(bytes: u64) -> Reply {
    cu!(cuMemCreate(OUT, bytes, &properties(0, false), 0))
}

pub fn reserve(bytes: u64) -> Result<u64> {
    cu!(cuMemAddressReserve(OUT, bytes, 0, 0, 0)).ok()
}

pub fn set_access(address: u64, bytes: u64, access: u32) -> Reply {
    cu!(cuMemSetAccess(address, bytes, &[1, 0, access], 1))
}

/// The address and the handle of a new page, to which the device has no access yet.
pub fn map_page() -> Result<(u64, u64)> {
    let (address, handle) = (reserve(PAGE)?, create(PAGE).ok()?);
    cu!(cuMemMap(address, PAGE, 0, handle, 0)).ok().map(|_| (address, handle))
}

fn creating() -> Result<()> {
    open()?;
    let granularity =
        |option: u32| cu!(cuMemGetAllocationGranularity(OUT, &properties(0, false), option));
    answer("least and recommended granularity", [granularity(0).ok()?, granularity(1).ok()?]);
    answer("zero bytes", create(0).code);
    answer("half a page", create(PAGE / 2).code);
    let total = cu!(cuDeviceTotalMem_v2(OUT, 0)).ok()?;
    answer("twice the device", create(2 * total.next_multiple_of(PAGE)).code);
    ask!("with a flag", cuMemCreate(OUT, PAGE, &properties(0, false), 1));
    ask!("with no properties set", cuMemCreate(OUT, PAGE, &[0u32; 8], 0));
    ask!("shareable (unspecified)", cuMemCreate(OUT, PAGE, &properties(FILE_DESCRIPTOR, false), 0));
    ask!("for RDMA (unspecified)", cuMemCreate(OUT, PAGE, &properties(0, true), 0));
    ask!("both (unspecified)", cuMemCreate(OUT, PAGE, &properties(FILE_DESCRIPTOR, true), 0));
    answer("with no context", gpu::on_another_thread(0, || create(PAGE).code));
    ask!("reserving zero bytes", cuMemAddressReserve(OUT, 0, 0, 0, 0));
    ask!("reserving an odd size", cuMemAddressReserve(OUT, PAGE + 1, 0, 0, 0));
    ask!("reserving at an odd alignment", cuMemAddressReserve(OUT, PAGE, 3 * PAGE, 0, 0));
    ask!(
        "reserving twice the device",
        cuMemAddressReserve(OUT, 2 * total.next_multiple_of(PAGE), 0, 0, 0)
    );
    Ok(())
}

fn mapping() -> Result<()> {
    let gpu = open()?;
    let (start, first, second) = (reserve(4 * PAGE)?, create(PAGE).ok()?, create(PAGE).ok()?);
    answer("a reservation is aligned to a page", start % PAGE == 0);
    ask!("off a page's start", cuMemMap(start + 4096, PAGE, 0, first, 0));
    ask!("more than the allocation", cuMemMap(start, 2 * PAGE, 0, first, 0));
    ask!("mapping", cuMemMap(start, PAGE, 0, first, 0));
    ask!("over a mapping", cuMemMap(start, PAGE, 0, second, 0));
    ask!("beside it", cuMemMap(start + PAGE, PAGE, 0, second, 0));
    answer("access beyond the mappings", set_access(start, 3 * PAGE, READ_WRITE).code);
    answer("access to both at once", set_access(start, 2 * PAGE, READ_WRITE).code);
    ask!("a fill across both", cuMemsetD32Async(start + PAGE - 4, 7, 2, gpu.stream));
    ask!("a copy across both", cuMemcpyDtoDAsync_v2(gpu.memory, start + PAGE - 4, 8, gpu.stream));
    answer("what it copied", gpu::read(gpu.memory + 4)?);
    let range = cu!(cuMemGetAddressRange_v2(OUT, OUT, start + PAGE)).results;
    answer("the range of the second", (range[0].wrapping_sub(start), range[1]));
    ask!("cuMemFree of a mapping", cuMemFree_v2(start));
    ask!("freeing mapped addresses", cuMemAddressFree(start, 4 * PAGE));
    ask!("unmapping both at once", cuMemUnmap(start, 2 * PAGE));
    ask!("unmapping again", cuMemUnmap(start, PAGE));
    ask!("freeing a part of the addresses", cuMemAddressFree(start, PAGE));
    ask!("freeing the addresses", cuMemAddressFree(start, 4 * PAGE));
    Ok(())
}

fn mapping_a_part() -> Result<()> {
    open()?;
    let handle = create(2 * PAGE).ok()?;
    ask!("its first half", cuMemMap(reserve(PAGE)?, PAGE, 0, handle, 0));
    ask!("its second half", cuMemMap(reserve(PAGE)?, PAGE, PAGE, handle, 0));
    let whole = reserve(2 * PAGE)?;
    cu!(cuMemMap(whole, 2 * PAGE, 0, handle, 0)).ok()?;
    answer("access to half of a mapping", set_access(whole, PAGE, READ_WRITE).code);
    ask!("unmapping half of a mapping", cuMemUnmap(whole, PAGE));
    Ok(())
}

fn shareable() -> Result<()> {
    open()?;
    let is_offered = gpu::attribute(103)? == 1 && gpu::attribute(110)? == 1;
    gpu::require(is_offered, "memory that can be shared and used for RDMA")?;
    let (asked, bytes) = (properties(FILE_DESCRIPTOR, true), 16 * PAGE);
    answer("granularity", cu!(cuMemGetAllocationGranularity(OUT, &asked, 0)).ok()?);
    let (address, handle) = (reserve(bytes)?, cu!(cuMemCreate(OUT, bytes, &asked, 0)).ok()?);
    ask!("mapping", cuMemMap(address, bytes, 0, handle, 0));
    answer("access", set_access(address, bytes, READ_WRITE).code);
    ask!("releasing it while mapped", cuMemRelease(handle));
    let retained = cu!(cuMemRetainAllocationHandle(OUT, address + PAGE)).ok()?;
    answer("its address gives its handle back", retained == handle);
    let mut given = [0u32; 8];
    cu!(cuMemGetAllocationPropertiesFromHandle(&mut given, retained)).ok()?;
    answer("its properties", given);
    Ok(())
}

fn life() -> Result<()> {
    let gpu = open()?;
    let ((first, handle), second) = (map_page()?, reserve(PAGE)?);
    set_access(first, PAGE, READ_WRITE).ok()?;
    ask!("a second mapping", cuMemMap(second, PAGE, 0, handle, 0));
    set_access(second, PAGE, READ).ok()?;
    ask!("releasing it while mapped", cuMemRelease(handle));
    cu!(cuMemsetD32Async(first, 7, 1, gpu.stream)).ok()?;
    answer("the second mapping shows the first's bytes", gpu::read(second)?);
    cu!(cuMemUnmap(first, PAGE)).ok()?;
    answer("and keeps them once the first is gone", gpu::read(second)?);
    Ok(())
}

fn without_access() -> Result<()> {
    let gpu = open()?;
    let ((fresh, _), (read_only, _)) = (map_page()?, map_page()?);
    set_access(read_only, PAGE, READ).ok()?;
    for (label, address) in
        [("fresh", fresh), ("read-only", read_only), ("unmapped", reserve(PAGE)?)]
    {
        let queued = cu!(cuMemsetD32Async(address, 1, 1, gpu.stream)).code;
        answer(label, [queued, cu!(cuStreamSynchronize(gpu.stream)).code]);
    }
    Ok(())
}
