//! Shows that a program which cannot catch a panic still starts where the driver does not.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell;

const STUB: &str = "crates/se-platform/tests/conformance/data/stub_driver.rs";

/// What `cuInit` answers, and what the program must then say.
const CASES: [(&str, &str); 3] =
    [("34", "link-time stub"), ("100", "sees no GPU"), ("4321", "CUDA error 4321")];

pub fn run() -> Result<()> {
    let build = ["rustc", "--package", "se-platform", "--all-features", "--example", "devices"];
    // It runs no kernel, and one package alone resolves features that the tests did not build.
    let unoptimised = "--config=profile.dev.package.ptx-vm.opt-level=0";
    shell::run(shell::cargo().args(build).args([unoptimised, "--", "-C", "panic=abort"]))?;
    let (program, folder) =
        (shell::target_dir().join("debug/examples/devices"), tempfile::tempdir()?);
    let mut rustc = Command::new("rustc");
    rustc.current_dir(shell::workspace_root()).args(["--edition=2024", "--crate-type=cdylib"]);
    shell::run(rustc.args([STUB, "-o"]).arg(folder.path().join("libcuda.so.1")))?;
    for (status, reason) in CASES {
        let mut probe = Command::new(&program);
        probe.env("LD_LIBRARY_PATH", folder.path()).env("STUB_STATUS", status);
        let text = shell::output(&mut probe)?;
        let (why, devices) = text.split_once('\n').context("the program printed nothing")?;
        ensure!(why.contains(reason) && devices.starts_with("host:0"), "under {status}: {text}");
        println!("{why}");
    }
    Ok(())
}
