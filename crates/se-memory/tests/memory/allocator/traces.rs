//! Memory needed by the traces of real models, and by variations of them.

use super::space::{self, arena_efficiency, fits_our_arena, fits_xalloc_arena};
use super::workloads::{RANDOM, TRACES, churn, perturbed, recorded, scaled};
use super::*;

#[test]
fn with_no_limit_nearly_all_that_is_reserved_is_used() {
    let share = |script: &_, options| space::first_run(script, options).share;
    for name in TRACES {
        let (script, options) = (recorded(name), AllocatorOptions::new);
        for (options, least) in [
            (options(), 0.96),
            (options().release_before_growing(false), 0.9),
            (options().growth(Growth::Regions), 0.85),
        ] {
            let share = share(&script, options.clone());
            assert!(share >= least, "{name}: {share} with {options:?}");
        }
    }
    for (live, largest) in &RANDOM[..2] {
        let share = share(&churn(*live, 10_000, *largest, 0), AllocatorOptions::new());
        assert!(share >= 0.9, "{live} random blocks: {share}");
    }
}

#[test]
fn a_loop_whose_pages_move_comes_to_reach_no_driver() -> se_memory::Result<()> {
    // Each block is freed before the other is made, and a small one keeps their places apart.
    let step = format!("a 1 {0}\na 2 {PAGE}\nf 1\na 1 {1}\nf 1\nf 2\n", 100 * MIB, 110 * MIB);
    let script = script::Script::new(&step.parse()?);
    for growth in [Growth::Paged, Growth::Regions] {
        let options = AllocatorOptions::new().growth(growth);
        assert!(space::first_run(&script, options.clone()).share > 0.9);
        let runs = Vec::from_iter(space::repeated(&script, options).take(40));
        assert_eq!(runs[19].driver_calls, runs[39].driver_calls, "{growth:?}");
    }
    let warm = space::warm(&recorded("resnet50_train"), AllocatorOptions::new(), 5);
    assert!(warm.is_some_and(|(_, cost)| cost.share >= 0.95), "{warm:?}");
    Ok(())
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
    assert!(ours >= theirs, "{ours} against {theirs}, in sum");
}
