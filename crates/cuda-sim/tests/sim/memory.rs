//! Device, pinned, registered, stream-ordered and virtual memory.

use cuda_sim::{Kind, Lease};

use crate::driver::*;

pub const GRANULE: u64 = 2 << 20;

fn free_bytes() -> u64 {
    get!(cuMemGetInfo_v2(0))
}

/// A physical granule on a device.
fn granule(ordinal: usize) -> u64 {
    get!(cuMemCreate(GRANULE, [1, 0, 1, ordinal as u32, 0, 0, 0, 0].as_ptr(), 0))
}

fn grant(address: u64, bytes: u64, ordinal: usize) {
    ok!(cuMemSetAccess(address, bytes, [1, ordinal as u32, 3].as_ptr(), 1));
}

/// The address of a usable mapping of one granule.
pub fn mapping(ordinal: usize) -> u64 {
    let address = get!(cuMemAddressReserve(GRANULE, 0, 0, 0));
    map_at(address, ordinal);
    address
}

pub fn map_at(address: u64, ordinal: usize) {
    ok!(cuMemMap(address, GRANULE, 0, granule(ordinal), 0));
    grant(address, GRANULE, ordinal);
}

#[test]
fn allocations_are_counted_aligned_and_freed_by_their_base_once() {
    on(Lease::builder().memory(1000), |gpu| {
        let (buffer, host, mut other) = (fresh(200), pinned(1), 0_u64);
        assert_eq!((buffer % 512, free_bytes()), (256, 200));
        assert_eq!([0, 201].map(|bytes| cu!(cuMemAlloc_v2(&raw mut other, bytes))), [1, 2]);
        assert_eq!(cu!(cuMemAlloc_v2(0, 4)), 1);
        assert_eq!(
            [buffer + 4, host, buffer, buffer].map(|address| cu!(cuMemFree_v2(address))),
            [1, 1, 0, 1]
        );
        assert_eq!((free_bytes(), gpu.kinds()), (1000, vec![Kind::Contract; 3]));
    });
}

#[test]
fn large_allocations_are_poisoned_to_their_end() {
    on(Lease::builder().memory(16 << 30), |gpu| {
        let last = fresh(2 << 30) + (8 << 30) - 8;
        fill(last, 1, 1, 0);
        assert_eq!(download(last, 2, 0), [1, POISON]);
        assert_eq!(gpu.kinds(), [Kind::Uninitialized]);
        assert_eq!(peek(pinned(5 << 20) + (20 << 20) - 4), POISON);
    });
}

#[test]
fn fills_count_elements_and_need_alignment() {
    once(|gpu| {
        let buffer = fresh(3);
        ok!(cuMemsetD32_v2(buffer, 0x0102_0304, 3));
        ok!(cuMemsetD16_v2(buffer + 2, 0xaabb, 3));
        ok!(cuMemsetD8_v2(buffer + 9, 0xcc, 1));
        assert_eq!(download(buffer, 3, 0), [0xaabb_0304, 0xaabb_aabb, 0x0102_cc04]);
        assert_eq!((cu!(cuMemsetD32_v2(buffer + 2, 0, 1)), gpu.kinds()), (1, vec![Kind::Contract]));
    });
}

#[test]
fn pageable_uploads_take_their_bytes_at_once() {
    once(|gpu| {
        let (buffer, queue, mut value) = (fresh(1), stream(), vec![1_u32]);
        let gate = gpu.gate(queue);
        ok!(cuMemcpyAsync(buffer, value.as_ptr(), 4, queue));
        value[0] = 2;
        gate.open();
        assert_eq!(download(buffer, 1, queue), [1]);
    });
}

#[test]
fn registered_memory_is_pinned_until_it_is_unregistered() {
    once(|gpu| {
        let (mut values, buffer, queue) = (vec![0_u32; 4], holding(&[7, 8]), stream());
        let host = values.as_mut_ptr() as u64;
        ok!(cuMemHostRegister_v2(host, 16, 0));
        assert_eq!(
            [cu!(cuMemHostRegister_v2(host + 4, 4, 0)), cu!(cuMemHostUnregister(host + 4))],
            [712, 713]
        );
        ok!(cuMemcpyDtoH_v2(host, buffer, 4));

        let gate = gpu.gate(queue);
        ok!(cuMemcpyDtoHAsync_v2(host + 4, buffer + 4, 4, queue));
        ok!(cuMemHostUnregister(host));
        gate.open();
        assert_eq!((gpu.kinds(), values), (vec![Kind::UseAfterFree], vec![7, 0, 0, 0]));
    });
}

#[test]
fn pointers_tell_what_they_point_at() {
    once(|gpu| {
        let (buffer, mut value) = (fresh(4), 0_u64);
        let attribute =
            |attribute: u32, address: u64| get!(cuPointerGetAttribute(attribute, address));
        assert_eq!([attribute(2, buffer + 4), attribute(2, pinned(1))], [2, 1]);
        let expected = [gpu.context, gpu.ordinal() as u64, buffer, 16];
        assert_eq!([1, 9, 11, 12].map(|which| attribute(which, buffer + 4)), expected);
        assert_eq!(cu!(cuPointerGetAttribute(&raw mut value, 2, buffer + 16)), 1);
    });
}

