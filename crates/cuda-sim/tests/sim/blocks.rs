//! Overruns from one block of a pool into another.

use cuda_sim::Kind;

use crate::driver::*;

/// Three written blocks of 64 words that touch, and one of 10 words after them.
fn pool() -> [u64; 4] {
    let start = holding(&[1; 512]);
    [(0, 256), (256, 256), (512, 256), (768, 40)].map(|(offset, bytes)| {
        ok!(cudaSimBlockAllocated(start + offset, bytes));
        start + offset
    })
}

#[test]
fn a_kernel_may_use_only_the_blocks_that_it_is_given() {
    every_seed(|gpu| {
        let (add, scatter, [a, b, c, short]) = (kernel(c"add"), kernel(c"scatter"), pool());
        for (arguments, overruns) in [
            ([b, a, 1, 64], false),
            ([c, a, 1, 65], true),
            ([short, a, 1, 10], false),
            ([short, a, 1, 11], true),
            ([a, c + 4, 1, 64], true),
        ] {
            assert_eq!(launch(add, 128, 0, &arguments), 0);
            assert_eq!(
                gpu.kinds(),
                Vec::from_iter(overruns.then_some(Kind::OutOfBounds)),
                "{arguments:x?}"
            );
        }
        // It jumps over its neighbour.
        assert_eq!(launch(scatter, 2, 0, &[a, 130, 7]), 0);
        let [finding] = &gpu.take_findings()[..] else { panic!("one finding is expected") };
        assert_eq!(finding.range, Some(c + 8..c + 12));
        assert!(
            finding.message.contains(&format!("past the end of its block of 256 bytes at {a:#x}"))
        );
        ok!(cuCtxSynchronize());
    });
}

#[test]
fn copies_and_fills_stay_in_their_blocks() {
    every_seed(|gpu| {
        let [a, b, c, _] = pool();
        fill(b, 0, 64, 0);
        ok!(cuMemcpyDtoD_v2(c, a, 256));
        download(b + 4, 63, 0);
        assert_eq!(gpu.kinds(), []);
        fill(b, 0, 65, 0);
        ok!(cuMemcpyDtoD_v2(c, a, 257));
        download(b + 4, 64, 0);
        assert_eq!(gpu.kinds(), [Kind::OutOfBounds; 3]);
    });
}

#[test]
fn work_is_held_to_the_blocks_as_they_were_when_it_was_queued() {
    every_seed(|gpu| {
        let ([a, b, ..], gate) = (pool(), gpu.stall_all());
        fill(a, 0, 64, 0);
        ok!(cudaSimBlockAllocated(a, 4));
        fill(a, 0, 2, 0);
        ok!(cudaSimBlockAllocated(a, 512));
        fill(b - 4, 0, 2, 0);
        ok!(cudaSimBlocksForgotten(a, 2048));
        fill(a, 0, 512, 0);
        gate.open();
        let [finding] = &gpu.take_findings()[..] else { panic!("one finding is expected") };
        assert_eq!(
            (finding.range.clone(), gpu.calls().count("cudaSimBlockAllocated")),
            (Some(a + 4..a + 8), 0)
        );
    });
}

#[test]
fn a_kernel_may_follow_a_pointer_that_it_loads() {
    every_seed(|gpu| {
        let [table, row, ..] = pool();
        ok!(cuMemcpyHtoD_v2(table + 248, &raw const row, 8));
        gpu.stand_in("tally", |kernel| {
            let row = kernel.read::<u64>(kernel.arg(0)?, 32)?[31];
            kernel.write(row, &[0_u32; 64])
        });
        assert_eq!(launch(kernel(c"tally"), 1, 0, &[table]), 0);
    });
}
