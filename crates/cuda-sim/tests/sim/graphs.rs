//! Stream capture and replay.

use std::thread;

use cuda_sim::Kind;

use crate::driver::*;
use crate::memory::{GRANULE, map_at, mapping};

const GLOBAL: u32 = 0;
const THREAD_LOCAL: u32 = 1;
const RELAXED: u32 = 2;

pub fn capturing(mode: u32) -> u64 {
    let queue = stream();
    ok!(cuStreamBeginCapture_v2(queue, mode));
    queue
}

pub fn end(queue: u64) -> Result<u64, u32> {
    let mut graph = 0_u64;
    match cu!(cuStreamEndCapture(queue, &raw mut graph)) {
        0 => Ok(graph),
        code => Err(code),
    }
}

fn instantiate(queue: u64) -> u64 {
    let graph = end(queue).unwrap();
    let executable = get!(cuGraphInstantiateWithFlags(graph, 0));
    ok!(cuGraphDestroy(graph));
    executable
}

fn status(queue: u64) -> u32 {
    let mut status = 9_u32;
    ok!(cuStreamIsCapturing(queue, &raw mut status));
    status
}

fn allocate() -> u32 {
    let mut address = 0_u64;
    cu!(cuMemAlloc_v2(&raw mut address, 4))
}

#[test]
fn captured_work_runs_at_each_launch_and_launches_never_overlap() {
    every_seed(|_| {
        let (add, buffer, host, side) = (kernel(c"add"), holding(&[0, 0]), pinned(2), stream());
        let origin = capturing(GLOBAL);
        order(origin, side);
        assert_eq!([status(origin), status(side)], [1, 1]);
        assert_eq!(launch(add, 1, origin, &[buffer, buffer, 1, 1]), 0);
        assert_eq!(launch(add, 1, side, &[buffer + 4, buffer + 4, 10, 1]), 0);
        order(side, origin);
        ok!(cuMemcpyDtoHAsync_v2(host, buffer, 8, origin));
        let executable = instantiate(origin);
        assert_eq!((status(side), download(buffer, 2, origin)), (0, vec![0, 0]));

        ok!(cuGraphUpload(executable, origin));
        for queue in [origin, stream(), side] {
            ok!(cuGraphLaunch(executable, queue));
        }
        ok!(cuGraphExecDestroy(executable));
        ok!(cuStreamSynchronize(side));
        assert_eq!([peek(host), peek(host + 4)], [3, 30]);
    });
}

#[test]
fn a_replay_is_checked_like_any_work() {
    every_seed(|gpu| {
        let (buffer, side) = (fresh(1), stream());
        let origin = capturing(GLOBAL);
        order(origin, side);
        fill(buffer, 1, 1, origin);
        fill(buffer, 2, 1, side);
        order(side, origin);
        let executable = instantiate(origin);
        ok!(cuGraphLaunch(executable, origin));
        ok!(cuStreamSynchronize(origin));
        assert_eq!(gpu.kinds(), [Kind::Race]);
        ok!(cuMemFree_v2(buffer));
        ok!(cuGraphLaunch(executable, origin));
        assert_eq!(gpu.kinds(), [Kind::UseAfterFree; 2]);
    });
}

#[test]
fn nodes_hold_addresses_and_so_follow_memory_that_is_mapped_again() {
    every_seed(|gpu| {
        let (address, copy) = (mapping(gpu.ordinal()), fresh(1));
        let origin = capturing(GLOBAL);
        fill(address, 7, 1, origin);
        ok!(cuMemcpyDtoDAsync_v2(copy, address, 4, origin));
        let executable = instantiate(origin);
        ok!(cuMemUnmap(address, GRANULE));
        map_at(address, gpu.ordinal());
        ok!(cuGraphLaunch(executable, origin));
        assert_eq!([download(address, 1, origin), download(copy, 1, origin)], [[7]; 2]);
        assert_eq!(gpu.kinds(), []);

        ok!(cuMemUnmap(address, GRANULE));
        ok!(cuGraphLaunch(executable, origin));
        assert_eq!(gpu.kinds(), [Kind::UseAfterFree; 2]);
    });
}

