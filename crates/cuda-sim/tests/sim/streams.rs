//! Streams, events and host functions.

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::time::Duration;

use cuda_sim::{Kind, Lease};

use crate::driver::*;

#[test]
fn a_gate_holds_its_own_stream_and_those_that_wait_for_it() {
    every_seed(|gpu| {
        let (host, source, [held, follower, free]) =
            (pinned(1), holding(&[3]), [stream(), stream(), stream()]);
        let gate = gpu.gate(held);
        order(held, follower);
        ok!(cuMemcpyDtoHAsync_v2(host, source, 4, follower));
        assert_eq!(download(source, 1, free), [3]);
        assert_eq!(gpu.kinds(), []);
        assert_eq!(cu!(cuStreamQuery(follower)), 600);
        gate.open();
        ok!(cuStreamSynchronize(follower));
        assert_eq!((cu!(cuStreamQuery(held)), peek(host)), (0, 3));
    });
}

#[test]
fn stalling_everything_reaches_streams_made_later() {
    once(|gpu| {
        let gate = gpu.stall_all();
        let event = recorded(stream());
        assert_eq!((gpu.kinds(), cu!(cuEventQuery(event))), (vec![], 600));
        gate.open();
        ok!(cuEventSynchronize(event));
    });
}

#[test]
fn work_finishes_when_nobody_waits_and_after_its_stream_is_destroyed() {
    once(|_| {
        let (host, queue) = (pinned(1), stream());
        fill(host, 3, 1, queue);
        ok!(cuStreamDestroy_v2(queue));
        while peek(host) != 3 {
            std::thread::yield_now();
        }
    });
}

/// Has three streams race through launches, waits and queries, and gives the order in which their
/// kernels ran and what the queries answered. The host stops for `pause` before step `paused_step`.
fn schedule(seed: u64, paused_step: u64, pause: Duration) -> (Vec<u64>, Vec<u32>) {
    let (sender, outcome) = mpsc::channel();
    on(Lease::builder().seed(seed).without_mode(cuda_sim::Mode::SharedQueue), move |gpu| {
        let (ran, order_of_steps) = mpsc::channel();
        gpu.stand_in("tally", move |kernel| {
            kernel.arg::<u64>(0).map(|step| ran.send(step).unwrap())
        });
        let (tally, streams, _pinned) =
            (kernel(c"tally"), [stream(), stream(), stream()], pinned(1));
        let mut answers = Vec::new();
        for step in 0..60 {
            if step == paused_step {
                std::thread::sleep(pause);
            }
            let [own, other] = [step * step / 3, step / 2].map(|at| streams[at as usize % 3]);
            assert_eq!(launch(tally, 1, own, &[step]), 0);
            match step % 13 {
                3 | 8 => order(other, own),
                5 => answers.extend([cu!(cuStreamQuery(other)), cu!(cuStreamQuery(other))]),
                12 => ok!(cuStreamSynchronize(other)),
                _ => {}
            }
        }
        ok!(cuCtxSynchronize());
        sender.send((order_of_steps.try_iter().collect(), answers)).unwrap();
    });
    outcome.recv().unwrap()
}

#[test]
fn a_seed_replays_its_schedule_however_fast_the_host_is() {
    let replay = |seed| {
        let first = schedule(seed, 0, Duration::ZERO);
        for (step, milliseconds) in [(0, 0), (9, 2), (24, 70)] {
            assert_eq!(
                schedule(seed, step, Duration::from_millis(milliseconds)),
                first,
                "seed {seed}"
            );
        }
        first
    };
    let schedules: BTreeSet<_> = (0..4).map(replay).collect();
    assert_eq!(schedules.len(), 4);
}

#[test]
fn seeds_choose_different_orders() {
    let (sender, winners) = mpsc::channel();
    for seed in 0..16 {
        let sender = sender.clone();
        on(Lease::builder().seed(seed), move |gpu| {
            let (buffer, gate) = (fresh(1), gpu.stall_all());
            fill(buffer, 1, 1, stream());
            fill(buffer, 2, 1, stream());
            assert_eq!(gpu.kinds(), []);
            gate.open();
            ok!(cuCtxSynchronize());
            sender.send(download(buffer, 1, 0)[0]).unwrap();
            assert_eq!(gpu.kinds(), [Kind::Race]);
        });
    }
    assert_eq!(winners.try_iter().collect::<BTreeSet<_>>(), [1, 2].into());
}

#[test]
fn the_legacy_stream_is_ordered_with_blocking_streams_only() {
    every_seed(|gpu| {
        let (buffer, blocking) = (fresh(1), get!(cuStreamCreate(0)));
        const PER_THREAD: u64 = 2;
        for (value, queue) in (0..).zip([blocking, 0, PER_THREAD, 0, blocking]) {
            fill(buffer, value, 1, queue);
        }
        assert_eq!(download(buffer, 1, 0), [4]);
        assert_eq!(gpu.kinds(), []);

        // Neither of these waits for the device, whatever their names suggest.
        ok!(cuMemsetD32_v2(buffer, 1, 1));
        fill(buffer, 2, 1, stream());
        let other = fresh(1);
        ok!(cuMemcpyHtoD_v2(other, [1_u32].as_ptr(), 4));
        fill(other, 2, 1, stream());
        assert_eq!(gpu.kinds(), [Kind::Race; 2]);
    });
}

