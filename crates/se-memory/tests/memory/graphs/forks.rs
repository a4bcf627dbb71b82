//! Captures that fork to further streams and join them.

use se_memory::{Code, DeviceBuffer, Error, Result, Stream};
use test_support::{Rig, on_every_platform};

use crate::support::*;

/// `x = (x + 1) + (x + 10)`, the two halves side by side, with no order written by hand.
fn diamond(rig: &Rig, stream: &Stream, x: &mut DeviceBuffer<u32>) -> Result<()> {
    let side = stream.sub_stream()?;
    let half = |on: &Stream, value| {
        let mut half = on.allocate(x.len())?;
        on.copy(&*x, &mut half)?;
        add_constant(rig, on, &mut half, value).map(|()| half)
    };
    let (left, right) = (half(stream, 1)?, half(&side, 10)?);
    add(rig, stream, &left, &right, x)
}

on_every_platform!(
    fn the_same_code_forks_with_and_without_a_capture(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let mut x = stream.upload(&[0u32, 1])?;
        let thrice = |on: &Stream, x: &mut _| (0..3).try_for_each(|_| diamond(rig, on, x));
        thrice(&stream, &mut x)?;
        assert_eq!(stream.download(&x)?, [77, 85]);
        let mut graph = stream.capture(x, thrice)?;
        (0..2).try_for_each(|_| stream.replay(&mut graph))?;
        assert_eq!(stream.download(graph.buffers())?, [77 * 64 + 693, 85 * 64 + 693]);
        Ok(())
    }

    fn buffers_order_the_branches_and_the_end_joins_them(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let [mut x, mut y, mut z] = [(); 3].map(|()| stream.allocate::<u32>(2).unwrap());
        let mut graph = stream.capture_shared(|main| {
            let side = main.sub_stream()?;
            let nested = side.sub_stream()?;
            iota(rig, main, &mut x, 1)?;
            side.copy(&x, &mut y)?;
            iota(rig, main, &mut x, 10)?;
            add(rig, &nested, &x, &y, &mut z)?;
            add_constant(rig, &side, &mut z, 100)
        })?;
        stream.replay_shared(&mut graph, [&mut x, &mut y, &mut z])?;
        assert_eq!(stream.download(&z)?, [111, 113]);
        Ok(())
    }

    fn a_branch_takes_scratch_from_another_only_after_a_join(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let mut graph = stream.capture_shared(|main| {
            let side = main.sub_stream()?;
            let address = |on: &Stream| Ok::<_, Error>(new_iota(rig, on, 0, 2)?.address());
            let theirs = address(&side)?;
            let ours = new_iota(rig, main, 0, 2)?;
            assert_ne!(ours.address(), theirs);
            main.wait_for(&side)?;
            assert_eq!(address(main)?, theirs);
            // Freed by one branch and taken by the other, it must still be waited for.
            let _large = main.allocate::<u32>(1000)?;
            assert_eq!(address(&side)?, theirs);
            Ok(())
        })?;
        stream.replay(&mut graph)?;
        stream.block_host_until_done()
    }

    fn a_fork_ends_with_its_capture(rig: &Rig) -> Result<()> {
        let [stream, other] = streams(&device(rig));
        let mut escaped = None;
        let failed = stream.capture_shared(|main| {
            let side = escaped.insert(main.sub_stream()?);
            launch_empty(rig, side)?;
            assert_eq!(code(side.wait_for(&stream)), Code::FailedPrecondition);
            assert_eq!(
                code(other.capture_shared(|it| it.wait_for(side))),
                Code::FailedPrecondition
            );
            Err(Error::new(Code::Cancelled, "changed my mind"))
        });
        assert_eq!(code(failed), Code::Cancelled);
        let side = escaped.unwrap();
        assert_eq!(code(launch_empty(rig, &side)), Code::FailedPrecondition);
        assert_eq!(code(side.sub_stream()), Code::FailedPrecondition);
        rig.executor(0).synchronize()
    }
);

// Only the driver shows which dependencies a graph was given.
#[cfg(feature = "cuda")]
test_support::on_simulator!(
    fn branches_wait_only_to_fork_and_to_join_and_are_used_again(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let mut x = stream.zeros::<u32>(2)?;
        rig.lease().reset_calls();
        stream.capture_shared(|on| (0..10).try_for_each(|_| diamond(rig, on, &mut x)))?;
        let count = |name| rig.lease().calls().count(name);
        assert_eq!(["cuStreamCreateWithPriority", "cuStreamWaitEvent"].map(count), [2, 2 * 10 + 1]);
        Ok(())
    }
);
