//! Collectives among other work: on several streams, in graphs, and outliving their handles.

use se_memory::{Collective, Communicator, Result};
use test_support::{Rig, on_every_platform};

use super::{Rank, connect, on_threads, ranks, sum};
use crate::support::{add_constant, new_iota, stall};

on_every_platform!(
    #[with(devices(2))]
    fn a_collective_is_ordered_with_other_streams(rig: &Rig) -> Result<()> {
        on_threads(&ranks::<2>(rig), |index, rank| {
            let compute = rank.stream.device().create_stream()?;
            let mut values = new_iota(rig, &compute, 10 * index as u32, 2)?;
            for _ in 0..3 {
                rank.submit(sum(&mut values))?;
                add_constant(rig, &compute, &mut values, 1)?;
            }
            assert_eq!(compute.download(&values)?, [47, 55]);
            Ok(())
        })
    }

    #[with(devices(2))]
    fn collectives_on_two_streams_pair_up_in_the_order_submitted(rig: &Rig) -> Result<()> {
        let ranks = ranks::<2>(rig);
        connect(&ranks)?;
        let ([a, b], other) = (&ranks, ranks[0].stream.device().create_stream()?);
        let (mut a1, mut a2) = (a.stream.upload(&[1])?, other.upload(&[2])?);
        let (mut b1, mut b2) = (b.stream.upload(&[10])?, b.stream.upload(&[20])?);

        let gate = stall(rig, &a.stream);
        a.submit(sum(&mut a1))?;
        a.communicator.submit(&other, sum(&mut a2))?;
        b.submit(sum(&mut b1))?;
        b.submit(sum(&mut b2))?;
        assert!(!other.is_idle()? && !b.stream.is_idle()?);
        gate.open();
        assert_eq!((other.download(&a2)?, a.stream.download(&a1)?), (vec![22], vec![11]));
        Ok(())
    }

    #[with(devices(2))]
    fn a_graph_replays_its_collectives_and_keeps_their_rank(rig: &Rig) -> Result<()> {
        let replay = |index: u32, Rank { communicator, stream }| -> Result<()> {
            let buffers = (stream.upload(&[index])?, stream.allocate::<u32>(2)?);
            let mut graph = stream.capture(buffers, |stream, (own, all)| {
                let mut scratch = stream.allocate(1)?;
                stream.copy(&*own, &mut scratch)?;
                communicator.submit(stream, sum(&mut scratch))?;
                add_constant(rig, stream, &mut scratch, index)?;
                stream.copy(&scratch, &mut *own)?;
                communicator.submit(stream, Collective::all_gather(&scratch, all))
            })?;
            stream.replay(&mut graph)?;
            communicator.submit(&stream, sum(&mut graph.buffers_mut().0))?;
            drop(communicator);
            stream.replay(&mut graph)?;
            assert_eq!(stream.download(&graph.buffers().1)?, [6, 7]);
            Ok(())
        };
        let [a, b] = ranks(rig);
        std::thread::scope(|scope| {
            let other = scope.spawn(|| replay(1, b));
            replay(0, a).and(other.join().expect("the other rank"))
        })
    }

    #[with(devices(2))]
    fn one_thread_captures_and_replays_for_two_devices(rig: &Rig) -> Result<()> {
        let [a, b] = ranks(rig);
        let (x, mut y, mut second) = (a.stream.upload(&[1])?, Some(b.stream.upload(&[2])?), None);
        let mut first = a.stream.capture(x, |on_a, x| {
            second = Some(b.stream.capture(y.take().unwrap(), |on_b, y| {
                Communicator::submit_group([
                    (&a.communicator, on_a, sum(x)),
                    (&b.communicator, on_b, sum(y)),
                ])
            })?);
            Ok(())
        })?;
        let mut second = second.unwrap();
        for _ in 0..3 {
            a.stream.replay(&mut first)?;
            b.stream.replay(&mut second)?;
        }
        assert_eq!(b.stream.download(second.buffers())?, [12]);
        Ok(())
    }

    #[with(devices(2))]
    fn a_queued_collective_outlives_its_rank_its_stream_and_its_input(rig: &Rig) -> Result<()> {
        let ranks = ranks::<2>(rig);
        connect(&ranks)?;
        let [a, b] = ranks;
        let (mut x, mut y) = (a.stream.upload(&[1])?, b.stream.upload(&[2])?);
        let device = a.stream.device().clone();
        a.submit(sum(&mut x))?;
        drop((a, x));

        let filler = device.create_stream()?;
        let mut next = filler.allocate::<u32>(1)?;
        filler.fill(&mut next, 1000)?;
        b.submit(sum(&mut y))?;
        assert_eq!((b.stream.download(&y)?, filler.download(&next)?), (vec![3], vec![1000]));
        Ok(())
    }
);
