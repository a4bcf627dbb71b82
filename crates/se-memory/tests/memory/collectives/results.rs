//! What each collective computes, and what it refuses.

use std::fmt::Debug;

use se_memory::{Code, Collective, Communicator, Element, Reduction, Result, bf16, f16};
use test_support::{Rig, on_every_platform};

use super::{Rank, assert_says, on_threads, ranks, sum};
use crate::support::counting;

/// Rank `r` of two gives `[2r + 2, 7 - 4r]`.
fn check_reductions<T: Element + PartialEq + Debug>(rank: &Rank, from: fn(u8) -> T) -> Result<()> {
    let index = rank.communicator.rank() as u8;
    let input = rank.stream.upload(&[index * 2 + 2, 7 - 4 * index].map(from))?;
    for (reduction, expected) in [
        (Reduction::Sum, [6, 10]),
        (Reduction::Product, [8, 21]),
        (Reduction::Min, [2, 3]),
        (Reduction::Max, [4, 7]),
        (Reduction::Mean, [3, 5]),
    ] {
        let mut output = rank.stream.allocate(2)?;
        rank.submit(Collective::all_reduce(&input, &mut output, reduction))?;
        assert_eq!(
            rank.stream.download(&output)?,
            expected.map(from),
            "{reduction} of {}",
            T::TYPE
        );
    }
    Ok(())
}

on_every_platform!(
    #[with(devices(3))]
    fn each_collective_moves_the_right_pieces(rig: &Rig) -> Result<()> {
        on_threads(&ranks::<3>(rig), |index, rank| {
            let (stream, own) = (&rank.stream, index as u32);
            let input = stream.upload(&counting(100 * own, 6))?;
            let (mut six, mut two) = (stream.allocate::<u32>(6)?, stream.allocate::<u32>(2)?);

            rank.submit(Collective::all_reduce(&input, &mut six, Reduction::Sum))?;
            assert_eq!(stream.download(&six)?, [300, 303, 306, 309, 312, 315]);
            rank.submit(Collective::all_gather(input.view(1..3)?, &mut six))?;
            assert_eq!(stream.download(&six)?, [1, 2, 101, 102, 201, 202]);
            rank.submit(Collective::reduce_scatter(&input, &mut two, Reduction::Sum))?;
            assert_eq!(stream.download(&two)?, [300 + 6 * own, 303 + 6 * own]);
            rank.submit(Collective::all_to_all(&input, &mut six))?;
            assert_eq!(stream.download(&six)?, [0, 1, 100, 101, 200, 201].map(|it| it + 2 * own));
            rank.submit(Collective::broadcast(&input, &mut six, 1))?;
            assert_eq!(stream.download(&six)?, counting(100, 6));

            let mut fresh =
                if index == 2 { stream.upload(&[8, 9])? } else { stream.allocate(2)? };
            rank.submit(Collective::broadcast_in_place(&mut fresh, 2))?;
            rank.submit(Collective::all_reduce_in_place(fresh.view_mut(1..)?, Reduction::Sum))?;
            assert_eq!(stream.download(&fresh)?, [8u32, 27]);
            Ok(())
        })
    }

    #[with(devices(2), seeds(1))]
    fn every_type_has_every_reduction(rig: &Rig) -> Result<()> {
        on_threads(&ranks::<2>(rig), |_, rank| {
            check_reductions(rank, |n| n as i8)?;
            check_reductions(rank, u8::from)?;
            check_reductions(rank, i32::from)?;
            check_reductions(rank, u32::from)?;
            check_reductions(rank, i64::from)?;
            check_reductions(rank, u64::from)?;
            check_reductions(rank, f16::from)?;
            check_reductions(rank, bf16::from)?;
            check_reductions(rank, f32::from)?;
            check_reductions(rank, f64::from)
        })
    }

    #[with(devices(2), seeds(1))]
    fn integers_wrap_and_keep_their_sign(rig: &Rig) -> Result<()> {
        on_threads(&ranks::<2>(rig), |index, rank| {
            let input = rank.stream.upload(&[100i8, [-128, 1][index]])?;
            for (reduction, expected) in [(Reduction::Sum, [-56, -127]), (Reduction::Max, [100, 1])]
            {
                let mut output = rank.stream.allocate(2)?;
                rank.submit(Collective::all_reduce(&input, &mut output, reduction))?;
                assert_eq!(rank.stream.download(&output)?, expected);
            }
            Ok(())
        })
    }

    #[with(devices(2), seeds(1))]
    fn any_length_works_in_place(rig: &Rig) -> Result<()> {
        on_threads(&ranks::<2>(rig), |_, rank| {
            for len in [0, 1, 1024, 2049] {
                let mut values = rank.stream.upload(&counting(0, len))?;
                rank.submit(sum(&mut values))?;
                let doubled = Vec::from_iter((0..len as u32).map(|it| 2 * it));
                assert_eq!(rank.stream.download(&values)?, doubled);
            }
            Ok(())
        })
    }

    #[with(devices(3))]
    fn a_group_passes_data_round_a_ring(rig: &Rig) -> Result<()> {
        on_threads(&ranks::<3>(rig), |index, rank| {
            let own = rank.stream.upload(&[index as u32, 10])?;
            let (mut first, mut second) = (rank.stream.allocate(1)?, rank.stream.allocate(1)?);
            let (next, previous) = ((index + 1) % 3, (index + 2) % 3);
            Communicator::submit_group([
                rank.part(Collective::send(own.view(..1)?, next)),
                rank.part(Collective::send(own.view(1..)?, next)),
                rank.part(Collective::receive::<u32>(&mut first, previous)),
                rank.part(Collective::receive::<u32>(&mut second, previous)),
            ])?;
            assert_eq!(rank.stream.download(&first)?, [previous as u32]);
            assert_eq!(rank.stream.download(&second)?, [10]);
            Ok(())
        })
    }

    fn one_rank_exchanges_with_itself(rig: &Rig) -> Result<()> {
        let [rank] = ranks(rig);
        let (mut values, mut copy) = (rank.stream.upload(&[4, 5])?, rank.stream.allocate(2)?);
        rank.submit(sum(&mut values))?;
        Communicator::submit_group([
            rank.part(Collective::send(&values, 0)),
            rank.part(Collective::receive::<u32>(&mut copy, 0)),
        ])?;
        assert_eq!(rank.stream.download(&copy)?, [4, 5]);
        Ok(())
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
