//! Memory needed by the traces of real models, and by variations of them.

use super::space::{self, arena_efficiency, fits_our_arena, fits_xalloc_arena};
use super::workloads::{TRACES, churn, perturbed, recorded, scaled};
use super::*;

#[test]
fn with_no_limit_nine_tenths_of_what_is_reserved_is_used_and_nothing_is_unmapped() {
    let scripts = TRACES.map(recorded).into_iter().chain([churn(5000, 5000, MIB as u64)]);
    for (index, script) in scripts.enumerate() {
        let stats = space::run(&script, AllocatorOptions::new()).expect("no limit");
        let efficiency = space::peak_live(&script) as f64 / stats.peak_reserved_bytes as f64;
        assert!(efficiency >= 0.9 && stats.unmaps == 0, "{index}: {efficiency}, {stats:?}");
    }
}

#[test]
fn a_limit_four_percent_above_the_peak_is_enough() {
    for name in TRACES {
        // Mappings grow with the limit, so the largest is tried at the size of a real card.
        for script in [
            recorded(name),
            perturbed(recorded(name), 1),
            scaled(recorded(name), |bytes| 24 * bytes),
        ] {
            assert!(space::run(&script, limited(space::tight_limit(&script))).is_some(), "{name}");
        }
    }
}

#[test]
fn one_region_need_be_no_larger_than_xallocs_on_average() {
    let scripts = TRACES.map(recorded);
    let total =
        |fits| scripts.iter().map(|script| arena_efficiency(script, 250, fits)).sum::<f64>();
    let (ours, theirs) = (total(fits_our_arena), total(fits_xalloc_arena));
    assert!(ours >= theirs, "{} against {}", ours / 4.0, theirs / 4.0);
}
