//! NCCL's rules on order, groups and blocking, as a C program and as cudarc meet them.

use std::ffi::{CStr, c_char};
use std::thread;
use std::time::Duration;

use cuda_sim::{Builder, Kind, Lease};
use cudarc::driver::CudaContext;
use cudarc::nccl::{self, ReduceOp};

use crate::driver::*;

const UINT32: u32 = 3;
const SUM: u32 = 0;
const INVALID_ARGUMENT: u32 = 4;
const INVALID_USAGE: u32 = 5;
const IN_PROGRESS: u32 = 7;
const LAUNCH_TIMEOUT: u32 = 702;

/// # Safety
/// `F` is the function's type.
unsafe fn function<F>(name: &str) -> F {
    let name = std::ffi::CString::new(name).unwrap();
    // SAFETY: the caller's promise.
    unsafe {
        let symbol =
            libc::dlsym(libc::dlopen(c"libnccl.so.2".as_ptr(), libc::RTLD_NOW), name.as_ptr());
        assert!(!symbol.is_null(), "no {name:?}");
        std::mem::transmute_copy(&symbol)
    }
}

/// Calls a function whose arguments each fit a register, and gives its result.
macro_rules! nccl {
    ($name:ident($($argument:expr),*)) => {{
        let mut words = vec![$(Word::word($argument)),*];
        words.resize(8, 0);
        type Entry = extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64) -> u32;
        // SAFETY: the C calling convention ignores arguments beyond a function's own.
        let entry = unsafe { function::<Entry>(stringify!($name)) };
        entry(words[0], words[1], words[2], words[3], words[4], words[5], words[6], words[7])
    }};
}

/// A rank, with a stream and four words that hold its number plus one.
#[derive(Clone, Copy)]
struct Rank {
    context: u64,
    comm: u64,
    stream: u64,
    data: u64,
}

impl Rank {
    fn sum(&self, count: usize) -> u32 {
        nccl!(ncclAllReduce(self.data, self.data, count, UINT32, SUM, self.comm, self.stream))
    }

    fn state(&self) -> u32 {
        let mut state = u32::MAX;
        assert_eq!(nccl!(ncclCommGetAsyncError(self.comm, &raw mut state)), 0);
        state
    }

    /// Polls until the state is not `passing`.
    fn state_after(&self, passing: u32) -> u32 {
        std::iter::repeat_with(|| self.state())
            .inspect(|_| thread::yield_now())
            .find(|&it| it != passing)
            .unwrap()
    }

    fn first_word(&self) -> u32 {
        ok!(cuCtxSetCurrent(self.context));
        download(self.data, 1, self.stream)[0]
    }
}

fn group(calls: impl FnOnce()) -> u32 {
    assert_eq!(nccl!(ncclGroupStart()), 0);
    calls();
    nccl!(ncclGroupEnd())
}

/// Makes two ranks from one thread, which leaves the first one's context current.
fn ranks(gpu: &Gpu, is_blocking: bool) -> [Rank; 2] {
    #[derive(Clone, Copy)]
    #[repr(C)]
    struct Id([u8; 128]);
    type Init = extern "C" fn(*mut u64, i32, Id, i32, *const [u32; 6]) -> u32;

    let (mut id, config) = (Id([0; 128]), [24, 0, 0xcafe_beef, 21400, is_blocking.into(), 0]);
    assert_eq!(nccl!(ncclGetUniqueId(&raw mut id)), 0);
    assert_eq!(nccl!(ncclGroupStart()), 0);
    let ranks = [0, 1].map(|rank| {
        let (context, mut comm) = (get!(cuDevicePrimaryCtxRetain(gpu.ordinals()[rank])), 0);
        ok!(cuCtxSetCurrent(context));
        // SAFETY: that is its type.
        let init = unsafe { function::<Init>("ncclCommInitRankConfig") };
        assert_eq!(init(&mut comm, 2, id, rank as i32, &config), 0);
        Rank { context, comm, stream: stream(), data: holding(&[rank as u32 + 1; 4]) }
    });
    assert_eq!(nccl!(ncclGroupEnd()), if is_blocking { 0 } else { IN_PROGRESS });
    assert_eq!(ranks.map(|rank| rank.state_after(IN_PROGRESS)), [0, 0]);
    ok!(cuCtxSetCurrent(gpu.context));
    ranks
}

/// The ranks after a first collective, which leaves their data as it was.
fn connected(gpu: &Gpu) -> [Rank; 2] {
    let ranks = ranks(gpu, true);
    assert_eq!(group(|| ranks.iter().for_each(|rank| assert_eq!(rank.sum(0), 0))), 0);
    ranks
}

fn two(seed: u64) -> Builder {
    Lease::builder().devices(2).seed(seed)
}

