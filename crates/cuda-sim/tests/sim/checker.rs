//! Bugs are found under every seed, and correct programs get no finding.

use std::sync::mpsc;

use cuda_sim::Kind;

use crate::driver::*;

#[test]
fn a_race_names_its_operations_streams_and_bytes() {
    every_seed(|gpu| {
        let (buffer, copy, writer, reader) = (holding(&[0; 16]), fresh(16), stream(), stream());
        fill(buffer + 8, 1, 4, writer);
        ok!(cuMemcpyDtoDAsync_v2(copy, buffer + 16, 32, reader));
        let [finding] = &gpu.take_findings()[..] else { panic!("one finding is expected") };
        assert_eq!((finding.kind, finding.seed), (Kind::Race, gpu.seed()));
        assert_eq!(finding.range, Some(buffer + 16..buffer + 24));
        let mut parties: Vec<_> =
            finding.operations.iter().map(|op| (&*op.name, op.stream)).collect();
        parties.sort();
        assert_eq!(
            parties,
            [("cuMemcpyDtoDAsync", Some(reader)), ("cuMemsetD32Async", Some(writer))]
        );
    });
}

#[test]
fn every_way_of_ordering_two_writes_is_accepted() {
    every_seed(|_| {
        let orderings: [fn(u64, u64); 7] = [
            order,
            |first, second| {
                let between = stream();
                order(first, between);
                order(between, second);
                ok!(cuStreamDestroy_v2(between));
            },
            |first, _| ok!(cuStreamSynchronize(first)),
            |_, _| ok!(cuCtxSynchronize()),
            |first, _| ok!(cuEventSynchronize(recorded(first))),
            |first, _| {
                let event = recorded(first);
                while cu!(cuEventQuery(event)) == 600 {}
            },
            |first, _| {
                let (done, wait) = mpsc::channel();
                host_function(first, move || done.send(()).unwrap());
                wait.recv().unwrap();
            },
        ];
        for ordering in orderings {
            let (buffer, first, second) = (fresh(1), stream(), stream());
            fill(buffer, 1, 1, first);
            ordering(first, second);
            fill(buffer, 2, 1, second);
            assert_eq!(download(buffer, 1, second), [2]);
        }
    });
}

#[test]
fn a_write_races_with_the_one_of_many_readers_that_it_did_not_wait_for() {
    every_seed(|gpu| {
        let (shared, copies, writer) = (holding(&[0]), fresh(100), stream());
        let readers = Vec::from_iter((0..100).map(|_| stream()));
        for missed in [0, 41, 99] {
            for (index, &reader) in readers.iter().enumerate() {
                ok!(cuMemcpyDtoDAsync_v2(copies + 4 * index as u64, shared, 4, reader));
                if index != missed {
                    order(reader, writer);
                }
            }
            // So that the write is checked against all of the reads.
            assert_eq!(gpu.kinds(), []);
            fill(shared, 1, 1, writer);
            let [finding] = &gpu.take_findings()[..] else { panic!("one finding is expected") };
            assert_eq!(finding.operations[0].stream, Some(readers[missed]));
            ok!(cuCtxSynchronize());
        }
    });
}

#[test]
fn work_that_merely_happened_to_finish_first_still_races() {
    every_seed(|gpu| {
        let (buffer, other, first, second) = (fresh(1), fresh(1), stream(), stream());
        fill(buffer, 1, 1, first);
        ok!(cuStreamDestroy_v2(first));
        assert_eq!(gpu.kinds(), []);
        // Enough work in between for the checker to tidy up several times.
        for _ in 0..1000 {
            fill(other, 0, 1, second);
        }
        ok!(cuStreamSynchronize(second));
        fill(buffer, 2, 1, second);
        assert_eq!(gpu.kinds(), [Kind::Race]);
    });
}

#[test]
fn a_later_host_wait_does_not_excuse_work_that_was_already_queued() {
    every_seed(|gpu| {
        let (buffer, other, first, second) = (fresh(1), fresh(1), stream(), stream());
        let gate = gpu.gate(second);
        fill(buffer, 2, 1, second);
        fill(buffer, 1, 1, first);
        for _ in 0..500 {
            fill(other, 0, 1, first);
            ok!(cuStreamSynchronize(first));
        }
        gate.open();
        assert_eq!(gpu.kinds(), [Kind::Race]);
    });
}

#[test]
fn a_write_races_with_each_reader_that_it_does_not_wait_for() {
    every_seed(|gpu| {
        let (shared, [a, b, writer]) = (holding(&[1]), [stream(), stream(), stream()]);
        for reader in [a, b] {
            ok!(cuMemcpyDtoDAsync_v2(fresh(1), shared, 4, reader));
        }
        assert_eq!(gpu.kinds(), []);
        order(b, writer);
        fill(shared, 2, 1, writer);
        let findings = gpu.take_findings();
        assert_eq!(
            findings.iter().map(|found| found.operations[0].stream).collect::<Vec<_>>(),
            [Some(a)]
        );
    });
}

#[test]
fn kernels_race_only_on_the_bytes_that_they_touch() {
    every_seed(|gpu| {
        let (scatter, buffer, a, b) = (kernel(c"scatter"), fresh(4096), stream(), stream());
        assert_eq!(launch(scatter, 1024, a, &[buffer, 4, 1]), 0);
        assert_eq!(launch(scatter, 1024, b, &[buffer + 4, 4, 2]), 0);
        assert_eq!(gpu.kinds(), []);
        assert_eq!(launch(scatter, 1, b, &[buffer + 16 * 1000, 0, 3]), 0);
        assert_eq!(gpu.kinds(), [Kind::Race]);
    });
}