#[test]
fn a_violation_spoils_the_capture_which_must_still_be_ended() {
    once(|_| {
        type Violation = fn(u64) -> u32;
        let violations: [(Violation, u32); 7] = [
            (|_| allocate(), 900),
            (|queue| cu!(cuStreamSynchronize(queue)), 900),
            (|_| cu!(cuCtxSynchronize()), 900),
            (|queue| cu!(cuStreamWaitEvent(queue, recorded(stream()), 0)), 905),
            (|_| cu!(cuStreamQuery(0)), 906),
            (|queue| cu!(cuEventQuery(recorded(queue))), 907),
            (|queue| thread::spawn(move || end(queue).unwrap_err()).join().unwrap(), 908),
        ];
        let buffer = fresh(1);
        for (violation, code) in violations {
            let queue = get!(cuStreamCreate(0));
            ok!(cuStreamBeginCapture_v2(queue, GLOBAL));
            assert_eq!(violation(queue), code);
            assert_eq!((status(queue), cu!(cuMemsetD32Async(buffer, 0, 1, queue))), (2, 901));
            assert_eq!((end(queue), status(queue)), (Err(901), 0));
        }
    });
}

#[test]
fn forks_must_rejoin_and_the_origin_must_end_the_capture() {
    once(|_| {
        assert_eq!(cu!(cuStreamBeginCapture_v2(0, GLOBAL)), 900);
        let (buffer, side) = (fresh(1), stream());
        let origin = capturing(GLOBAL);
        order(origin, side);
        order(side, origin);
        fill(buffer, 1, 1, side);
        assert_eq!(end(origin), Err(904));

        let origin = capturing(GLOBAL);
        order(origin, side);
        assert_eq!([end(side), end(origin)], [Err(903), Err(901)]);
    });
}

#[test]
fn the_mode_decides_who_may_allocate() {
    once(|gpu| {
        let context = gpu.context;
        let elsewhere = move |mut mode: u32| {
            let allocate = move || {
                ok!(cuCtxSetCurrent(context));
                ok!(cuThreadExchangeStreamCaptureMode(&raw mut mode));
                assert_eq!(mode, GLOBAL);
                allocate()
            };
            thread::spawn(allocate).join().unwrap()
        };
        for (mode, expected) in
            [(GLOBAL, [900, 900, 0]), (THREAD_LOCAL, [900, 0, 0]), (RELAXED, [0; 3])]
        {
            let queue = capturing(mode);
            assert_eq!([allocate(), elsewhere(GLOBAL), elsewhere(RELAXED)], expected);
            assert_eq!(end(queue).is_ok(), mode == RELAXED);
        }
    });
}

#[test]
fn a_global_capture_forbids_host_waits_unless_the_thread_is_relaxed() {
    once(|_| {
        let other = stream();
        let event = recorded(other);
        let waits: [&dyn Fn() -> u32; 4] = [
            &|| cu!(cuEventSynchronize(event)),
            &|| cu!(cuEventQuery(event)),
            &|| cu!(cuStreamSynchronize(other)),
            &|| cu!(cuStreamQuery(other)),
        ];
        for wait in waits {
            let (queue, mut mode) = (capturing(GLOBAL), RELAXED);
            ok!(cuThreadExchangeStreamCaptureMode(&raw mut mode));
            assert_eq!((wait(), status(queue)), (0, 1));
            ok!(cuThreadExchangeStreamCaptureMode(&raw mut mode));
            assert_eq!((wait(), end(queue)), (900, Err(901)));
        }
    });
}

#[test]
fn an_external_event_needs_a_capture() {
    once(|_| {
        let queue = stream();
        let event = recorded(queue);
        assert_eq!(cu!(cuStreamWaitEvent(queue, event, 1)), 401);
        assert_eq!(cu!(cuEventRecordWithFlags(event, queue, 1)), 401);
    });
}

#[test]
fn two_threads_may_not_launch_one_graph_at_once() {
    on(cuda_sim::Lease::builder().queue_depth(1), |gpu| {
        let (executable, queue, context) = (instantiate(capturing(RELAXED)), stream(), gpu.context);
        let gate = gpu.gate(queue);
        let launchers = [(); 2].map(|()| {
            thread::spawn(move || {
                ok!(cuCtxSetCurrent(context));
                ok!(cuGraphLaunch(executable, queue));
            })
        });
        while gpu.calls().count("cuGraphLaunch") < 2 {
            thread::yield_now();
        }
        gate.open();
        launchers.into_iter().for_each(|launcher| launcher.join().unwrap());
        assert_eq!(gpu.kinds(), [Kind::Contract]);
    });
}