fn abort(ranks: [Rank; 2]) {
    ranks.iter().for_each(|rank| assert_eq!(nccl!(ncclCommAbort(rank.comm)), 0));
}

#[track_caller]
fn assert_finds(gpu: &Gpu, kind: Kind, parts: &[&str]) {
    let findings = gpu.take_findings();
    assert!(!findings.is_empty() && findings.iter().all(|it| it.kind == kind), "{findings:#?}");
    assert!(parts.iter().all(|part| findings[0].message.contains(part)), "{findings:#?}");
}

#[test]
fn cudarc_reduces_and_gathers_across_devices() {
    let lease = Lease::builder().devices(3).build().unwrap();
    let stream = |&ordinal: &usize| CudaContext::new(ordinal).unwrap().new_stream().unwrap();
    let comms = nccl::Comm::from_devices(lease.ordinals().iter().map(stream).collect()).unwrap();
    let buffers = |comm: &nccl::Comm| {
        let input = comm.stream().clone_htod(&[comm.rank() as f32 + 1.0]).unwrap();
        (input, [1, 3].map(|len| comm.stream().alloc_zeros::<f32>(len).unwrap()))
    };
    let mut buffers: Vec<_> = comms.iter().map(buffers).collect();
    nccl::group_start().unwrap();
    for (comm, (input, [product, all])) in comms.iter().zip(&mut buffers) {
        comm.reduce(input, Some(product), &ReduceOp::Prod, 1).unwrap();
        comm.all_gather(input, all).unwrap();
    }
    nccl::group_end().unwrap();
    for (comm, (_, [product, all])) in comms.iter().zip(&buffers) {
        // cudarc records its events when it makes a call, which in a group is too early.
        comm.stream().synchronize().unwrap();
        assert_eq!(comm.stream().clone_dtoh(product).unwrap(), [[0.0, 6.0, 0.0][comm.rank()]]);
        assert_eq!(comm.stream().clone_dtoh(all).unwrap(), [1.0, 2.0, 3.0]);
    }
    lease.assert_clean();
}

#[test]
fn the_checker_sees_what_a_collective_reads_and_writes() {
    for seed in 0..4 {
        on(two(seed), |gpu| {
            let ([a, b], other) = (connected(gpu), stream());
            assert_eq!([a.sum(2), b.sum(2)], [0, 0]);
            fill(a.data + 8, 9, 2, other);
            assert_eq!(gpu.kinds(), []);
            fill(a.data + 4, 9, 1, other);
            assert_finds(gpu, Kind::Race, &["ncclAllReduce", "cuMemsetD32Async"]);

            let unwritten = Rank { data: fresh(1), ..a };
            assert_eq!([unwritten.sum(1), b.sum(1)], [0, 0]);
            assert_finds(gpu, Kind::Uninitialized, &["ncclAllReduce"]);
        });
    }
}

#[test]
fn ranks_that_both_send_first_are_a_deadlock() {
    for is_connected in [false, true] {
        on(two(0), move |gpu| {
            let ranks = ranks(gpu, true);
            let send = |rank: usize| {
                nccl!(ncclSend(
                    ranks[rank].data,
                    1,
                    UINT32,
                    1 - rank,
                    ranks[rank].comm,
                    ranks[rank].stream
                ))
            };
            let receive = |rank: usize| {
                nccl!(ncclRecv(
                    ranks[rank].data + 4,
                    1,
                    UINT32,
                    1 - rank,
                    ranks[rank].comm,
                    ranks[rank].stream
                ))
            };
            if is_connected {
                assert_eq!(
                    group(|| assert_eq!([send(0), receive(0), send(1), receive(1)], [0; 4])),
                    0
                );
                // Otherwise the device may find the deadlock soon enough for a call to return it.
                let gates = ranks.map(|rank| gpu.gate(rank.stream));
                assert_eq!([send(0), send(1), receive(0), receive(1)], [0; 4]);
                drop(gates);
                assert_eq!(ranks.map(|rank| rank.state_after(0)), [INVALID_USAGE; 2]);
            } else {
                let both = thread::scope(|scope| {
                    [0, 1].map(|rank| scope.spawn(move || send(rank))).map(|it| it.join().unwrap())
                });
                assert_eq!(both, [INVALID_USAGE; 2]);
            }
            abort(ranks);
            assert_finds(
                gpu,
                Kind::Deadlock,
                &["wait for each other", "rank 0 in", "rank 1 in", "ncclSend"],
            );
        });
    }
}

#[test]
fn one_thread_that_drives_two_ranks_without_a_group_is_a_deadlock() {
    on(two(0).nccl_timeout(Duration::from_millis(50)), |gpu| {
        let ranks = ranks(gpu, true);
        assert_eq!(ranks[0].sum(1), INVALID_USAGE);
        assert_finds(
            gpu,
            Kind::Deadlock,
            &["rank 0 has waited 50ms", "ncclAllReduce(1 uint32, sum)"],
        );
        abort(ranks);
    });
}

