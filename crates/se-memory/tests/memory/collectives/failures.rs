//! A rank that is late, gone, broken or mistaken fails the others, and never hangs them.

use se_memory::{
    Code, Collective, Communicator, CommunicatorOptions, Error, Reduction, Result, Stream,
};
use test_support::{Rig, eventually, on_every_platform, on_simulator};

use super::{Rank, assert_says, connect, on_threads, ranks, ranks_with, sum, with_a_short_timeout};
use crate::support::{add_constant, fail_by_callback, fault, stall};

/// Submits, and waits for the result.
fn finish(rank: &Rank, collective: Collective<'_>) -> Result<()> {
    rank.submit(collective).and_then(|()| rank.stream.block_host_until_done())
}

on_every_platform!(
    #[with(devices(2), seeds(1))]
    fn a_rank_that_never_arrives_fails_the_collective_and_its_readers(rig: &Rig) -> Result<()> {
        with_a_short_timeout(|options, within| {
            let ranks = ranks_with::<2>(rig, options)?;
            connect(&ranks)?;
            let (a, device) = (&ranks[0], ranks[0].stream.device());
            let [reader, next_reader, bystander]: [Stream; 3] = crate::support::streams(device);
            let (mut values, earlier) = (a.stream.zeros(3)?, a.stream.upload(&[5])?);
            let unrelated = bystander.upload(&[6])?;
            let mut copy = next_reader.allocate(3)?;

            a.submit(sum(&mut values))?;
            add_constant(rig, &reader, &mut values, 1)?;
            next_reader.copy(&values, &mut copy)?;
            let words = ["all-reduce #2 (sum of 3 u32) on rank 0 of 2", within];
            assert_says(next_reader.download(&copy), Code::DeadlineExceeded, &words);
            assert_says(a.stream.block_host_until_done(), Code::DeadlineExceeded, &words);
            assert_eq!(
                (bystander.download(&earlier)?, bystander.download(&unrelated)?),
                (vec![5], vec![6])
            );

            let mut late = ranks[1].stream.zeros(3)?;
            assert_says(ranks[1].submit(sum(&mut late)), Code::DeadlineExceeded, &words);
            ranks[1].stream.block_host_until_done()
        })
    }

    /// NCCL waits for its first collective in the call, and not on the stream.
    #[with(devices(2), seeds(1))]
    fn the_first_collective_times_out_too(rig: &Rig) -> Result<()> {
        with_a_short_timeout(|options, within| {
            let [a, _b] = ranks_with(rig, options)?;
            let values = a.stream.zeros::<f32>(2)?;
            let words = ["send #1 (2 f32 to rank 1) on rank 0 of 2", within];
            assert_says(finish(&a, Collective::send(&values, 1)), Code::DeadlineExceeded, &words);
            assert_says(a.communicator.health(), Code::DeadlineExceeded, &words);
            Ok(())
        })
    }

    #[with(devices(2))]
    fn an_abort_releases_the_others_at_once(rig: &Rig) -> Result<()> {
        let ranks = ranks::<2>(rig);
        connect(&ranks)?;
        let [a, b] = &ranks;
        let mut values = a.stream.zeros(1)?;
        a.submit(sum(&mut values))?;
        b.communicator.abort(Error::new(Code::Cancelled, "out of data"));
        let words = ["all-reduce #2", "rank 1 gave up: out of data"];
        assert_says(a.stream.download(&values), Code::Cancelled, &words);
        assert_says(a.communicator.health(), Code::Cancelled, &words[1..]);
        Ok(())
    }

    #[with(devices(2))]
    fn an_abort_spares_what_has_finished(rig: &Rig) -> Result<()> {
        let [a, b] = ranks(rig);
        let (mut x, mut y) = (a.stream.upload(&[1])?, b.stream.upload(&[2])?);
        Communicator::submit_group([a.part(sum(&mut x)), b.part(sum(&mut y))])?;
        rig.executor(0).synchronize()?;
        a.communicator.abort(Error::new(Code::Cancelled, "done"));
        assert_eq!(a.stream.download(&x)?, [3]);
        Ok(())
    }

    #[with(devices(2), overtaking)]
    fn an_aborted_collective_keeps_its_memory_until_it_has_stopped(rig: &Rig) -> Result<()> {
        let ranks = ranks::<2>(rig);
        connect(&ranks)?;
        let (a, other) = (&ranks[0], ranks[0].stream.device().create_stream()?);
        let mut values = a.stream.zeros(64)?;
        let (address, gate) = (values.address(), stall(rig, &a.stream));
        a.submit(sum(&mut values))?;
        a.communicator.abort(Error::new(Code::Cancelled, "stop"));
        drop(values);

        let next = other.zeros::<u32>(64)?;
        assert_ne!(next.address(), address);
        gate.open();
        assert_says(a.stream.block_host_until_done(), Code::Cancelled, &["stop"]);
        assert_eq!(other.download(&next)?, [0; 64]);
        Ok(())
    }

    #[with(devices(2), seeds(1))]
    fn a_rank_that_faults_fails_the_others(rig: &Rig) -> Result<()> {
        let ranks = ranks::<2>(rig);
        connect(&ranks)?;
        let [a, b] = &ranks;
        let (mut x, mut y) = (a.stream.zeros(1)?, b.stream.zeros(1)?);
        let gate = stall(rig, &b.stream);
        fault(rig, &b.stream)?;
        Communicator::submit_group([a.part(sum(&mut x)), b.part(sum(&mut y))])?;
        gate.open();
        assert_says(a.stream.download(&x), Code::Internal, &["all-reduce #2", "rank 1 has failed"]);
        Ok(())
    }

    #[with(devices(2))]
    fn a_rank_whose_stream_has_failed_gives_up(rig: &Rig) -> Result<()> {
        let ranks = ranks::<2>(rig);
        connect(&ranks)?;
        let [a, b] = &ranks;
        let (mut x, mut y) = (a.stream.zeros(1)?, b.stream.zeros(1)?);
        a.submit(sum(&mut x))?;
        fail_by_callback(&b.stream);
        assert_says(b.submit(sum(&mut y)), Code::Aborted, &["disk full"]);
        assert_says(a.stream.download(&x), Code::Aborted, &["rank 1 gave up: disk full"]);
        Ok(())
    }

    #[with(devices(2), seeds(1))]
    fn a_rank_that_is_dropped_fails_those_who_wait_for_it(rig: &Rig) -> Result<()> {
        let timeout = std::time::Duration::from_secs(20);
        let ranks = ranks_with::<2>(rig, &CommunicatorOptions::new().timeout(timeout))?;
        connect(&ranks)?;
        let [a, b] = ranks;
        drop(b);
        let error = finish(&a, sum(&mut a.stream.zeros(1)?)).unwrap_err();
        assert!(error.to_string().contains("all-reduce #2"), "{error}");
        // Real NCCL notices only on some transports.
        assert!([Code::Aborted, Code::DeadlineExceeded].contains(&error.code()), "{error:?}");
        assert!(eventually(|| a.communicator.health().is_err()));
        Ok(())
    }

    /// Had NCCL been given both calls, the simulated one would leave a finding.
    #[with(devices(2), seeds(1))]
    fn ranks_that_disagree_both_get_an_error(rig: &Rig) -> Result<()> {
        for case in ["count", "type", "reduction", "operation", "root", "message"] {
            on_threads(&ranks::<2>(rig), |index, rank| {
                let mut values = rank.stream.zeros::<u32>(4)?;
                let collective = match (case, index) {
                    ("count", 1) => {
                        Collective::all_reduce_in_place(values.view_mut(1..)?, Reduction::Sum)
                    }
                    ("type", 1) => Collective::all_reduce_in_place(
                        values.as_view_mut().cast::<f32>()?,
                        Reduction::Sum,
                    ),
                    ("reduction", 1) => {
                        Collective::all_reduce_in_place(&mut values, Reduction::Max)
                    }
                    ("operation", 1) | ("root", _) => {
                        Collective::broadcast_in_place(&mut values, index)
                    }
                    ("message", 0) => Collective::send(&values, 1),
                    ("message", 1) => Collective::receive(values.view_mut(1..)?, 0),
                    _ => sum(&mut values),
                };
                assert_says(finish(rank, collective), Code::InvalidArgument, &["#1", "disagree"]);
                Ok(())
            })?;
        }
        Ok(())
    }

    #[with(devices(2), seeds(1))]
    fn the_parts_of_one_group_are_compared(rig: &Rig) -> Result<()> {
        let [a, b] = ranks(rig);
        let (mut x, mut y) = (a.stream.zeros(3)?, b.stream.zeros(2)?);
        let unequal = Communicator::submit_group([a.part(sum(&mut x)), b.part(sum(&mut y))]);
        let words =
            ["rank 1 has all-reduce #1 (sum of 2 u32)", "rank 0 has all-reduce #1 (sum of 3"];
        assert_says(unequal, Code::InvalidArgument, &words);
        assert_says(a.communicator.health(), Code::InvalidArgument, &words);
        Ok(())
    }

    /// In each case the ranks' signatures match one by one, and NCCL would still mix them up.
    #[with(devices(2), seeds(1))]
    fn ranks_agree_on_groups_graphs_and_the_order_of_messages(rig: &Rig) -> Result<()> {
        for (case, words) in [
            ("group", "in a group of 2"),
            ("graph", "from a graph"),
            ("other graph", "captured call 2"),
            ("all-to-all", "has all-to-all #"),
        ] {
            let (ranks, prepared) = (ranks::<2>(rig), std::sync::Barrier::new(2));
            on_threads(&ranks, |index, rank| {
                let (Rank { communicator, stream }, other) = (rank, 1 - index);
                let capture = || {
                    stream
                        .capture(stream.zeros(2)?, |on, x| communicator.submit(on, sum(x)))
                        .map_err(Error::from)
                };
                let mut graphs = [capture()?, capture()?];
                let (mut x, mut y, mut z) =
                    (stream.zeros(2)?, stream.zeros(2)?, stream.zeros::<u32>(1)?);
                prepared.wait();
                let group = |it: [Collective<'_>; 2]| {
                    Communicator::submit_group(it.map(|it| rank.part(it)))
                };
                let queued = match (case, index) {
                    ("group", 0) => group([sum(&mut x), sum(&mut y)]),
                    ("graph", 0) | ("other graph", _) => stream.replay(&mut graphs[index]),
                    ("all-to-all", 0) => {
                        group([Collective::send(&z, other), Collective::all_to_all(&x, &mut y)])
                    }
                    ("all-to-all", 1) => group([
                        Collective::all_to_all(&x, &mut y),
                        Collective::receive(&mut z, other),
                    ]),
                    _ => rank.submit(sum(&mut x)),
                };
                let finished = queued.and_then(|()| stream.block_host_until_done());
                assert_says(finished, Code::InvalidArgument, &["disagree", words]);
                Ok(())
            })?;
        }
        Ok(())
    }

    #[with(devices(2), seeds(1))]
    fn a_capture_that_fails_on_one_rank_can_be_made_again(rig: &Rig) -> Result<()> {
        on_threads(&ranks::<2>(rig), |index, Rank { communicator, stream }| {
            let capture = |outcome: Result<()>| {
                let record = |on: &Stream, x: &mut _| communicator.submit(on, sum(x)).and(outcome);
                stream.capture(stream.upload(&[1])?, record).map_err(Error::from)
            };
            assert!(index == 1 || capture(Err(Error::invalid("not yet"))).is_err());
            let mut graph = capture(Ok(()))?;
            stream.replay(&mut graph)?;
            assert_eq!(stream.download(graph.buffers())?, [2]);
            Ok(())
        })
    }

    #[with(devices(2), seeds(1))]
    fn a_replay_that_is_refused_takes_no_turn(rig: &Rig) -> Result<()> {
        on_threads(&ranks::<2>(rig), |index, Rank { communicator, stream }| {
            let mut graph =
                stream.capture(stream.allocate(1)?, |on, x| communicator.submit(on, sum(x)))?;
            if index == 0 {
                assert_says(stream.replay(&mut graph), Code::FailedPrecondition, &[]);
            }
            stream.fill(graph.buffers_mut(), 2)?;
            stream.replay(&mut graph)?;
            communicator.submit(stream, sum(graph.buffers_mut()))?;
            assert_eq!(stream.download(graph.buffers())?, [8]);
            Ok(())
        })
    }
);

