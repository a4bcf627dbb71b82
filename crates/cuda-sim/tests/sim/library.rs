//! The library in a process of its own, found through `LD_LIBRARY_PATH` and set up by the environment.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use cuda_sim::{Error, Kind, Lease};

use crate::child::{Outcome, cuda_sim, rerun, start};

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libraries");
    Outcome::of(cuda_sim().arg("libraries").arg(&folder)).assert_status(0);
    folder
});

/// What a driver function writes through its first argument, or its error.
fn get(name: &str, argument: u64) -> Result<u64, u32> {
    let mut written = 0_u64;
    match crate::driver::call(name, &[(&raw mut written).expose_provenance() as u64, argument]) {
        0 => Ok(written),
        error => Err(error),
    }
}

fn run(settings: &[(&str, &str)], program: fn()) -> Outcome {
    let launcher = || {
        let mut command = Command::new("/usr/bin/env");
        command.env_clear().env("LD_LIBRARY_PATH", &*FOLDER).env("CUDA_SIM_REPORT", "report.jsonl");
        command.envs(settings.iter().copied());
        command
    };
    rerun(launcher, program)
}

#[test]
fn the_environment_sets_up_the_devices() {
    let settings = [
        ("CUDA_SIM_DEVICES", "3"),
        ("CUDA_SIM_MEMORY", "4096"),
        ("CUDA_SIM_MODES", "blocking-free,shared-queue"),
    ];
    let outcome = run(&settings, || {
        assert_eq!(get("cuDeviceGet", 0), Err(3));
        start();
        assert_eq!((get("cuDeviceGetCount", 0), get("cuDeviceTotalMem_v2", 2)), (Ok(3), Ok(4096)));
        assert_eq!(get("cuDeviceGet", 3), Err(101));
    });
    outcome.assert_status(0);
}

#[test]
fn a_bad_setting_fails_initialization_by_name() {
    for (name, value) in
        [("CUDA_SIM_MEMORY", "4G"), ("CUDA_SIM_MODES", "slow"), ("CUDA_SIM_SEED", "-1")]
    {
        let outcome = run(&[(name, value)], || assert_eq!(cu!(cuInit(0)), 1));
        outcome.assert_status(0);
        assert!(outcome.stderr.contains(name), "{}", outcome.stderr);
    }
}

#[test]
fn no_devices_means_no_gpu() {
    run(&[("CUDA_SIM_DEVICES", "0")], || assert_eq!(cu!(cuInit(0)), 100)).assert_status(0);
}

#[test]
fn a_race_still_queued_at_exit_is_reported_and_fails_a_strict_process() {
    for (strict, status) in [("0", 0), ("1", 70)] {
        let outcome = run(&[("CUDA_SIM_STRICT", strict), ("CUDA_SIM_SEED", "4")], || {
            start();
            let buffer = get("cuMemAlloc_v2", 4).unwrap();
            for value in 0..2 {
                let non_blocking = get("cuStreamCreate", 1).unwrap();
                assert_eq!(cu!(cuMemsetD32Async(buffer, value, 1, non_blocking)), 0);
            }
        });
        outcome.assert_status(status);
        let [finding] = &outcome.findings[..] else { panic!("{:?}", outcome.findings) };
        assert_eq!((finding.kind, finding.seed), (Kind::Race, 4));
        assert!(outcome.stderr.contains(&finding.to_string()));
    }
}

#[test]
fn leaks_are_reported_on_request() {
    for (leaks, expected) in [("", &[][..]), ("1", &["cuDevicePrimaryCtxRetain", "cuMemAlloc"])] {
        let outcome = run(&[("CUDA_SIM_LEAKS", leaks)], || {
            start();
            get("cuMemAlloc_v2", 4).unwrap();
        });
        let makers: Vec<_> = outcome.findings.iter().map(|leak| &leak.operations[0].name).collect();
        assert_eq!(makers, expected);
    }
}

#[test]
fn an_exit_handler_that_runs_after_the_driver_ended_is_told_so() {
    extern "C" fn late() {
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(cu!(cuCtxSynchronize()) as i32) }
    }
    let outcome = run(&[], || {
        // SAFETY: the handler is a plain function.
        unsafe { libc::atexit(late) };
        start();
    });
    outcome.assert_status(4);
}

#[test]
fn a_lease_refuses_to_displace_a_loaded_driver() {
    let outcome = run(&[], || {
        assert_eq!(cu!(cuInit(0)), 0);
        assert!(matches!(
            Lease::new(),
            Err(Error::DriverAlreadyLoaded { name: "libcuda.so.1", .. })
        ));
    });
    outcome.assert_status(0);
}

#[test]
fn a_lease_wins_over_a_driver_that_is_only_installed() {
    let outcome = run(&[("CUDA_SIM_DEVICES", "1")], || {
        let lease = Lease::new().unwrap();
        start();
        assert_eq!(
            (get("cuDeviceGetCount", 0), lease.calls().count("cuCtxSetCurrent")),
            (Ok(64), 1)
        );
        assert_eq!(get("cuDevicePrimaryCtxRetain", 1), Err(46));
    });
    outcome.assert_status(0);
}
