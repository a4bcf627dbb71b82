//! Numbered ranges of addresses, which may overlap, and finding those that overlap another.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Default)]
pub struct Intervals {
    /// Each end, by order of magnitude, start and number. Among ranges of about one length, those
    /// that reach an address start shortly before it.
    ends: BTreeMap<(u32, u64, u64), u64>,
    /// A bit for each order of magnitude that has been used.
    magnitudes: u64,
}

fn magnitude(range: &Range<u64>) -> u32 {
    (range.end - range.start).max(1).ilog2()
}

impl Intervals {
    pub const fn new() -> Self {
        Self { ends: BTreeMap::new(), magnitudes: 0 }
    }

    pub fn insert(&mut self, number: u64, range: &Range<u64>) {
        self.magnitudes |= 1 << magnitude(range);
        self.ends.insert((magnitude(range), range.start, number), range.end);
    }

    pub fn remove(&mut self, number: u64, range: &Range<u64>) {
        self.ends.remove(&(magnitude(range), range.start, number));
    }

    /// Their numbers, in order.
    pub fn overlapping(&self, range: &Range<u64>) -> Vec<u64> {
        let (mut numbers, mut magnitudes) = (Vec::new(), self.magnitudes);
        while magnitudes != 0 {
            let magnitude = magnitudes.trailing_zeros();
            magnitudes &= magnitudes - 1;
            let earliest = range.start.saturating_sub(u64::MAX >> (63 - magnitude));
            let near = self.ends.range((magnitude, earliest, 0)..(magnitude, range.end, 0));
            numbers.extend(near.filter(|(_, end)| **end > range.start).map(|(key, _)| key.2));
        }
        numbers.sort_unstable();
        numbers
    }
}

#[test]
fn it_finds_what_a_search_of_all_ranges_finds() {
    let mut random = fastrand::Rng::with_seed(0);
    let mut range = || {
        let (start, longest) = (random.u64(..300), 1 << random.u8(..9));
        start..start + random.u64(1..=longest)
    };
    let (mut intervals, mut all) = (Intervals::new(), BTreeMap::new());
    for number in 0..500 {
        intervals.insert(number, all.entry(number).or_insert(range()));
        all.remove(&(number / 2)).inspect(|old| intervals.remove(number / 2, old));
        let asked = range();
        let expected = all.iter().filter(|(_, it)| super::overlap(it, &asked)).map(|it| *it.0);
        assert_eq!(intervals.overlapping(&asked), Vec::from_iter(expected));
    }
}