on_simulator!(
    /// A GPU's fault is heard of only from a later call, which may be NCCL's or name a healthy GPU too.
    #[with(devices(2), seeds(2))]
    fn a_lost_device_is_named_whichever_call_meets_it_first(rig: &Rig) -> Result<()> {
        const LAUNCH_FAILED: u32 = 719;
        let meet = |rig: &Rig, call: &str, lost: usize| -> Result<()> {
            let devices = [0, 1].map(|index| crate::support::warm_device(rig, index));
            let streams = [devices[0].create_stream()?, devices[1].create_stream()?];
            let (mut x, mut y) = (streams[0].zeros(1)?, streams[1].zeros(1)?);
            let (reader, local) = (devices[1 - lost].create_stream()?, || {
                Communicator::local(&devices, &CommunicatorOptions::new())
            });
            let kept = reader.upload(&[7])?;
            let ranks = if call == "linking" { Vec::new() } else { local()? };
            let mut exchange = || {
                let (a, b) =
                    ((&ranks[0], &streams[0], sum(&mut x)), (&ranks[1], &streams[1], sum(&mut y)));
                Communicator::submit_group([a, b])
            };
            if call == "a later collective" {
                exchange()?;
            }
            fault(rig, &streams[lost])?;
            // This runs the kernel, and tells the runtime nothing.
            rig.lease().assert_clean();

            let outcome = if call.ends_with("collective") { exchange() } else { local().map(drop) };
            let name = format!("{} has failed", devices[lost].executor());
            assert_says(outcome.clone(), Code::Internal, &[&name, "LAUNCH_FAILED"]);
            assert_eq!(outcome.unwrap_err().driver_code(), Some(LAUNCH_FAILED), "{call}");
            for rank in ranks.iter().filter(|_| call.ends_with("collective")) {
                assert_eq!(rank.health().unwrap_err().driver_code(), Some(LAUNCH_FAILED), "{call}");
            }
            assert_eq!(reader.download(&kept)?, [7], "{call}");
            Ok(())
        };
        for call in ["linking", "joining", "the first collective", "a later collective"] {
            (0..2).try_for_each(|lost| rig.with_fresh(|rig| meet(rig, call, lost)))?;
        }
        Ok(())
    }

    #[with(devices(2))]
    fn a_first_copy_from_a_lost_device_spares_the_one_that_copies(rig: &Rig) -> Result<()> {
        let [near, far] = [0, 1].map(|index| crate::support::warm_device(rig, index));
        let (near, far) = (near.create_stream()?, far.create_stream()?);
        let (source, kept) = (far.upload(&[1u32])?, near.upload(&[7u32])?);
        far.block_host_until_done()?;
        fault(rig, &far)?;
        rig.lease().assert_clean();
        let name = format!("{} has failed", far.device().executor());
        assert_says(near.copy(&source, &mut near.allocate(1)?), Code::Internal, &[&name]);
        assert_eq!(near.download(&kept)?, [7]);
        Ok(())
    }
);
