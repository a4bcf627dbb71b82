//! `malloc` and `free` in kernels.

use cuda_sim::Kind;

use crate::driver::*;

const PTX: &str = concat!(include_str!("../../../ptx-vm/tests/kernels/allocation.ptx"), "\0");
const CU_LIMIT_MALLOC_HEAP_SIZE: u32 = 2;
const ILLEGAL_ADDRESS: u32 = 700;

fn kernels() -> [u64; 2] {
    let module = get!(cuModuleLoadData(PTX.as_ptr()));
    [c"acquire", c"release"].map(|name| get!(cuModuleGetFunction(module, name.as_ptr())))
}

#[test]
fn blocks_last_from_launch_to_launch_within_the_limit() {
    once(|_| {
        ok!(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 2000));
        let ([acquire, release], blocks, out) = (kernels(), fresh(6), fresh(2));
        for _ in 0..2 {
            assert_eq!(launch(acquire, 3, 0, &[blocks, 900]), 0);
            assert_eq!(download(blocks, 6, 0)[4..], [0, 0]);
            assert_eq!(launch(release, 2, 0, &[blocks, out, 0]), 0);
            assert_eq!(download(out, 2, 0), [0, 7]);
        }
    });
}

#[test]
fn a_use_after_free_is_found_in_the_same_launch_and_in_a_later_one() {
    for reads_at_once in [1, 0] {
        once(move |gpu| {
            let ([acquire, release], blocks, out) = (kernels(), fresh(2), fresh(1));
            launch(acquire, 1, 0, &[blocks, 4]);
            launch(release, 1, 0, &[blocks, out, reads_at_once]);
            if reads_at_once == 0 {
                launch(release, 1, 0, &[blocks, out, 0]);
            }
            assert_eq!(cu!(cuCtxSynchronize()), ILLEGAL_ADDRESS);
            assert_eq!(gpu.kinds(), [Kind::UseAfterFree]);
        });
    }
}
