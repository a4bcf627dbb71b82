//! Launches that are spread over several host threads.

use std::num::NonZeroUsize;
use std::thread;

use ptx_vm::{FaultKind, Launch};

use crate::harness::{Device, line, ptx, random};

fn spread(blocks: u32, threads: u32) -> Launch<'static> {
    line(blocks, threads).host_threads(NonZeroUsize::new(4).unwrap()).instruction_budget(u64::MAX)
}

#[test]
fn launches_from_several_threads_share_the_pool_and_lose_no_atomic() {
    let bytes = random(200_000, |rng| rng.u8(..4));
    let mut expected = [0u32; 256];
    bytes.iter().for_each(|&byte| expected[usize::from(byte)] += 10);
    let count = || {
        let mut device = Device::new(ptx!("parallel"));
        let (bytes, counts) = (device.upload(&bytes), device.zeros::<u32>(256));
        for _ in 0..10 {
            device.try_run("histogram", spread(500, 64), &[&bytes, &200_000, &counts]).unwrap();
        }
        assert_eq!(device.download(counts), expected);
    };
    thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(count))));
}

#[test]
fn blocks_on_different_threads_wait_for_each_other() {
    let mut device = Device::new(ptx!("parallel"));
    let (turn, order) = (device.zeros::<u32>(1), device.zeros::<u32>(20));
    device.try_run("relay", spread(20, 40), &[&turn, &order]).unwrap();
    assert!(device.download(order).into_iter().eq((0..20).rev()));
}

#[test]
fn the_lowest_block_that_faults_is_reported_and_those_before_it_finish() {
    let mut device = Device::new(ptx!("faults"));
    for _ in 0..20 {
        let out = device.zeros::<i32>(64 * 700 + 5);
        let fault = device.try_run("fill", spread(4000, 64), &[&out]).unwrap_err();
        assert_eq!(fault.kind(), FaultKind::IllegalAddress);
        assert_eq!((fault.block(), fault.thread()), (Some([700, 0, 0]), Some([5, 0, 0])));
        assert!(device.download(out).iter().all(|&value| value == 1));
    }
}