#[test]
fn atomics_race_with_plain_accesses_but_not_with_each_other() {
    every_seed(|gpu| {
        let (tally, total, a, b) = (kernel(c"tally"), holding(&[0]), stream(), stream());
        assert_eq!([a, b].map(|stream| launch(tally, 50, stream, &[total])), [0, 0]);
        assert_eq!(gpu.kinds(), []);
        assert_eq!(download(total, 1, a), [100]);
        assert_eq!(gpu.kinds(), [Kind::Race]);
    });
}

#[test]
fn freeing_without_waiting_is_a_use_after_free() {
    every_seed(|gpu| {
        let (queue, buffer, host) = (stream(), fresh(1), pinned(1));
        fill(buffer, 1, 1, queue);
        ok!(cuMemFree_v2(buffer));
        assert_eq!(gpu.kinds(), [Kind::UseAfterFree]);

        ok!(cuMemcpyHtoDAsync_v2(fresh(1), host, 4, queue));
        ok!(cuMemFreeHost(host));
        assert_eq!(gpu.kinds(), [Kind::UseAfterFree]);

        assert_eq!(cu!(cuMemsetD32Async(buffer, 1, 1, queue)), 1);
        assert_eq!(launch(kernel(c"tally"), 1, queue, &[buffer]), 0);
        assert_eq!(cu!(cuStreamSynchronize(queue)), 700);
        assert_eq!(gpu.kinds(), [Kind::UseAfterFree; 2]);
    });
}

#[test]
fn one_element_too_far_is_out_of_bounds() {
    every_seed(|gpu| {
        let (buffer, queue) = (fresh(33), stream());
        assert_eq!(cu!(cuMemsetD8Async(buffer, 0, 33 * 4 + 1, queue)), 1);
        assert_eq!(gpu.kinds(), [Kind::OutOfBounds]);
        assert_eq!(launch(kernel(c"scatter"), 34, queue, &[buffer, 1, 0]), 0);
        assert_eq!(cu!(cuStreamSynchronize(queue)), 700);
        let [finding] = &gpu.take_findings()[..] else { panic!("one finding is expected") };
        assert_eq!(
            (finding.kind, &finding.range),
            (Kind::OutOfBounds, &Some(buffer + 132..buffer + 136))
        );
        assert!(finding.message.contains("past the end of the 132 bytes"), "{finding}");
        assert!(finding.message.contains("thread [33, 0, 0]"), "{finding}");
    });
}

#[test]
fn unwritten_bytes_are_followed_through_device_copies() {
    every_seed(|gpu| {
        let (source, copy, queue) = (fresh(4), holding(&[0; 4]), stream());
        fill(source, 9, 3, queue);
        ok!(cuMemcpyDtoDAsync_v2(copy, source, 16, queue));
        assert_eq!(launch(kernel(c"add"), 3, queue, &[fresh(4), copy, 1, 3]), 0);
        assert_eq!(gpu.kinds(), []);

        assert_eq!(launch(kernel(c"add"), 4, queue, &[fresh(4), copy, 1, 4]), 0);
        assert_eq!(download(copy, 4, queue), [9, 9, 9, POISON]);
        let found: Vec<_> =
            gpu.take_findings().into_iter().map(|found| (found.kind, found.range)).collect();
        assert_eq!(found, vec![(Kind::Uninitialized, Some(copy + 12..copy + 16)); 2]);
    });
}

#[test]
fn the_host_changing_a_pending_upload_is_a_race() {
    every_seed(|gpu| {
        let (host, buffer, queue) = (pinned(1), fresh(1), stream());
        let gate = gpu.gate(queue);
        poke(host, 1);
        ok!(cuMemcpyHtoDAsync_v2(buffer, host, 4, queue));
        poke(host, 2);
        gate.open();
        assert_eq!(download(buffer, 1, queue), [2]);
        assert_eq!(gpu.kinds(), [Kind::Race]);
    });
}

#[test]
fn pinned_memory_may_be_changed_in_stream_order() {
    every_seed(|gpu| {
        let (host, source, target, queue) = (pinned(1), holding(&[5]), fresh(2), stream());
        let gate = gpu.gate(queue);
        ok!(cuMemcpyDtoHAsync_v2(host, source, 4, queue));
        ok!(cuMemcpyHtoDAsync_v2(target, host, 4, queue));
        host_function(queue, move || poke(host, 6));
        ok!(cuMemcpyHtoDAsync_v2(target + 4, host, 4, queue));
        gate.open();
        assert_eq!(download(target, 2, queue), [5, 6]);
    });
}

#[test]
fn a_declared_call_is_checked_like_a_kernel() {
    every_seed(|gpu| {
        let (input, output, a, b) = (holding(&[1; 4]), fresh(4), stream(), stream());
        gpu.declare(raw(a), "gemm", Some(input..input + 16), Some(output..output + 16)).unwrap();
        download(output, 4, a);
        gpu.declare(raw(a), "gemm", Some(input..input + 16), None).unwrap();
        fill(input + 12, 0, 1, b);
        let [finding] = &gpu.take_findings()[..] else { panic!("one finding is expected") };
        assert!(finding.kind == Kind::Race && finding.message.contains("gemm"), "{finding}");
    });
}
