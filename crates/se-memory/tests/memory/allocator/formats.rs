//! Snapshots and traces, which users keep.

use proptest::prelude::*;
use se_memory::{Code, Result};
use serde_json::Value;

use super::script::Script;
use super::*;

const FIRST_VERSION: &str = include_str!("snapshot-v1.json");

#[test]
fn a_snapshot_is_written_and_read_as_in_the_first_version() -> anyhow::Result<()> {
    let (allocator, _) = over_fake_source(limited(2 * PAGE));
    let [bias, freed, _last] = [300, 1000, 1].map(|bytes| allocator.allocate(bytes, 1).unwrap());
    bias.set_label("bias");
    drop(freed);
    let snapshot = allocator.snapshot();
    assert_eq!(serde_json::from_str::<Snapshot>(FIRST_VERSION)?, snapshot);
    assert_eq!(serde_json::from_str::<Value>(FIRST_VERSION)?, serde_json::to_value(&snapshot)?);
    Ok(())
}

#[test]
fn a_later_versions_fields_and_states_do_not_stop_a_snapshot_from_opening() -> anyhow::Result<()> {
    let later = FIRST_VERSION.replace(r#""unmapped""#, r#""lent", "to": "cuda:1""#);
    let snapshot: Snapshot = serde_json::from_str(&later)?;
    assert_eq!(snapshot.blocks().last().map(|block| block.state), Some(BlockState::Unknown));
    Ok(())
}

#[test]
fn a_label_ends_with_its_allocation() -> Result<()> {
    let (allocator, _) = over_fake_source(AllocatorOptions::new());
    allocator.allocate(8, 1)?.set_label("gone");
    assert_eq!(allocator.allocate(8, 1)?.info().label(), None);
    Ok(())
}

#[test]
fn a_recording_starts_with_what_is_live_and_reads_back() -> Result<()> {
    let (allocator, _) = over_fake_source(AllocatorOptions::new());
    drop(allocator.allocate(5, 1)?);
    let earlier = allocator.allocate(100, 1)?;
    allocator.start_recording();
    let _later = allocator.allocate(3000, 1)?;
    drop(earlier);
    let trace = allocator.stop_recording().expect("a recording");
    assert_eq!(trace.to_string(), "a 2 100\na 3 3000\nf 2\n");
    assert_eq!("# title\r\na 2 100 # why\n\n a\t3 3000\nf 2".parse::<Trace>()?, trace);
    assert_eq!(allocator.stop_recording(), None);
    Ok(())
}

#[test]
fn each_mistake_in_a_trace_is_named_with_its_line() {
    for (line, problem) in [
        ("a 1 8", "allocates 1, which is live already"),
        ("f 2", "frees 2, which is not live"),
        ("a 2 -8", "\"-8\" is not a size"),
        ("a 2 99999999999999999999", "is not a size"),
        ("f x", "\"x\" is not an id"),
        ("a 2", "expected `a ID BYTES` or `f ID`"),
        ("f 1 8", "found \"f 1 8\""),
        (&"7".repeat(100_000), "longer than"),
    ] {
        let error = format!("# title\na 1 8\n{line}\nf 1\n").parse::<Trace>().unwrap_err();
        let message = error.to_string();
        assert!(message.starts_with("line 3: ") && message.contains(problem), "{message}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn a_damaged_trace_is_refused_at_or_after_the_damage_or_else_replays(
        place in any::<prop::sample::Index>(),
        cut in 0..4usize,
        pasted in prop_oneof![
            prop::collection::vec(any::<u8>(), 0..3),
            "[0-9]{0,19}|[af #\n0-3]{0,6}".prop_map(String::into_bytes),
        ],
    ) {
        let mut text = b"# title\na 0 3000000\na 1 256\nf 0\na 2 9000000\na 0 1\nf 1\nf 2\n".to_vec();
        let start = place.index(text.len());
        text.splice(start..text.len().min(start + cut), pasted);
        match Trace::read(&text[..]) {
            Ok(trace) => {
                prop_assert_eq!(&trace.to_string().parse::<Trace>()?, &trace);
                let script = Script::new(&trace);
                let completed = space::run(&script, limited(1 << 30)).is_some();
                prop_assert!(completed || space::peak_live(&script) > 1 << 29);
            }
            Err(error) => {
                let line_at = |end: usize| text[..end].split(|&byte| byte == b'\n').count();
                let names = |line| error.to_string().starts_with(&format!("line {line}: "));
                prop_assert_eq!(error.code(), Code::InvalidArgument);
                prop_assert!((line_at(start)..=line_at(text.len())).any(names), "{}", error);
            }
        }
    }
}
