//! What users may have stored, which every later release must open.

use serde_json::{Value, from_str, to_value};
use xla_service::{ExecutionHandle, ExecutionProfile, GlobalDataHandle};

const PROFILE: &str = include_str!("profile-0.1.json");

#[test]
fn a_profile_of_the_first_release_opens_and_is_written_back_whole() -> serde_json::Result<()> {
    let profile: ExecutionProfile = from_str(PROFILE)?;
    assert!(profile.compilation_cache_hit);
    assert_eq!((profile.compile_time_ms, profile.compute_cycle_count), (12, 3400));
    assert_eq!(profile.to_string(), "1.50ms on the device, 1.75ms from launch");
    let written = to_value(&profile)?;
    for (field, value) in from_str::<serde_json::Map<String, Value>>(PROFILE)? {
        assert_eq!(written[&field], value, "{field}");
    }
    Ok(())
}

#[test]
fn a_profile_may_lack_fields_or_have_unknown_ones() -> serde_json::Result<()> {
    let profile: ExecutionProfile = from_str(r#"{"compute_time_ns": 5, "joules": [1.5]}"#)?;
    assert_eq!((profile.compute_time_ns, profile.compile_time_ms), (5, 0));
    Ok(())
}

#[test]
fn handles_are_plain_numbers() -> serde_json::Result<()> {
    assert_eq!(to_value(GlobalDataHandle::new(7))?, 7);
    assert_eq!(from_str::<ExecutionHandle>("-3")?.get(), -3);
    Ok(())
}
