//! The checker's and the scheduler's memory over a long run, by their own counters.

use std::sync::Arc;

use crate::engine::{Role, Work};
use crate::memory::{Class, Region, Span, Storage};
use crate::world::{Handle, Locked};
use crate::{Builder, registry};

const WORDS: usize = 1 << 18;

/// Runs rounds of four operations, each on a new stream that takes over from a long-lived one and
/// hands back. Every round writes words of its own. Gives the most records held at any time.
fn peak_bookkeeping(rounds: usize, host_waits: bool, words: usize) -> usize {
    let world = registry::open(Builder::default().seed(2)).unwrap();
    let mut state = world.lock();
    let context = state.new_handle();
    state.add_context(context, 0, 0);
    let storage = Arc::new(Storage::device(4 * WORDS as u64).unwrap());
    let buffer = Arc::new(Region::new(1 << 50, storage, Class::Device, "")).whole();
    let fill = |word: usize| Work::Fill(Span([buffer.part(word % words * 4, 4)].into()), [0; 4]);
    let new_stream = |state: &mut Locked<'_>| state.add_stream(context, 0, Role::Created, false);
    let queue = |state: &mut Locked<'_>, stream: Handle, work, after| {
        state.enqueue(stream, "".into(), work, after)
    };

    let (main, mut peak) = (new_stream(&mut state), 0);
    for round in 0..rounds {
        let side = new_stream(&mut state);
        let fork = queue(&mut state, main, fill(round), None);
        queue(&mut state, side, Work::Nothing, Some(fork));
        let join = queue(&mut state, side, fill(round), None);
        let end = queue(&mut state, main, Work::Nothing, Some(join));
        state.stream_mut(side).destroyed = true;
        if round % 16 == 0 {
            if host_waits {
                state.synchronize(0, &[end]).unwrap();
            } else {
                state.block_on(end.point);
            }
            peak = peak.max(state.bookkeeping());
        }
    }
    assert_eq!(state.log.findings, []);
    drop(state);
    registry::close(&world);
    peak
}

#[test]
fn a_million_operations_need_no_more_records_than_a_few_thousand() {
    let (short, long) =
        (peak_bookkeeping(2000, true, WORDS), peak_bookkeeping(250_000, true, WORDS));
    assert!(long <= 2 * short, "{short} records grew to {long}");
}

#[test]
fn without_host_waits_the_records_are_bounded_by_the_bytes_in_use() {
    let (short, long) = (peak_bookkeeping(1000, false, 16), peak_bookkeeping(20_000, false, 16));
    assert!(long <= 2 * short, "{short} records grew to {long}");
}
