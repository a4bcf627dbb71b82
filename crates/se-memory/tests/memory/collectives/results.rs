//! What each collective computes, what it refuses, and what it costs.

use se_memory::{Code, Collective, Communicator, Reduction, Result};
use test_support::{Rig, on_every_platform, on_simulator};

use super::{assert_says, checks, on_threads, ranks, sum};

on_every_platform!(
    #[with(seeds(1))]
    fn one_rank_gets_every_result(rig: &Rig) -> Result<()> {
        on_threads(&ranks::<1>(rig), |_, rank| checks::everything(rank))
    }

    #[with(devices(2), seeds(1))]
    fn two_ranks_get_every_result(rig: &Rig) -> Result<()> {
        on_threads(&ranks::<2>(rig), |_, rank| checks::everything(rank))
    }

    #[with(devices(3))]
    fn three_ranks_get_the_right_pieces(rig: &Rig) -> Result<()> {
        on_threads(&ranks::<3>(rig), |_, rank| {
            checks::pieces(rank).and_then(|()| checks::ring(rank))
        })
    }

    #[with(devices(2))]
    fn a_mistake_is_refused_and_changes_nothing(rig: &Rig) -> Result<()> {
        let [a, b] = ranks(rig);
        let (mut x, mut y) = (a.stream.upload(&[1, 2, 3])?, b.stream.upload(&[10, 20, 30])?);
        let (mut out, mut unwritten) = (a.stream.upload(&[7; 3])?, b.stream.allocate(3)?);
        let (state, wrong) = (Code::FailedPrecondition, Code::InvalidArgument);

        let gather = a.submit(Collective::all_gather::<u32>(&x, &mut out));
        assert_says(gather, state, &["all-gather of 3 elements to a place for 3", "2 times"]);
        assert_says(a.submit(Collective::all_to_all(&x, &mut out)), state, &["a multiple of 2"]);
        let scatter = Collective::reduce_scatter(&x, out.view_mut(..1)?, Reduction::Sum);
        assert_says(a.submit(scatter), state, &["3 elements to a place for 1"]);
        assert_says(a.submit(Collective::send(&x, 2)), wrong, &["no rank 2 among 2"]);
        assert_says(a.submit(sum(&mut y)), wrong, &["another device"]);
        assert_says(a.communicator.submit(&b.stream, sum(&mut y)), wrong, &["the stream is on"]);
        let first = a.part(Collective::all_reduce(&x, &mut out, Reduction::Sum));
        let half_good = Communicator::submit_group([first, b.part(sum(&mut unwritten))]);
        assert_says(half_good, state, &["all-reduce of 12 bytes"]);
        let other = a.stream.device().create_stream()?;
        let split = [a.part(sum(&mut x)), (&a.communicator, &other, sum(&mut out))];
        assert_says(Communicator::submit_group(split), wrong, &["two streams"]);

        Communicator::submit_group([a.part(sum(&mut x)), b.part(sum(&mut y))])?;
        assert_eq!(a.stream.download(&x)?, [11, 22, 33]);
        assert_eq!(a.stream.download(&out)?, [7; 3]);
        Ok(())
    }
);

on_simulator!(
    /// The lease counts the program's calls, and not those that NCCL makes.
    #[with(devices(2))]
    fn a_collective_adds_no_driver_call_to_nccls_own(rig: &Rig) -> Result<()> {
        let ranks = ranks::<2>(rig);
        super::connect(&ranks)?;
        let [a, b] = &ranks;
        let (mut x, mut y) = (a.stream.upload(&[1])?, b.stream.upload(&[2])?);
        let mut exchange =
            || Communicator::submit_group([a.part(sum(&mut x)), b.part(sum(&mut y))]);
        exchange()?;
        // On a machine that stalls for a second, the watchdog asks the driver meanwhile.
        let mut count_calls = || -> Result<u64> {
            a.stream.block_host_until_done().and(b.stream.block_host_until_done())?;
            rig.lease().reset_calls();
            exchange().and_then(|()| exchange()).map(|()| rig.lease().calls().total())
        };
        let counts = [count_calls()?, count_calls()?, count_calls()?];
        assert!(counts.contains(&0), "{counts:?}");
        assert_eq!(a.stream.download(&x)?, [3 << 6]);
        Ok(())
    }
);
