//! `cuda-sim run`.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::{env, fs};

use cuda_sim::{Kind, Lease};

use crate::child::{Outcome, cuda_sim, rerun, start, under_command};
use crate::driver::*;

fn race() {
    let buffer = fresh(1);
    fill(buffer, 1, 1, stream());
    assert_eq!(launch(kernel(c"scatter"), 1, stream(), &[buffer, 1, 2]), 0);
}

fn shell(options: &[&str], script: &str) -> Command {
    let mut command = cuda_sim();
    command.arg("run").args(options).args(["sh", "-c", script]);
    command
}

#[test]
fn a_bug_is_printed_once_over_all_turns_seeds_and_processes() {
    let twice =
        || shell(&["--seeds", "4", "--json", "report.jsonl"], r#""$0" "$@" & "$0" "$@"; wait"#);
    let outcome = rerun(twice, || {
        start();
        (0..3).for_each(|_| race());
        assert_eq!(cu!(cuMemFree_v2(8)), 1);
    });
    outcome.assert_status(70);
    assert_eq!(outcome.stdout.matches("running 1 test").count(), 8);
    let [contract, race] = [Kind::Contract, Kind::Race]
        .map(|kind| outcome.findings.iter().find(|finding| finding.kind == kind).unwrap());
    assert_eq!(outcome.findings.len(), 2);
    for text in [
        &contract.message,
        &race.mend,
        "writes: scatter on",
        "writes: cuMemsetD32Async on",
        "2 findings under 4 seeds",
    ] {
        assert_eq!(outcome.stderr.matches(text).count(), 1, "{text} in {}", outcome.stderr);
    }
}

#[test]
fn the_options_set_up_the_devices() {
    let outcome =
        under_command(&["--devices", "3", "--memory", "1.5 GiB", "--modes", "all"], || {
            start();
            assert_eq!((get!(cuDeviceGetCount()), get!(cuDeviceTotalMem_v2(2))), (3, 3 << 29));
        });
    outcome.assert_status(0);
    assert_eq!(outcome.stderr, "cuda-sim: 0 findings under 1 seed\n");
}

#[test]
fn bad_options_are_refused_before_the_program_runs() {
    for [option, value] in [
        ["--memory", "4X"],
        ["--memory", "0"],
        ["--modes", "slow"],
        ["--seeds", "0"],
        ["--devices", "65"],
    ] {
        let outcome = Outcome::of(&mut shell(&[option, value], "echo ran"));
        outcome.assert_status(2);
        assert!(outcome.stdout.is_empty() && outcome.stderr.contains(option), "{}", outcome.stderr);
    }
    Outcome::of(&mut shell(&["--json", "no/folder"], "true")).assert_status(125);
    Outcome::of(cuda_sim().args(["run", "./absent"])).assert_status(127);
}

#[test]
fn every_seed_runs_and_the_first_failure_gives_the_status() {
    let script = "echo $CUDA_SIM_SEED; exit $((CUDA_SIM_SEED - 5))";
    let outcome = Outcome::of(&mut shell(&["--seed", "5", "--seeds", "3"], script));
    outcome.assert_status(1);
    assert_eq!(outcome.stdout, "5\n6\n7\n");
    assert!(
        outcome.stderr.contains("under seed 7") && outcome.stderr.contains("nothing was checked")
    );
    let crashed = Outcome::of(&mut shell(&[], "kill -USR2 $$"));
    assert_eq!(crashed.status.signal(), Some(libc::SIGUSR2));
}

#[test]
fn a_signal_reaches_the_program_and_no_further_seed_runs() {
    for (signal, code) in [(libc::SIGTERM, Some(9)), (libc::SIGKILL, None)] {
        let mut command = shell(&["--seeds", "2"], "trap 'exit 9' TERM; echo ready; read line");
        let scratch = tempfile::tempdir().unwrap();
        command.env("TMPDIR", scratch.path()).stderr(Stdio::null());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (_stdin, mut stdout) =
            (child.stdin.take(), BufReader::new(child.stdout.take().unwrap()));
        let mut text = String::new();
        stdout.read_line(&mut text).unwrap();
        // SAFETY: the id is our child's.
        unsafe { libc::kill(child.id().cast_signed(), signal) };
        // This ends only when the program has.
        stdout.read_to_string(&mut text).unwrap();
        assert_eq!((text.as_str(), child.wait().unwrap().code()), ("ready\n", code));
    }
}

#[test]
fn a_lease_keeps_its_findings_to_itself() {
    let outcome = under_command(&[], || {
        once(|gpu| {
            race();
            assert_eq!(gpu.kinds(), [Kind::Race]);
        });
        Lease::new().unwrap();
    });
    outcome.assert_status(0);
}

#[test]
fn it_wins_over_a_driver_in_the_rpath_on_the_library_path_or_named_by_its_path() {
    const PROGRAM: &str = r#"
        #include <dlfcn.h>
        int cuInit(unsigned);
        int main(int count, char** paths) {
            int (*loaded)(unsigned) = dlsym(dlopen(paths[1], RTLD_NOW), "cuInit");
            return cuInit(0) + loaded(0) + !dlopen("libneighbour.so", RTLD_NOW);
        }"#;
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("main.c"), PROGRAM).unwrap();
    fs::write(folder.path().join("decoy.c"), "int cuInit(unsigned flags) { return 21; }").unwrap();
    let build = "cc -shared -fPIC decoy.c -Wl,-soname,libcuda.so.1 -o libcuda.so.580.1 && \
                 ln -s libcuda.so.580.1 libcuda.so.1 && cp libcuda.so.1 libneighbour.so && \
                 for tags in enable disable; do \
                 cc main.c libcuda.so.1 -ldl -Wl,--$tags-new-dtags,-rpath,$PWD -o $tags; done";
    assert!(
        Command::new("sh").args(["-c", build]).current_dir(&folder).status().unwrap().success()
    );

    let decoy = folder.path().join("libcuda.so.580.1");
    for program in ["enable", "disable"].map(|tags| folder.path().join(tags)) {
        Outcome::of(Command::new(&program).arg(&decoy)).assert_status(42);
        for path in ["".as_ref(), folder.path()] {
            let mut command = cuda_sim();
            command.env("LD_LIBRARY_PATH", path).arg("run").arg(&program).arg(&decoy);
            Outcome::of(&mut command).assert_status(0);
        }
    }
}

