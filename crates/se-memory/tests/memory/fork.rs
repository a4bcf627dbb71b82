//! A forked child, which has the parent's memory and none of its threads.

use se_memory::{Code, Platform, Result};
use test_support::{Rig, on_every_platform};

use crate::support::*;

/// Runs `child` in a forked process, and says whether it returned true.
fn in_a_fork(child: impl FnOnce() -> bool) -> bool {
    // SAFETY: the child runs only `child`, and ends without running the parent's exit handlers.
    unsafe {
        let mut status = -1;
        match libc::fork() {
            -1 => panic!("fork failed"),
            0 => {
                libc::alarm(50);
                let passed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child));
                libc::_exit(i32::from(!passed.unwrap_or(false)))
            }
            child => libc::waitpid(child, &mut status, 0) == child && status == 0,
        }
    }
}

on_every_platform!(
    fn a_forked_child_is_told_so_and_the_parent_goes_on(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let mut x = stream.upload(&[1u32, 2])?;
        let gate = stall(rig, &stream);
        add_constant(rig, &stream, &mut x, 1)?;
        stream.on_complete(|status| status)?;
        let (event, pinned) = (stream.record_event()?, stream.download_pinned(&x)?);

        let mut everything = Some((stream, x, pinned));
        assert!(in_a_fork(|| {
            let (stream, mut x, pinned) = everything.take().unwrap();
            let mut outcomes = vec![
                stream.download(&x).map(drop),
                stream.on_complete(|status| status),
                stream.fill(&mut x, 0),
                launch_empty(rig, &stream),
                stream.allocate::<u32>(1).map(drop),
                stream.block_host_until_done(),
                stream.is_idle().map(drop),
                stream.device().create_stream().map(drop),
                event.wait(),
                run(x.ready()),
                pinned.as_slice().map(drop),
                rig.executor(0).synchronize(),
            ];
            outcomes.extend((!rig.is_host()).then(|| Platform::cuda().map(drop)));
            // What the child drops must not wait for locks that the parent's threads held.
            drop((x, pinned, stream));
            outcomes.into_iter().all(|outcome| {
                outcome.is_err_and(|e| {
                    e.code() == Code::FailedPrecondition && e.to_string().contains("fork")
                })
            })
        }));

        gate.open();
        let (stream, x, pinned) = everything.unwrap();
        assert_eq!((pinned.as_slice()?, &stream.download(&x)?[..]), (&[2, 3][..], &[2, 3][..]));
        Ok(())
    }
);
