//! Starting without a driver, and exiting with work queued. Each test runs itself again as a child.

use std::cell::OnceCell;
use std::process::Command;
use std::{env, thread};

use se_platform::{DeviceMemory, RawStream, Result};
use test_support::{Rig, on_every_platform};

use crate::support::*;

const CHILD: &str = "SE_TEST_CHILD";

fn is_child() -> bool {
    env::var_os(CHILD).is_some()
}

/// Runs the current test in a child that must end well and quietly, having printed `expected`.
fn check_child(expected: &str, prepare: impl FnOnce(&mut Command) -> &mut Command) {
    let mut child = Command::new(env::current_exe().unwrap());
    child.args([thread::current().name().unwrap(), "--exact", "--nocapture"]).env(CHILD, "1");
    let output = prepare(&mut child).output().unwrap();
    let (stdout, stderr) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && stderr.is_empty(), "{}\n{stdout}\n{stderr}", output.status);
    assert!(stdout.contains(expected), "{expected:?} is missing from: {stdout}");
}

struct Kept(RawStream, #[expect(dead_code, reason = "held for the queued work")] DeviceMemory);

impl Drop for Kept {
    fn drop(&mut self) {
        println!("dropped during exit: {:?}", self.0.synchronize());
    }
}

on_every_platform!(
    fn exiting_with_work_queued_and_handles_in_a_thread_local_is_quiet(rig: &Rig) -> Result<()> {
        if !is_child() {
            let seed = rig.simulator().map(|lease| ("CUDA_SIM_SEED", lease.seed().to_string()));
            check_child("dropped during exit: Ok(())", |child| child.envs(seed));
            return Ok(());
        }
        thread_local!(static KEPT: OnceCell<Kept> = const { OnceCell::new() });
        let (stream, busy) = (new_stream(rig, 0)?, new_stream(rig, 0)?);
        let memory = upload(&stream, &[0u32])?;
        for _ in 0..100 {
            launch(&stream, &rig.kernels(0).add_constant, &[&memory], &[1, 1])?;
        }
        KEPT.with(|kept| _ = kept.set(Kept(stream, memory)));
        let empty = rig.kernels(0).empty.clone();
        thread::spawn(
            move || while launch(&busy, &empty, &[], &[]).and(busy.synchronize()).is_ok() {},
        );
        std::process::exit(0)
    }
);

#[cfg(not(feature = "cuda"))]
#[test]
fn a_build_without_cuda_says_so() {
    let reason = se_platform::Platform::discover().why_no_gpu.unwrap();
    assert!(reason.to_string().contains("`cuda` feature"), "{reason}");
}

#[cfg(feature = "cuda")]
mod driver {
    use std::sync::Mutex;

    use se_platform::{Code, Platform, PlatformKind, Priority};
    use test_support::cuda_sim::Lease;
    use test_support::watchdog;

    use super::*;

    /// Prints why there is no GPU, and uses the host. As under `panic = "abort"`, even a panic that
    /// would have been caught ends the process.
    fn fall_back_to_the_host() -> Result<()> {
        std::panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}");
            std::process::abort();
        }));
        let found = Platform::discover();
        assert_eq!(found.platform.kind(), PlatformKind::Host);
        let reason = found.why_no_gpu.unwrap();
        let stream = found.platform.executor(0)?.create_stream(Priority::Normal)?;
        assert_eq!(download::<u8>(&stream, &upload(&stream, &[5u8])?)?, [5]);
        println!("{reason:?} [{:?}]", reason.driver_code());
        Ok(())
    }

    #[test]
    fn with_no_loadable_driver_the_host_is_used() -> Result<()> {
        watchdog(|| {
            if is_child() {
                return fall_back_to_the_host();
            }
            // An empty file hides the driver of a machine that has one.
            let folder = tempfile::tempdir().unwrap();
            std::fs::write(folder.path().join("libcuda.so.1"), "").unwrap();
            let expected = "Unavailable: no NVIDIA driver could be loaded: ";
            check_child(expected, |child| child.env("LD_LIBRARY_PATH", folder.path()));
            Ok(())
        })
    }

    #[test]
    fn with_a_driver_that_does_not_start_the_host_is_used() -> Result<()> {
        watchdog(|| {
            if is_child() {
                return fall_back_to_the_host();
            }
            let folder = tempfile::tempdir().unwrap();
            let source =
                concat!(env!("CARGO_MANIFEST_DIR"), "/tests/conformance/data/stub_driver.rs");
            let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
            rustc.args(["--edition=2024", "--crate-type=cdylib", source, "-o"]);
            assert!(rustc.arg(folder.path().join("libcuda.so.1")).status().unwrap().success());
            for (status, expected) in [
                ("34", "Unavailable: libcuda.so.1 is NVIDIA's link-time stub"),
                ("100", "Unavailable: the NVIDIA driver sees no GPU"),
                ("803", "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH (803)"),
                ("4321", "cuInit reported CUDA error 4321 [Some(4321)]"),
                ("0", "cuDeviceGetCount reported CUDA_ERROR_NOT_SUPPORTED"),
            ] {
                check_child(expected, |child| {
                    child.env("LD_LIBRARY_PATH", folder.path()).env("STUB_STATUS", status)
                });
            }
            Ok(())
        })
    }

    #[test]
    fn nothing_calls_the_driver_once_the_process_is_exiting() {
        static KEPT: Mutex<Option<(Lease, RawStream, DeviceMemory)>> = Mutex::new(None);
        extern "C" fn late_handler() {
            let (lease, stream, memory) = KEPT.lock().unwrap().take().unwrap();
            lease.reset_calls();
            refused(stream.synchronize(), Code::Unavailable, &["DEINITIALIZED"]);
            drop((stream, memory));
            println!("{} calls during exit", lease.calls().total());
        }
        watchdog(|| {
            if !is_child() {
                return check_child("\n0 calls during exit", |child| child);
            }
            let lease = Lease::new().unwrap();
            assert_eq!(unsafe { libc::atexit(late_handler) }, 0);
            let device = Platform::cuda().unwrap().executor(lease.ordinal()).unwrap();
            let stream = device.create_stream(Priority::Normal).unwrap();
            *KEPT.lock().unwrap() = Some((lease, stream, device.allocate(1).unwrap()));
        });
    }
}
