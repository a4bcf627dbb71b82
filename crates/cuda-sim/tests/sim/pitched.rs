//! Copies and fills in two and three dimensions, arrays, and managed memory.

use cuda_sim::Kind;
use cudarc::driver::sys::{CUDA_MEMCPY2D, CUDA_MEMCPY3D, CUmemorytype};

use crate::driver::*;

/// A copy of `extent` words between two boxes, each given by its address, pitch in words and height.
pub fn box_copy(to: [u64; 3], from: [u64; 3], extent: [usize; 3]) -> CUDA_MEMCPY3D {
    let (null, unified) = (std::ptr::null_mut(), CUmemorytype::CU_MEMORYTYPE_UNIFIED);
    CUDA_MEMCPY3D {
        srcXInBytes: 0,
        srcY: 0,
        srcZ: 0,
        srcLOD: 0,
        srcMemoryType: unified,
        srcHost: null,
        srcDevice: from[0],
        srcArray: null.cast(),
        reserved0: null,
        srcPitch: from[1] as usize * 4,
        srcHeight: from[2] as usize,
        dstXInBytes: 0,
        dstY: 0,
        dstZ: 0,
        dstLOD: 0,
        dstMemoryType: unified,
        dstHost: null,
        dstDevice: to[0],
        dstArray: null.cast(),
        reserved1: null,
        dstPitch: to[1] as usize * 4,
        dstHeight: to[2] as usize,
        WidthInBytes: extent[0] * 4,
        Height: extent[1],
        Depth: extent[2],
    }
}

#[test]
fn a_box_goes_up_and_comes_down_without_its_padding() {
    every_seed(|_| {
        let (source, mut target) = (Vec::from_iter(0..27_u32), [99_u32; 12]);
        let (mut pitch, mut device) = (0_u64, 0_u64);
        ok!(cuMemAllocPitch_v2(&raw mut device, &raw mut pitch, 8, 4, 4));
        assert_eq!((pitch, device % 512), (512, 0));
        let up = box_copy([device, 128, 2], [source.as_ptr() as u64, 3, 3], [2; 3]);
        let up = CUDA_MEMCPY3D { srcXInBytes: 4, srcY: 1, srcZ: 1, ..up };
        ok!(cuMemcpy3D_v2(&raw const up));
        let down = box_copy([target.as_mut_ptr() as u64, 3, 2], [device, 128, 2], [2; 3]);
        ok!(cuMemcpy3DAsync_v2(&raw const down, 0));
        assert_eq!(target, [13, 14, 99, 16, 17, 99, 22, 23, 99, 25, 26, 99]);
    });
}

#[test]
fn the_checker_sees_rows_and_not_the_gaps_between_them() {
    every_seed(|gpu| {
        let matrix = fresh(8);
        ok!(cuMemsetD2D32Async(matrix, 16, 1, 2, 2, stream()));
        ok!(cuMemsetD2D16Async(matrix + 8, 16, 2, 2, 2, stream()));
        ok!(cuCtxSynchronize());
        assert_eq!(gpu.kinds(), []);
        assert_eq!(download(matrix, 8, 0), [1, 1, 0x20002, POISON, 1, 1, 0x20002, POISON]);
        assert_eq!(gpu.kinds(), [Kind::Uninitialized]);

        // The two halves of each row do not overlap, although their ranges do.
        let halves = box_copy([matrix + 8, 4, 0], [matrix, 4, 0], [2, 2, 1]);
        ok!(cuMemcpy3DAsync_v2(&raw const halves, stream()));
        fill(matrix + 28, 0, 1, stream());
        assert_eq!(gpu.kinds(), [Kind::Race]);
    });
}

#[test]
fn a_bad_box_is_refused() {
    once(|gpu| {
        let (to, from) = (fresh(8), holding(&[0; 8]));
        for (copy, findings) in [
            (box_copy([to, 1, 0], [from, 4, 0], [2, 2, 1]), &[][..]),
            (box_copy([to, 2, 1], [from, 2, 2], [2, 2, 2]), &[]),
            (box_copy([to, 1 << 61, 0], [from, 2, 0], [2, 4, 1]), &[]),
            (box_copy([to, 7, 0], [from, 2, 0], [2, 2, 1]), &[Kind::OutOfBounds]),
            (
                box_copy([to, 2, 0], [PTX.as_ptr() as u64, 2, 0], [1, 1 << 36, 1]),
                &[Kind::OutOfBounds],
            ),
        ] {
            assert_eq!((cu!(cuMemcpy3D_v2(&raw const copy)), &gpu.kinds()[..]), (1, findings));
        }
    });
}

#[test]
fn an_array_holds_what_was_copied_into_it() {
    once(|gpu| {
        // Three by two elements, each one 32-bit integer.
        let shape = [3_u64, 2, 1 << 32 | 3];
        let array = get!(cuArrayCreate_v2(shape.as_ptr()));
        let (rows, mut read) = ([1_u32, 2, 3, 4, 5, 6], [0_u32; 2]);
        let mut copy = CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 1,
            srcMemoryType: CUmemorytype::CU_MEMORYTYPE_HOST,
            srcHost: rows.as_ptr().cast(),
            srcDevice: 0,
            srcArray: raw(0).cast(),
            srcPitch: 12,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: CUmemorytype::CU_MEMORYTYPE_ARRAY,
            dstHost: raw(0),
            dstDevice: 0,
            dstArray: raw(array).cast(),
            dstPitch: 0,
            WidthInBytes: 12,
            Height: 1,
        };
        ok!(cuMemcpy2D_v2(&raw const copy));
        ok!(cuMemcpyAtoH_v2(read.as_mut_ptr(), array, 4, 8));
        assert_eq!(read, [5, 6]);
        copy.dstY = 2;
        assert_eq!(cu!(cuMemcpy2D_v2(&raw const copy)), 1);
        assert!(gpu.leaks().iter().any(|leak| leak.made_by == "cuArrayCreate" && leak.bytes == 24));
        ok!(cuArrayDestroy(array));
    });
}

#[test]
fn managed_memory_serves_the_host_and_kernels_and_is_checked() {
    every_seed(|gpu| {
        let (managed, add, queue) = (get!(cuMemAllocManaged(4, 1)), kernel(c"add"), stream());
        let attribute = |attribute: u32| get!(cuPointerGetAttribute(attribute, managed));
        assert_eq!([2, 4, 8].map(attribute), [2, managed, 1]);
        poke(managed, 5);
        ok!(cuMemAdvise(managed, 4, 3, -1));
        ok!(cuMemPrefetchAsync(managed, 4, gpu.ordinal(), queue));
        assert_eq!(cu!(cuMemPrefetchAsync(fresh(1), 4, -1, queue)), 1);
        assert_eq!(launch(add, 1, queue, &[managed, managed, 2, 1]), 0);
        ok!(cuStreamSynchronize(queue));
        assert_eq!(peek(managed), 7);

        assert_eq!(launch(add, 1, queue, &[managed, managed, 2, 1]), 0);
        fill(managed, 0, 1, stream());
        ok!(cuCtxSynchronize());
        assert_eq!(cu!(cuMemFreeHost(managed)), 1);
        assert_eq!(gpu.kinds(), [Kind::Race, Kind::Contract]);
        ok!(cuMemFree_v2(managed));
    });
}
