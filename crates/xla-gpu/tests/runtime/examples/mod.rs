//! The `classify` and `inspect` examples, as programs and as code.

mod classify;
mod inspect;
#[cfg(feature = "cuda")]
mod kernels;
mod pipeline;

use std::path::Path;
use std::process::{Command, Output, Stdio};

/// `cargo test` builds the examples next to the tests, unless it is told to build only some targets.
fn example(name: &str) -> Command {
    let test = std::env::current_exe().unwrap();
    let program = test.ancestors().nth(2).unwrap().join("examples").join(name);
    assert!(
        program.exists(),
        "{} is not built: run `cargo test --workspace --all-features`",
        program.display()
    );
    let mut command = Command::new(program);
    // The tests themselves may be running under a launcher.
    command.envs([("RANK", "0"), ("WORLD_SIZE", "1"), ("LOCAL_RANK", "0")]);
    command
}

fn finish(command: &mut Command) -> Output {
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    test_support::watchdog(|| child.wait_with_output().unwrap())
}

#[track_caller]
fn stdout_of(command: &mut Command) -> String {
    let output = finish(command);
    assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{command:?}");
    assert!(output.status.success(), "{command:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The one line with which the program refuses.
#[track_caller]
fn refusal_of(command: &mut Command) -> String {
    let output = finish(command);
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{command:?}: {stderr}");
    assert_eq!(stderr.lines().count(), 1, "{command:?}: {stderr}");
    stderr
}

fn digits(name: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../classify/digits").join(name)
}

#[track_caller]
fn assert_close(actual: &[f32], expected: &[f32]) {
    assert_eq!(actual.len(), expected.len());
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!((actual - expected).abs() <= 1e-4, "value {index} is {actual}, not {expected}");
    }
}

#[test]
fn a_short_soak_loses_nothing() {
    let report = stdout_of(example("soak").args([
        "--executions",
        "400",
        "--items",
        "4000",
        "--bursts",
        "1",
    ]));
    assert!(report.lines().last().unwrap().starts_with("400 executions, 4000 items"), "{report}");
}