#[test]
fn a_wait_keeps_the_record_that_it_found() {
    once(|gpu| {
        let (a, b) = (stream(), stream());
        let event = recorded(a);
        ok!(cuStreamWaitEvent(b, event, 0));
        let _gate = gpu.gate(a);
        ok!(cuEventRecord(event, a));
        ok!(cuStreamSynchronize(b));
        assert_eq!(cu!(cuEventQuery(event)), 600);
    });
}

#[test]
fn an_event_that_was_never_recorded_is_complete_and_earns_a_warning() {
    once(|gpu| {
        let event = get!(cuEventCreate(0));
        ok!(cuEventQuery(event));
        ok!(cuStreamWaitEvent(stream(), event, 0));
        assert!(gpu.warnings()[0].contains("never recorded"));
    });
}

#[test]
fn timing_needs_two_finished_timed_events() {
    once(|gpu| {
        let (queue, untimed, mut time) = (stream(), get!(cuEventCreate(2)), 0_f32);
        let start = recorded(queue);
        ok!(cuEventRecord(untimed, queue));
        let gate = gpu.gate(queue);
        let end = recorded(queue);
        for (other, code) in [(untimed, 400), (get!(cuEventCreate(0)), 400), (end, 600)] {
            assert_eq!(cu!(cuEventElapsedTime(&raw mut time, start, other)), code);
        }
        gate.open();
        ok!(cuEventSynchronize(end));
        ok!(cuEventElapsedTime_v2(&raw mut time, start, end));
        assert!(time > 0.0);
    });
}

#[test]
fn a_delay_occupies_its_own_stream_only() {
    let options = Lease::builder()
        .download_delay(Duration::from_secs(3600))
        .upload_delay(Duration::from_millis(2));
    on(options, |gpu| {
        let (source, slow, quick, mut time) = (holding(&[1]), stream(), stream(), 0_f32);
        ok!(cuMemcpyDtoHAsync_v2(pinned(1), source, 4, slow));
        let (gate, start) = (gpu.gate(quick), recorded(quick));
        ok!(cuMemcpyHtoDAsync_v2(fresh(1), pinned(1), 4, quick));
        let end = recorded(quick);
        gate.open();
        ok!(cuEventSynchronize(end));
        ok!(cuEventElapsedTime(&raw mut time, start, end));
        assert!(time >= 2.0, "{time}");
        assert_eq!(cu!(cuStreamQuery(slow)), 600);
        gpu.fault(700);
    });
}

#[test]
fn priorities_are_clamped() {
    once(|_| {
        let (queue, mut priority) = (get!(cuStreamCreateWithPriority(NON_BLOCKING, -100)), 0_i32);
        let (mut least, mut greatest) = (1_i32, 1_i32);
        ok!(cuCtxGetStreamPriorityRange(&raw mut least, &raw mut greatest));
        ok!(cuStreamGetPriority(queue, &raw mut priority));
        assert!(priority == greatest && greatest < least);
    });
}

#[test]
fn a_host_function_holds_its_stream_and_may_not_call_the_driver() {
    every_seed(|gpu| {
        let (queue, (answer, answers), (release, released)) =
            (stream(), mpsc::channel(), mpsc::channel());
        host_function(queue, move || {
            answer.send(cu!(cuStreamQuery(queue))).unwrap();
            released.recv().unwrap()
        });
        assert_eq!(answers.recv(), Ok(800));
        ok!(cuEventSynchronize(recorded(stream())));
        assert_eq!(cu!(cuStreamQuery(queue)), 600);
        release.send(()).unwrap();
        assert_eq!(gpu.kinds(), [Kind::Contract]);
    });
}

#[test]
fn a_fault_skips_host_functions_but_tells_callbacks() {
    extern "C" fn callback(_stream: u64, status: u32, host: u64) {
        poke(host, status);
    }
    every_seed(|gpu| {
        let (queue, host) = (stream(), pinned(2));
        let _gate = gpu.gate(queue);
        host_function(queue, move || poke(host, 1));
        ok!(cuStreamAddCallback(queue, callback as *const (), host + 4, 0));
        gpu.fault(719);
        assert_eq!(cu!(cuStreamSynchronize(queue)), 719);
        assert_eq!([peek(host), peek(host + 4)], [POISON, 719]);
    });
}

