//! The host using pinned memory before it knows that a copy is complete.

use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, ptr, slice, thread};

use cuda_sim::Kind;

use crate::child::{start, under_command};
use crate::driver::*;

/// Starts a download of `count` threes to `host` on a new stream, and gives that.
fn start_download(host: u64, count: usize) -> u64 {
    let (source, queue) = (holding(&vec![3; count]), stream());
    ok!(cuMemcpyDtoHAsync_v2(host, source, count * 4, queue));
    queue
}

fn bytes(host: u64, len: usize) -> &'static mut [u8] {
    // SAFETY: the tests pass pinned memory, which they never free.
    unsafe { slice::from_raw_parts_mut(host as *mut u8, len) }
}

#[test]
fn reading_a_download_early_is_a_race_even_if_it_has_run() {
    every_seed(|gpu| {
        for (count, has_run) in [(1, false), (1, true), (100_000, false), (100_000, true)] {
            let host = pinned(count);
            let (queue, last) = (start_download(host, count), host + 4 * (count as u64 - 1));
            // The wrong stream.
            ok!(cuStreamSynchronize(stream()));
            if has_run {
                gpu.assert_clean();
            }
            thread::spawn(move || peek(last)).join().unwrap();
            let [finding] = &gpu.take_findings()[..] else { panic!("one finding is expected") };
            assert_eq!((finding.kind, finding.range.clone()), (Kind::Race, Some(host..last + 4)));
            assert!(finding.message.contains(&format!("byte {} of", last - host)), "{finding}");
            ok!(cuStreamSynchronize(queue));
            assert_eq!(peek(last), 3);
        }
    });
}

#[test]
fn every_way_of_knowing_frees_the_buffer() {
    let ways: [fn(u64); 7] = [
        |queue| {
            order(queue, 0);
            ok!(cuMemcpyHtoD_v2(fresh(1), [0_u32].as_ptr(), 4));
        },
        |queue| ok!(cuStreamSynchronize(queue)),
        |queue| while cu!(cuStreamQuery(queue)) != 0 {},
        |queue| ok!(cuEventSynchronize(recorded(queue))),
        |queue| {
            let later = stream();
            order(queue, later);
            ok!(cuStreamDestroy_v2(queue));
            download(holding(&[0]), 1, later);
        },
        |queue| {
            let (sender, done) = std::sync::mpsc::channel();
            host_function(queue, move || sender.send(()).unwrap());
            done.recv().unwrap();
        },
        |queue| {
            let flag = pinned(1);
            assert_eq!(launch(kernel(c"scatter"), 1, queue, &[flag, 1, 1]), 0);
            let gate = pinned(1);
            poke(gate, 0);
            // A query of what cannot finish yet starts the work and proves nothing.
            ok!(cuStreamWaitValue32_v2(queue, gate, 1, 1));
            assert_eq!(cu!(cuStreamQuery(queue)), 600);
            while peek(flag) != 1 {
                thread::yield_now();
            }
            poke(gate, 1);
        },
    ];
    for seed in 0..4 {
        on(cuda_sim::Lease::builder().seed(seed), move |_| {
            for way in ways {
                let host = pinned(2000);
                way(start_download(host, 2000));
                assert_eq!(peek(host + 5000), 3);
                poke(host, 4);
            }
        });
    }
}

#[test]
fn a_copy_within_the_host_is_complete_when_its_call_returns() {
    every_seed(|_| {
        let (from, to) = (pinned(1), pinned(1));
        poke(from, 4);
        ok!(cuMemcpyAsync(to, from, 4, stream()));
        assert_eq!(peek(to), 4);
    });
}

#[test]
fn a_stream_may_wait_for_a_word_that_is_being_downloaded() {
    every_seed(|gpu| {
        let (flag, source, [waiter, setter]) = (pinned(1), holding(&[3]), [stream(), stream()]);
        let gate = gpu.gate(setter);
        ok!(cuMemcpyDtoHAsync_v2(flag, source, 4, setter));
        ok!(cuStreamWaitValue32_v2(waiter, flag, 3, 1));
        gpu.assert_clean();
        gate.open();
        ok!(cuStreamSynchronize(setter));
        ok!(cuStreamSynchronize(waiter));
        // Order through a flag is not followed, so the wait itself counts as a race.
        let findings = gpu.take_findings();
        assert!(findings.iter().flat_map(|it| &it.operations).all(|it| it.stream.is_some()));
    });
}

#[test]
fn a_host_function_may_use_the_buffer_of_a_later_download() {
    every_seed(|_| {
        let (host, queue, (sender, seen)) = (pinned(1), stream(), std::sync::mpsc::channel());
        for value in 0..3 {
            let sender = sender.clone();
            ok!(cuMemcpyDtoHAsync_v2(host, holding(&[value]), 4, queue));
            host_function(queue, move || sender.send(peek(host)).unwrap());
        }
        assert_eq!(Vec::from_iter(seen.iter().take(3)), [0, 1, 2]);
    });
}

#[test]
fn a_neighbour_in_the_same_page_stays_usable_even_by_system_calls() {
    every_seed(|gpu| {
        let (host, (mut reader, mut writer)) = (pinned(4096), io::pipe().unwrap());
        let queue = start_download(host + 64, 3000);
        for neighbour in [host + 60, host + 64 + 12_000] {
            poke(neighbour, 9);
            writer.write_all(bytes(neighbour, 4)).unwrap();
            reader.read_exact(bytes(neighbour, 4)).unwrap();
        }
        gpu.assert_clean();
        ok!(cuStreamSynchronize(queue));

        let queue = start_download(host + 64, 4);
        poke(host + 68, 9);
        ok!(cuStreamSynchronize(queue));
        assert_eq!(gpu.kinds(), [Kind::Race]);
    });
}

