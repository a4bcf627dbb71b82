use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use serde_json::json;

use crate::{Bundle, job, outcome};

const HARNESS: &str = r#"case "$1 $2" in
    --list*) printf '%s: test\n' good::cuda good::host bad::cuda absent::cuda idle::cuda flaky::cuda aside::cuda ;;
    --ignored*) echo "aside::cuda: test" ;;
    *good::cuda) echo "test result: ok. 1 passed"; [ "$SE_TEST_DRIVER" = system ] ;;
    *absent::cuda) echo "not run: it needs 2 GPUs" >&2; exit 77 ;;
    *idle::cuda) echo "test result: ok. 0 passed" ;;
    *flaky::cuda) echo "test result: ok. 1 passed"; ! mkdir tried ;;
    *) printf 'the "sums"\033 differ\377\n'; exit 101 ;;
esac"#;

#[test]
fn a_test_that_did_not_run_is_never_counted_as_passed() {
    let bundle = Bundle::new();
    bundle.add_script("tests/fake", HARNESS);
    assert!(Command::new("xz").arg(bundle.path("tests/fake")).status().unwrap().success());
    fs::write(bundle.path("tests/broken"), "no program").unwrap();
    let (passed, text) = outcome(&mut bundle.run(&["--only=tests"]));
    assert!(!passed && text.contains("tests: 1 passed, 3 FAILED, 1 FLAKY, 2 not run\n"), "{text}");
    let mut report = bundle.report();
    assert_eq!(job(&mut report, "fake absent::cuda")["log"], "it needs 2 GPUs");
    let log = job(&mut report, "fake bad::cuda")["log"].as_str().unwrap();
    assert!(log.starts_with("the \"sums\"  differ") && log.ends_with("101"), "{log}");

    assert!(outcome(&mut bundle.run(&["--only=tests", "good"])).0);
    assert!(!outcome(&mut bundle.run(&["--only=tests", "absent"])).0);
}

#[test]
fn the_simulator_is_no_gpu() {
    let bundle = Bundle::new();
    let mut command = bundle.probe();
    command.args(["--folder=.", "--require-gpu"]).env("LD_LIBRARY_PATH", bundle.path("sim"));
    let (passed, text) = outcome(&mut command);
    assert!(!passed && text.contains("is the simulator"), "{text}");

    let (passed, text) = outcome(command.env("CUDA_SIM_DEVICES", "0"));
    assert!(!passed && text.contains("cuInit gave 100"), "{text}");
    assert_eq!(bundle.report()["jobs"][0]["status"], "not_run");
}

#[test]
fn a_benchmark_is_shown_whole_and_held_to_its_goals() {
    let bundle = Bundle::new();
    bundle.add_script("bin/gpu_bench", r#"echo heading; seq 300; echo '{"launch_ratio": 1.5}'"#);
    let (passed, text) = outcome(&mut bundle.run(&["--only=benchmarks", "--json", "gpu_bench"]));
    assert!(
        passed && text.contains("heading") && text.contains("1.500  goal 1.05  MISSED"),
        "{text}"
    );
    let line: serde_json::Value = text.lines().last().unwrap().parse().unwrap();
    assert_eq!((&line["launch_ratio"], &line["goals"]), (&json!(1.5), &bundle.report()["goals"]));
    let results = [0, 1, 2].map(|goal| line["goals"][goal]["result"].clone());
    assert_eq!(results, ["not measured", "MISSED", "not measured"]);
}

#[test]
fn wrong_logits_fail_classify() {
    let bundle = Bundle::new();
    bundle.add_script("bin/classify", r#"cat data/logits.npy > "$6""#);
    assert!(outcome(&mut bundle.run(&["--only=examples"])).0);
    bundle.add_script("bin/classify", r#"(head -c -4 data/logits.npy; printf zzzz) > "$6""#);
    let (passed, text) = outcome(&mut bundle.run(&["--only=examples"]));
    assert!(!passed && text.contains("logit 17969 is"), "{text}");
}

#[test]
fn what_the_sanitizer_finds_fails_an_example() {
    let bundle = Bundle::new();
    bundle.add_script("bin/quiet", "true");
    assert!(Command::new("xz").arg(bundle.path("bin/quiet")).status().unwrap().success());
    bundle.add_script("sanitizer", r#"echo "$2: invalid write"; exit 1"#);
    let parts = "--only=examples,sanitizer";
    let (passed, text) = outcome(&mut bundle.run(&[parts]));
    assert!(passed && text.contains("examples: 1 passed\nsanitizer: 1 not run"), "{text}");
    let (passed, text) = outcome(&mut bundle.run(&[parts, "--sanitizer=./sanitizer"]));
    assert!(!passed && text.contains("quiet memcheck\nmemcheck: invalid write"), "{text}");
}

#[test]
fn a_killed_run_leaves_a_report_and_no_process() {
    let bundle = Bundle::new();
    bundle.add_script("bin/first", "true");
    bundle.add_script("bin/second", "echo $$ > process; exec sleep 600");
    bundle.add_script("bin/third", "true");
    let mut run =
        bundle.run(&["--only=examples", "--jobs=1"]).stdout(Stdio::null()).spawn().unwrap();
    let statuses = || [0, 1, 2].map(|job| bundle.report()["jobs"][job]["status"].clone());
    let process =
        || fs::read_to_string(bundle.path("process")).ok().filter(|id| id.ends_with('\n'));
    wait_until(|| process().is_some() && statuses()[1] == "running");
    run.kill().unwrap();
    run.wait().unwrap();
    assert_eq!(statuses(), ["passed", "running", "pending"].map(|status| json!(status)));
    assert_eq!(bundle.report()["finished"], false);
    // A process that has ended has no command line, even before it is reaped.
    let command_line = format!("/proc/{}/cmdline", process().unwrap().trim());
    wait_until(|| fs::read(&command_line).unwrap_or_default().is_empty());
}

fn wait_until(condition: impl Fn() -> bool) {
    let comes_true = (0..6000).any(|_| {
        thread::sleep(Duration::from_millis(10));
        condition()
    });
    assert!(comes_true, "it did not happen in a minute");
}