#[test]
fn stream_ordered_memory_needs_events_at_both_ends() {
    every_seed(|gpu| {
        let cases = [
            (true, true, vec![]),
            (false, true, vec![Kind::Race]),
            (true, false, vec![Kind::UseAfterFree]),
        ];
        for (after_allocation, before_free, expected) in cases {
            let (owner, user) = (stream(), stream());
            let buffer = get!(cuMemAllocAsync(4, owner));
            if after_allocation {
                order(owner, user);
            }
            fill(buffer, 1, 1, user);
            if before_free {
                order(user, owner);
            }
            ok!(cuMemFreeAsync(buffer, owner));
            assert_eq!(gpu.kinds(), expected);
        }
    });
}

#[test]
fn a_pool_keeps_idle_memory_only_up_to_its_threshold() {
    on(Lease::builder().memory(1000), |gpu| {
        let pool = get!(cuDeviceGetDefaultMemPool(gpu.ordinal()));
        ok!(cuMemPoolSetAttribute(pool, 4, [300_u64].as_ptr()));
        ok!(cuMemFreeAsync(get!(cuMemAllocAsync(800, 0)), 0));
        assert_eq!(free_bytes(), 200);
        ok!(cuCtxSynchronize());
        assert_eq!(free_bytes(), 700);
        get!(cuMemAllocFromPoolAsync(100, pool, 0));
        ok!(cuMemPoolTrimTo(pool, 0));
        assert_eq!(free_bytes(), 900);
    });
}

#[test]
fn copies_and_kernels_cross_adjacent_mappings() {
    once(|gpu| {
        let (base, whole) = (get!(cuMemAddressReserve(64_u64 << 30, 0, 0, 0)), free_bytes());
        for address in [base, base + GRANULE] {
            let physical = granule(gpu.ordinal());
            ok!(cuMemMap(address, GRANULE, 0, physical, 0));
            ok!(cuMemRelease(physical));
        }
        let seam = base + GRANULE - 8;
        assert_eq!((cu!(cuMemsetD8_v2(seam, 0, 1)), gpu.kinds()), (1, vec![Kind::OutOfBounds]));
        grant(base, 2 * GRANULE, gpu.ordinal());
        ok!(cuMemcpyHtoD_v2(seam, [1_u32, 2, 3, 4].as_ptr(), 16));
        assert_eq!(launch(kernel(c"add"), 4, 0, &[seam, seam, 10, 4]), 0);
        assert_eq!(
            (download(seam, 4, 0), free_bytes()),
            (vec![11, 12, 13, 14], whole - 2 * GRANULE - 4)
        );

        assert_eq!(
            [cu!(cuMemAddressFree(base, 64_u64 << 30)), cu!(cuMemUnmap(base, 3 * GRANULE))],
            [1, 1]
        );
        assert_eq!(gpu.kinds(), [Kind::Contract; 2]);
        ok!(cuMemUnmap(base, 2 * GRANULE));
        ok!(cuMemAddressFree(base, 64_u64 << 30));
        assert_eq!(free_bytes(), whole - 4);
    });
}

#[test]
fn two_mappings_of_one_allocation_are_the_same_memory() {
    every_seed(|gpu| {
        let (base, physical) =
            (get!(cuMemAddressReserve(2 * GRANULE, 0, 0, 0)), granule(gpu.ordinal()));
        for address in [base, base + GRANULE] {
            ok!(cuMemMap(address, GRANULE, 0, physical, 0));
            grant(address, GRANULE, gpu.ordinal());
            fill(address, 1, 1, stream());
        }
        assert_eq!(gpu.kinds(), [Kind::Race]);
        assert_eq!(cu!(cuMemMap(base, GRANULE, 0, physical, 0)), 1);
        ok!(cuMemUnmap(base, GRANULE));
        assert_eq!(gpu.kinds(), [Kind::Contract, Kind::UseAfterFree]);
    });
}

#[test]
fn virtual_memory_can_be_turned_off() {
    on(Lease::builder().virtual_memory(false), |gpu| {
        let mut address = 0_u64;
        assert_eq!(get!(cuDeviceGetAttribute(102, gpu.ordinal())), 0);
        assert_eq!(cu!(cuMemAddressReserve(&raw mut address, GRANULE, 0, 0, 0)), 801);
    });
}

#[test]
fn a_copy_onto_part_of_its_own_source_is_reported() {
    once(|gpu| {
        let buffer = holding(&[1, 2, 3, 4]);
        ok!(cuMemcpyDtoDAsync_v2(buffer + 8, buffer, 8, 0));
        gpu.assert_clean();
        ok!(cuMemcpyDtoDAsync_v2(buffer + 4, buffer, 8, 0));
        assert_eq!(gpu.kinds(), [Kind::Contract]);
    });
}

#[test]
fn only_a_peer_copy_reaches_another_devices_mapping_without_access() {
    const PAGE: usize = 2 << 20;
    on(Lease::builder().devices(2), |gpu| {
        let device = gpu.ordinal() as u32;
        let (properties, access) = ([1, 0, 1, device, 0, 0, 0, 0], [1, device, 3]);
        let mapped = get!(cuMemAddressReserve(PAGE, 0, 0, 0));
        ok!(cuMemMap(mapped, PAGE, 0, get!(cuMemCreate(PAGE, properties.as_ptr(), 0)), 0));
        ok!(cuMemSetAccess(mapped, PAGE, access.as_ptr(), 1));
        let peer = get!(cuCtxCreate_v2(0, gpu.ordinals()[1]));
        let remote = holding(&[5]);
        ok!(cuMemcpyPeerAsync(mapped, gpu.context, remote, peer, 4, 0));
        assert_eq!(cu!(cuMemcpyDtoDAsync_v2(mapped, remote, 4, 0)), 1);
        assert_eq!(gpu.kinds(), [Kind::OutOfBounds]);
    });
}
