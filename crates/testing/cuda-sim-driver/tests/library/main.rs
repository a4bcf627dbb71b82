//! The library in a process of its own, found through `LD_LIBRARY_PATH` and set up by the environment.

use std::ffi::{CStr, c_void};
use std::process::Command;
use std::{env, fs, thread};

use cuda_sim::{Error, Finding, Kind, Lease};

/// Calls a driver function whose arguments are all integers and pointers, and gives its `CUresult`.
fn call(name: &CStr, arguments: &[u64]) -> u32 {
    type Function = extern "C" fn(u64, u64, u64, u64) -> u32;
    let at = |index: usize| arguments.get(index).copied().unwrap_or(0);
    // SAFETY: the tests pass what the C API asks for, and further arguments are ignored.
    unsafe {
        let driver = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
        let symbol = libc::dlsym(driver, name.as_ptr());
        assert!(!driver.is_null() && !symbol.is_null(), "no {name:?}");
        std::mem::transmute::<*mut c_void, Function>(symbol)(at(0), at(1), at(2), at(3))
    }
}

/// What a driver function writes through its first argument, or its error.
fn get(name: &CStr, argument: u64) -> Result<u64, u32> {
    let mut written = 0_u64;
    match call(name, &[(&raw mut written).expose_provenance() as u64, argument]) {
        0 => Ok(written),
        error => Err(error),
    }
}

struct Outcome {
    status: Option<i32>,
    stderr: String,
    findings: Vec<Finding>,
}

/// Runs the calling test again in a child process, where this runs `program` and exits.
fn run(settings: &[(&str, &str)], program: fn()) -> Outcome {
    if env::var_os("IS_CHILD").is_some() {
        program();
        std::process::exit(0);
    }
    let (exe, folder) = (env::current_exe().unwrap(), tempfile::tempdir().unwrap());
    let library = exe.with_file_name("libcuda_sim_driver.so");
    std::os::unix::fs::symlink(library, folder.path().join("libcuda.so.1")).unwrap();
    let report = folder.path().join("report.jsonl");
    let output = Command::new(exe)
        .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
        .env_clear()
        .env("IS_CHILD", "1")
        .env("LD_LIBRARY_PATH", folder.path())
        .env("CUDA_SIM_REPORT", &report)
        .envs(settings.iter().copied())
        .output()
        .unwrap();
    let report = fs::read_to_string(report).unwrap_or_default();
    assert!(String::from_utf8_lossy(&output.stdout).contains("running 1 test"));
    Outcome {
        status: output.status.code(),
        stderr: String::from_utf8(output.stderr).unwrap(),
        findings: report.lines().map(|line| serde_json::from_str(line).unwrap()).collect(),
    }
}

#[track_caller]
fn assert_status(outcome: &Outcome, status: i32) {
    assert_eq!(outcome.status, Some(status), "{}", outcome.stderr);
}

fn start() {
    assert_eq!(call(c"cuInit", &[0]), 0);
    assert_eq!(call(c"cuCtxSetCurrent", &[get(c"cuDevicePrimaryCtxRetain", 0).unwrap()]), 0);
}

#[test]
fn the_environment_sets_up_the_devices() {
    let settings = [
        ("CUDA_SIM_DEVICES", "3"),
        ("CUDA_SIM_MEMORY", "4096"),
        ("CUDA_SIM_MODES", "blocking-free,shared-queue"),
    ];
    let outcome = run(&settings, || {
        assert_eq!(get(c"cuDeviceGet", 0), Err(3));
        start();
        assert_eq!(
            (get(c"cuDeviceGetCount", 0), get(c"cuDeviceTotalMem_v2", 2)),
            (Ok(3), Ok(4096))
        );
        assert_eq!(get(c"cuDeviceGet", 3), Err(101));
    });
    assert_status(&outcome, 0);
}

#[test]
fn a_bad_setting_fails_initialization_by_name() {
    for (name, value) in
        [("CUDA_SIM_MEMORY", "4G"), ("CUDA_SIM_MODES", "slow"), ("CUDA_SIM_SEED", "-1")]
    {
        let outcome = run(&[(name, value)], || assert_eq!(call(c"cuInit", &[0]), 1));
        assert_status(&outcome, 0);
        assert!(outcome.stderr.contains(name), "{}", outcome.stderr);
    }
}

#[test]
fn no_devices_means_no_gpu() {
    assert_status(&run(&[("CUDA_SIM_DEVICES", "0")], || assert_eq!(call(c"cuInit", &[0]), 100)), 0);
}

#[test]
fn a_race_still_queued_at_exit_is_reported_and_fails_a_strict_process() {
    for (strict, status) in [("0", 0), ("1", 70)] {
        let outcome = run(&[("CUDA_SIM_STRICT", strict), ("CUDA_SIM_SEED", "4")], || {
            start();
            let buffer = get(c"cuMemAlloc_v2", 4).unwrap();
            for value in 0..2 {
                let non_blocking = get(c"cuStreamCreate", 1).unwrap();
                assert_eq!(call(c"cuMemsetD32Async", &[buffer, value, 1, non_blocking]), 0);
            }
        });
        assert_status(&outcome, status);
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
            get(c"cuMemAlloc_v2", 4).unwrap();
        });
        let makers: Vec<_> = outcome.findings.iter().map(|leak| &leak.operations[0].name).collect();
        assert_eq!(makers, expected);
    }
}

#[test]
fn an_exit_handler_that_runs_after_the_driver_ended_is_told_so() {
    extern "C" fn late() {
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(call(c"cuCtxSynchronize", &[]) as i32) }
    }
    let outcome = run(&[], || {
        // SAFETY: the handler is a plain function.
        unsafe { libc::atexit(late) };
        start();
    });
    assert_status(&outcome, 4);
}

#[test]
fn a_lease_refuses_to_displace_a_loaded_driver() {
    let outcome = run(&[], || {
        assert_eq!(call(c"cuInit", &[0]), 0);
        assert!(matches!(
            Lease::new(),
            Err(Error::DriverAlreadyLoaded { name: "libcuda.so.1", .. })
        ));
    });
    assert_status(&outcome, 0);
}

#[test]
fn a_lease_wins_over_a_driver_that_is_only_installed() {
    let outcome = run(&[("CUDA_SIM_DEVICES", "1")], || {
        let lease = Lease::new().unwrap();
        start();
        assert_eq!(
            (get(c"cuDeviceGetCount", 0), lease.calls().count("cuCtxSetCurrent")),
            (Ok(64), 1)
        );
        assert_eq!(get(c"cuDevicePrimaryCtxRetain", 1), Err(46));
    });
    assert_status(&outcome, 0);
}