#[test]
fn stale_handles_are_refused_and_reported() {
    once(|gpu| {
        let (queue, event) = (stream(), recorded(0));
        ok!(cuStreamDestroy_v2(queue));
        ok!(cuEventDestroy_v2(event));
        assert_ne!(stream(), queue);
        assert!(gpu.stall(raw(queue)).is_err());
        assert_eq!([cu!(cuStreamQuery(queue)), cu!(cuEventDestroy_v2(event))], [400, 400]);
        assert_eq!(gpu.kinds(), [Kind::Contract; 2]);
    });
}

#[test]
fn a_stream_waits_until_the_host_sets_a_word() {
    every_seed(|gpu| {
        let (queue, flag, out) = (stream(), pinned(1), pinned(1));
        // The condition, its operand, a word that fails it, and one that meets it.
        for (condition, value, closed, open) in
            [(0, u32::MAX, u32::MAX - 1, 1), (1, 5, 6, 5), (2, 6, 9, 4), (3, !1, 1, 2)]
        {
            poke(flag, closed);
            poke(out, 0);
            ok!(cuStreamWaitValue32_v2(queue, flag, value, condition));
            fill(out, 7, 1, queue);
            gpu.assert_clean();
            assert_eq!((cu!(cuStreamQuery(queue)), peek(out)), (600, 0));
            poke(flag, open);
            ok!(cuStreamSynchronize(queue));
            assert_eq!(peek(out), 7);
        }
    });
}

#[test]
fn a_wait_needs_an_aligned_pinned_word_that_outlives_it() {
    once(|gpu| {
        let (queue, flag) = (stream(), pinned(2));
        for (address, flags, code) in [(flag + 1, 0, 1), (flag, 4, 1), (fresh(1), 0, 801)] {
            assert_eq!(cu!(cuStreamWaitValue32_v2(queue, address, 0, flags)), code);
        }
        ok!(cuStreamWaitValue32_v2(queue, flag, 0, 1));
        ok!(cuMemFreeHost(flag));
        assert_eq!(gpu.kinds(), [cuda_sim::Kind::UseAfterFree]);
    });
}

#[test]
fn the_per_thread_forms_take_the_null_stream_to_be_the_threads_own() {
    const PER_THREAD: u64 = 2;
    every_seed(|gpu| {
        let (buffer, tally) = (holding(&[1]), kernel(c"tally"));
        let gate = gpu.gate(PER_THREAD);
        ok!(cuMemsetD32Async_ptsz(buffer, 7, 1, 0));
        let pointers = [&raw const buffer];
        ok!(cuLaunchKernel_ptsz(tally, 1, 1, 1, 1, 1, 1, 0, 0, pointers.as_ptr(), 0));
        assert_eq!(cu!(cuStreamQuery_ptsz(0)), 600);
        drop(gate);
        assert_eq!(download(buffer, 1, PER_THREAD), [8]);

        // Another thread has another stream, which nothing orders with this one.
        ok!(cuMemsetD32Async_ptsz(buffer, 2, 1, 0));
        let context = gpu.context;
        let other = std::thread::spawn(move || {
            ok!(cuCtxSetCurrent(context));
            ok!(cuMemsetD32_v2_ptds(buffer, 3, 1));
        });
        other.join().unwrap();
        assert_eq!(gpu.kinds(), [cuda_sim::Kind::Race]);
    });
}

#[test]
fn events_show_streams_side_by_side_although_one_runs_after_the_other() {
    once(|gpu| {
        let (add, buffer, queues) = (kernel(c"add"), holding(&[0; 2]), [stream(), stream()]);
        let gate = gpu.stall_all();
        let [first, second] = [0, 1].map(|at| {
            let (start, word) = (recorded(queues[at]), buffer + 4 * at as u64);
            assert_eq!(launch(add, 1, queues[at], &[word, word, 1, 1]), 0);
            [start, recorded(queues[at])]
        });
        gate.open();
        queues.into_iter().for_each(|queue| ok!(cuStreamSynchronize(queue)));
        for (start, end) in [(first[0], second[1]), (second[0], first[1])] {
            assert!(f32::from_bits(get!(cuEventElapsedTime(start, end)) as u32) > 0.0);
        }
    });
}

#[test]
fn a_query_that_waits_for_work_which_then_faults_gives_the_fault() {
    for by_event in [false, true] {
        once(move |gpu| {
            let (queue, flag) = (stream(), pinned(1));
            poke(flag, 0);
            gpu.stand_in("bump", |_| panic!("on purpose"));
            ok!(cuStreamWaitValue32_v2(queue, flag, 1, 1));
            assert_eq!(launch(kernel(c"bump"), 1, queue, &[]), 0);
            let event = recorded(queue);
            let query =
                || if by_event { cu!(cuEventQuery(event)) } else { cu!(cuStreamQuery(queue)) };
            assert_eq!([query(), query()], [600; 2]);
            poke(flag, 1);
            assert_eq!(std::iter::repeat_with(query).find(|&code| code != 600), Some(719));
            assert_eq!(gpu.take_findings().len(), 1);
        });
    }
}
