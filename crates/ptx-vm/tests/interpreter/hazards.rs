//! What the checker finds. Every other test's kernels run under it too, and must give nothing.

use ptx_vm::HazardKind::{self, DivergentBarrier, GlobalRace, SharedRace, UnwrittenShared};
use ptx_vm::Report;

use crate::harness::{Device, line, ptx};

fn check(kernel: &str, blocks: u32, mended: bool) -> Report {
    let mut device = Device::new(ptx!("hazards"));
    let data = device.zeros::<i32>(1024);
    let report =
        device.check(kernel, line(blocks, 64).cooperative(true), &[&data, &u8::from(mended)]);
    assert!(report.outcome.is_ok(), "{kernel}: {:?}", report.outcome);
    report
}

/// The lines of the source whose comment names `kernel`, once for each time that it does.
fn marked_lines(kernel: &str) -> Vec<u32> {
    let lines = (1..).zip(include_str!("../kernels/hazards.cu").lines());
    let comments = lines.filter_map(|(number, line)| Some((number, line.split_once(";  // ")?.1)));
    comments
        .flat_map(|(number, names)| {
            names.split(' ').filter(|&it| it == kernel).map(move |_| number)
        })
        .collect()
}

#[test]
fn each_mistake_is_found_at_its_source_lines_and_its_twin_is_clean() {
    let mistakes: [(_, _, HazardKind); _] = [
        ("reverse", 1, SharedRace),
        ("turns", 1, SharedRace),
        ("within_warp", 1, SharedRace),
        ("histogram", 2, SharedRace),
        ("neighbours", 3, GlobalRace),
        ("last_block", 4, GlobalRace),
        ("one_total", 2, GlobalRace),
        ("one_total", 40, GlobalRace),
        ("one_flag", 1, SharedRace),
        ("in_place", 2, GlobalRace),
        ("passed_barrier", 1, DivergentBarrier),
        ("other_barrier", 1, DivergentBarrier),
        ("unwritten", 1, UnwrittenShared),
    ];
    for (kernel, blocks, kind) in mistakes {
        let hazards = check(kernel, blocks, false).hazards;
        let [hazard] = &hazards[..] else { panic!("{kernel}: {hazards:#?}") };
        let sources = hazard.sites.iter().map(|site| site.source.clone().unwrap());
        let (files, mut lines): (Vec<_>, Vec<_>) = sources.unzip();
        lines.sort_unstable();
        assert_eq!((hazard.kind, lines), (kind, marked_lines(kernel)), "{kernel}: {hazard}");
        assert!(files.iter().all(|file| file.ends_with("hazards.cu")), "{hazard}");
        assert_eq!(check(kernel, blocks, true).hazards, [], "{kernel}");
    }
}

#[test]
fn a_race_names_both_threads() {
    let (hazard, lines) = (&check("reverse", 1, false).hazards[0], marked_lines("reverse"));
    let expected = format!(
        "a race on byte 252 of shared memory: thread [63, 0, 0] of block [0, 0, 0] writes at \
         hazards.cu:{}, and thread [0, 0, 0] of block [0, 0, 0] reads at hazards.cu:{}",
        lines[0], lines[1]
    );
    assert_eq!(hazard.to_string(), expected);
}

#[test]
fn a_grid_barrier_needs_a_cooperative_launch() {
    let mut device = Device::new(ptx!("hazards"));
    let data = device.zeros::<u32>(1024);
    assert!(device.try_run("neighbours", line(300, 1), &[&data, &1u8]).is_err());
    device.run("neighbours", line(300, 1).cooperative(true), &[&data, &1u8]);
    let expected: Vec<u32> = (2..=300).chain([1]).collect();
    assert_eq!(device.download(data)[512..812], expected);
}

#[test]
fn the_footprint_says_which_line_wrote_where() {
    let footprint = check("reverse", 1, true).footprint;
    let [extent] = &footprint.lines[..] else { panic!("{:?}", footprint.lines) };
    assert_eq!((extent.source.1, extent.writes), (marked_lines("reverse")[1], true));
    assert_eq!(std::slice::from_ref(&extent.range), footprint.written);
}