#[test]
fn downloads_that_cover_a_page_between_them_are_guarded() {
    every_seed(|gpu| {
        let host = pinned(200);
        let queues = [start_download(host, 100), start_download(host + 400, 100)];
        peek(host + 400);
        assert_eq!(gpu.take_findings()[0].operations[0].stream, Some(queues[1]));
    });
}

#[test]
fn registered_memory_is_guarded_until_it_is_unregistered() {
    every_seed(|gpu| {
        let memory = vec![0_u32; 50_000];
        let (host, middle) = (memory.as_ptr() as u64, memory.as_ptr() as u64 + 100_000);
        ok!(cuMemHostRegister_v2(host, 200_000, 0));
        start_download(host, 50_000);
        peek(middle);
        assert_eq!(gpu.kinds(), [Kind::Race]);
        ok!(cuCtxSynchronize());
        start_download(host, 50_000);
        ok!(cuMemHostUnregister(host));
        peek(middle);
        assert_eq!(gpu.kinds(), [Kind::UseAfterFree]);
    });
}

#[test]
fn changing_an_upload_early_is_a_race_even_if_it_has_run() {
    every_seed(|gpu| {
        let (host, buffer, queue) = (pinned(100_000), fresh(100_000), stream());
        let (mut reader, mut writer) = io::pipe().unwrap();
        for (value, has_run, waits) in [(1, false, false), (2, true, false), (3, false, true)] {
            ok!(cuMemcpyHtoDAsync_v2(buffer, host, 400_000, queue));
            peek(host);
            if has_run {
                gpu.assert_clean();
            }
            if waits {
                ok!(cuStreamSynchronize(queue));
            }
            writer.write_all(&[value]).unwrap();
            reader.read_exact(bytes(host + 123_457, 1)).unwrap();
            ok!(cuStreamSynchronize(queue));
            assert_eq!(gpu.kinds(), Vec::from_iter((!waits).then_some(Kind::Race)));
        }
    });
}

#[test]
fn a_system_call_on_a_pending_download_is_explained() {
    once(|gpu| {
        let (host, (_reader, mut writer)) = (pinned(1), io::pipe().unwrap());
        let queue = start_download(host, 1);
        assert_eq!(writer.write(bytes(host, 4)).unwrap_err().raw_os_error(), Some(libc::EFAULT));
        ok!(cuStreamSynchronize(queue));
        assert_eq!(gpu.kinds(), [Kind::Race]);
    });
}

#[test]
fn command_reports_an_early_read_before_the_program_aborts() {
    let outcome = under_command(&[], || {
        start();
        let host = pinned(1);
        start_download(host, 1);
        while peek(host) != 3 {}
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(1) };
    });
    outcome.assert_status(70);
    assert!(outcome.stderr.contains("the host reads byte 0"), "{}", outcome.stderr);
}

#[test]
fn command_guards_shared_pages_on_request() {
    let outcome = under_command(&["--shared-pages", "--seeds", "4"], || {
        start();
        let host = pinned(1000);
        for early in [host + 60, host + 68, host + 64] {
            let queue = start_download(host + 64, 1);
            peek(early);
            ok!(cuStreamSynchronize(queue));
        }
    });
    let [finding] = &outcome.findings[..] else { panic!("{}", outcome.stderr) };
    assert!(finding.message.contains("byte 0 of the pinned 4 bytes"), "{finding}");
}

#[test]
fn command_leaves_true_faults_to_the_programs_handler_whenever_it_came() {
    static EARLIER: AtomicUsize = AtomicUsize::new(0);
    /// As Python's `faulthandler` does, it puts back the handler before it and raises the signal.
    extern "C" fn handler(signal: i32) {
        // SAFETY: the calls are allowed in a handler, and `EARLIER` points at a leaked action.
        unsafe {
            libc::write(2, c"handled\n".as_ptr().cast(), 8);
            libc::sigaction(signal, EARLIER.load(Ordering::SeqCst) as *const _, ptr::null_mut());
            libc::raise(signal);
        }
    }
    let outcome = under_command(&[], || {
        start();
        let (first, second) = (pinned(1), pinned(1));
        // SAFETY: the actions are valid, and the last access is meant to fault.
        unsafe {
            libc::signal(libc::SIGSEGV, libc::SIG_DFL);
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            start_download(first, 1);
            let [ours, earlier]: &mut [libc::sigaction; 2] =
                Box::leak(Box::new(std::mem::zeroed()));
            ours.sa_sigaction = handler as *const () as usize;
            libc::sigaction(libc::SIGSEGV, ours, earlier);
            EARLIER.store(ptr::from_mut(earlier) as usize, Ordering::SeqCst);
            start_download(second, 1);
            peek(second);
            eprintln!("survived");
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            peek(libc::mmap(ptr::null_mut(), 4096, libc::PROT_NONE, flags, -1, 0) as u64);
        }
    });
    assert_eq!(outcome.findings.len(), 1, "{}", outcome.stderr);
    let signal = std::process::ExitStatus::from_raw(libc::SIGSEGV).to_string();
    for text in ["survived\n", "handled\n", &signal] {
        assert_eq!(outcome.stderr.matches(text).count(), 1, "{text} in {}", outcome.stderr);
    }
}