#[test]
fn a_mismatch_is_a_finding_and_faults_a_program_that_never_asks() {
    let run = |gpu: &Gpu| {
        let ranks @ [a, b] = ranks(gpu, true);
        // Otherwise the device may find the mismatch soon enough for the call to return it.
        let gates = [gpu.gate(a.stream), gpu.gate(b.stream)];
        assert_eq!(group(|| assert_eq!([a.sum(2), b.sum(3)], [0, 0])), 0);
        drop(gates);
        let waited = cu!(cuStreamSynchronize(a.stream));
        if gpu.findings().iter().any(|finding| finding.kind == Kind::Deadlock) {
            abort(ranks);
            gpu.take_findings();
            return false;
        }
        assert_eq!((waited, b.state_after(0)), (LAUNCH_TIMEOUT, INVALID_USAGE));
        // SAFETY: that is its type, and it gives a C string.
        let last = unsafe {
            CStr::from_ptr(function::<extern "C" fn(u64) -> *const c_char>("ncclGetLastError")(0))
        };
        assert!(last.to_string_lossy().contains("the ranks disagree"), "{last:?}");
        assert_finds(
            gpu,
            Kind::Contract,
            &["ncclAllReduce(2 uint32, sum)", "ncclAllReduce(3 uint32, sum)"],
        );
        abort(ranks);
        true
    };
    // The fault comes after the timeout, which on a busy machine may pass before both ranks have started.
    let timeouts = [200, 2000, 20_000].map(Duration::from_millis);
    assert!(timeouts.into_iter().any(|timeout| on(two(0).nccl_timeout(timeout), run)));
}

#[test]
fn a_non_blocking_call_takes_effect_only_when_it_is_no_longer_in_progress() {
    on(two(1), |gpu| {
        let [a, b] = ranks(gpu, false);
        assert_eq!([a.sum(1), a.state(), a.sum(1)], [IN_PROGRESS, IN_PROGRESS, INVALID_ARGUMENT]);
        assert_finds(gpu, Kind::Contract, &["the last call is in progress"]);
        assert_eq!((b.sum(1), a.first_word()), (IN_PROGRESS, 1));
        assert_eq!([a.state(), b.state(), a.first_word()], [0, 0, 3]);
    });
}

#[test]
fn a_group_on_two_streams_comes_after_both_and_holds_back_both() {
    for seed in 0..4 {
        on(two(seed), |gpu| {
            let [a, b] = connected(gpu);
            let (a2, b2) =
                (Rank { stream: stream(), data: fresh(1), ..a }, Rank { data: b.data + 4, ..b });
            fill(a2.data, 10, 1, a2.stream);
            assert_eq!(group(|| assert_eq!([a.sum(1), a2.sum(1), b.sum(1), b2.sum(1)], [0; 4])), 0);
            assert_eq!([a2.first_word(), a.first_word()], [12, 3]);
        });
    }
}

#[test]
fn an_abort_ends_a_waiting_kernel_and_leaves_poison() {
    on(two(0), |gpu| {
        let [a, b] = connected(gpu);
        assert_eq!(b.first_word(), 2);
        assert_eq!([a.sum(1), nccl!(ncclCommAbort(a.comm))], [0, 0]);
        assert_eq!(a.first_word(), POISON);
    });
}

#[test]
fn broken_rules_are_refused_and_reported() {
    on(two(0), |gpu| {
        let [a, b] = connected(gpu);
        let refused = |result, part| {
            assert_eq!(result, INVALID_ARGUMENT, "{part}");
            assert_finds(gpu, Kind::Contract, &[part]);
        };
        refused(Rank { stream: b.stream, ..a }.sum(1), "not on the communicator's device");
        refused(
            nccl!(ncclAllReduce(a.data, a.data + 4, 2, UINT32, SUM, a.comm, a.stream)),
            "overlap",
        );
        refused(
            nccl!(ncclAllReduce(a.data, a.data, 1, 77, SUM, a.comm, a.stream)),
            "77 is not a data type",
        );
        refused(nccl!(ncclBcast(a.data, 1, UINT32, -1, a.comm, a.stream)), "the root is -1");
        assert_eq!(nccl!(ncclCommDestroy(a.comm)), 0);
        refused(a.sum(1), "has been destroyed");
        assert_eq!(nccl!(ncclGroupEnd()), INVALID_USAGE);

        let (mut comms, twice) = ([0_u64; 2], [gpu.ordinal() as i32; 2]);
        assert_eq!(nccl!(ncclCommInitAll(comms.as_mut_ptr(), 2, twice.as_ptr())), INVALID_USAGE);
    });
}
