//! What one rank checks of each collective, among any number of ranks, wherever they are.

use std::fmt::Debug;

use se_memory::{Collective, Communicator, Element, Reduction, Result, bf16, f16};

use super::{Rank, sum};
use crate::support::counting;

pub fn everything(rank: &Rank) -> Result<()> {
    [pieces, reductions, integer_limits, lengths, ring].iter().try_for_each(|check| check(rank))
}

fn place(rank: &Rank) -> (u32, u32) {
    (rank.communicator.rank() as u32, rank.communicator.size() as u32)
}

/// Rank `r` gives two elements for each rank, counting from `100 r`.
pub fn pieces(rank: &Rank) -> Result<()> {
    let (stream, (own, size)) = (&rank.stream, place(rank));
    let (len, last) = (2 * size as usize, size as usize - 1);
    let input = stream.upload(&counting(100 * own, len))?;
    let (mut all, mut one) = (stream.allocate::<u32>(len)?, stream.allocate::<u32>(2)?);
    let total = |index: u32| (0..size).map(|rank| 100 * rank + index).sum::<u32>();
    let from_each =
        |first| Vec::from_iter((0..size).flat_map(|rank| counting(100 * rank + first, 2)));

    rank.submit(Collective::all_reduce(&input, &mut all, Reduction::Sum))?;
    assert_eq!(stream.download(&all)?, Vec::from_iter((0..2 * size).map(total)));
    rank.submit(Collective::all_gather(input.view(len - 2..)?, &mut all))?;
    assert_eq!(stream.download(&all)?, from_each(2 * size - 2));
    rank.submit(Collective::reduce_scatter(&input, &mut one, Reduction::Sum))?;
    assert_eq!(stream.download(&one)?, [total(2 * own), total(2 * own + 1)]);
    rank.submit(Collective::reduce_scatter(&input, &mut one, Reduction::Min))?;
    assert_eq!(stream.download(&one)?, counting(2 * own, 2));
    rank.submit(Collective::all_to_all(&input, &mut all))?;
    assert_eq!(stream.download(&all)?, from_each(2 * own));
    rank.submit(Collective::broadcast(&input, &mut all, last))?;
    assert_eq!(stream.download(&all)?, counting(100 * last as u32, len));

    let mut fresh = if own == 0 { stream.upload(&[8, 9])? } else { stream.allocate(2)? };
    rank.submit(Collective::broadcast_in_place(&mut fresh, 0))?;
    rank.submit(Collective::all_reduce_in_place(fresh.view_mut(1..)?, Reduction::Sum))?;
    assert_eq!(stream.download(&fresh)?, [8, 9 * size]);
    Ok(())
}

pub fn reductions(rank: &Rank) -> Result<()> {
    reductions_of(rank, |n| n as i8)?;
    reductions_of(rank, u8::from)?;
    reductions_of(rank, i32::from)?;
    reductions_of(rank, u32::from)?;
    reductions_of(rank, i64::from)?;
    reductions_of(rank, u64::from)?;
    reductions_of(rank, f16::from)?;
    reductions_of(rank, bf16::from)?;
    reductions_of(rank, f32::from)?;
    reductions_of(rank, f64::from)
}

/// Rank `r` gives `2r + 1`, and the same from the other end. Up to four ranks, every result is exact.
fn reductions_of<T: Element + PartialEq + Debug>(rank: &Rank, from: fn(u8) -> T) -> Result<()> {
    let (own, size) = (place(rank).0 as u8, place(rank).1 as u8);
    let input = rank.stream.upload(&[2 * own + 1, 2 * (size - own) - 1].map(from))?;
    for (reduction, expected) in [
        (Reduction::Sum, size * size),
        (Reduction::Product, (0..size).map(|rank| 2 * rank + 1).product()),
        (Reduction::Min, 1),
        (Reduction::Max, 2 * size - 1),
        (Reduction::Mean, size),
    ] {
        let mut output = rank.stream.allocate(2)?;
        rank.submit(Collective::all_reduce(&input, &mut output, reduction))?;
        assert_eq!(
            rank.stream.download(&output)?,
            [from(expected); 2],
            "{reduction} of {}",
            T::TYPE
        );
    }
    Ok(())
}

/// Sums wrap, and comparisons keep to the sign. Buffers are long enough for vector instructions.
pub fn integer_limits(rank: &Rank) -> Result<()> {
    fn check<T: Element + Ord + Debug>(
        rank: &Rank,
        [first, rest]: [T; 2],
        add: fn(T, T) -> T,
    ) -> Result<()> {
        let value = |rank| if rank == 0 { first } else { rest };
        let values = || (0..place(rank).1).map(value);
        let results = [values().reduce(add), values().min(), values().max()];
        for (reduction, expected) in
            [Reduction::Sum, Reduction::Min, Reduction::Max].into_iter().zip(results)
        {
            let mut values = rank.stream.upload(&[value(place(rank).0); 512])?;
            rank.submit(Collective::all_reduce_in_place(&mut values, reduction))?;
            assert_eq!(
                rank.stream.download(&values)?,
                [expected.unwrap(); 512],
                "{reduction} of {}",
                T::TYPE
            );
        }
        Ok(())
    }
    check(rank, [i8::MIN, -1], i8::wrapping_add)?;
    check(rank, [u8::MAX, 1], u8::wrapping_add)?;
    check(rank, [i32::MIN, 1], i32::wrapping_add)?;
    check(rank, [u32::MAX, 1], u32::wrapping_add)?;
    check(rank, [u64::MAX, 1], u64::wrapping_add)
}

pub fn lengths(rank: &Rank) -> Result<()> {
    for len in [0, 1, 1024, 40_001] {
        let mut values = rank.stream.upload(&counting(0, len))?;
        rank.submit(sum(&mut values))?;
        let expected = Vec::from_iter((0..len as u32).map(|value| place(rank).1 * value));
        assert!(rank.stream.download(&values)? == expected, "{len} elements");
    }
    Ok(())
}

/// Every rank sends before it receives, which only a group allows.
pub fn ring(rank: &Rank) -> Result<()> {
    const LEN: usize = 20_000;
    let (stream, (own, size)) = (&rank.stream, place(rank));
    let (next, previous) = ((own + 1) % size, (own + size - 1) % size);
    let (sent, mut ones) = (stream.upload(&counting(own, LEN))?, stream.upload(&[1])?);
    let (mut first, mut rest) = (stream.allocate::<u32>(1)?, stream.allocate::<u32>(LEN - 1)?);
    Communicator::submit_group([
        rank.part(Collective::send(sent.view(..1)?, next as usize)),
        rank.part(Collective::send(sent.view(1..)?, next as usize)),
        rank.part(sum(&mut ones)),
        rank.part(Collective::receive(&mut first, previous as usize)),
        rank.part(Collective::receive(&mut rest, previous as usize)),
    ])?;
    assert_eq!((stream.download(&first)?, stream.download(&ones)?), (vec![previous], vec![size]));
    assert!(stream.download(&rest)? == counting(previous + 1, LEN - 1));
    Ok(())
}