#[test]
fn it_needs_no_home() {
    let homeless = || {
        let mut command = cuda_sim();
        command.env("XDG_CACHE_HOME", env::current_exe().unwrap()).arg("run");
        command
    };
    rerun(homeless, start).assert_status(0);
}

#[test]
fn freeing_waits_for_the_device_unless_that_is_turned_off() {
    for (waits, findings) in [("1", 0), ("0", 1)] {
        let launcher = || {
            let mut command = cuda_sim();
            command.env("CUDA_SIM_FREE_WAITS", waits).args(["run", "--json", "report.jsonl"]);
            command
        };
        let outcome = rerun(launcher, || {
            start();
            let buffer = fresh(1);
            fill(buffer, 1, 1, stream());
            ok!(cuMemFree_v2(buffer));
        });
        assert_eq!(outcome.findings.len(), findings, "{}", outcome.stderr);
    }
}

#[test]
fn only_the_visible_devices_are_counted() {
    let launcher = || {
        let mut command = cuda_sim();
        command.env("CUDA_VISIBLE_DEVICES", "3, 0,4,1").args(["run", "--devices", "4"]);
        command
    };
    let outcome = rerun(launcher, || {
        start();
        assert_eq!(get!(cuDeviceGetCount()), 2);
    });
    outcome.assert_status(0);
}
