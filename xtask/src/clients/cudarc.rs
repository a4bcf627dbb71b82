//! The unit tests of cudarc's driver and NVRTC modules.

use std::time::Duration;

use anyhow::Result;

use super::session::Session;
use super::{Client, rust_tests};
use crate::install;

pub(super) const CLIENT: Client = Client {
    name: "cudarc",
    run,
    // None of those that time something, or spin for a billion iterations.
    sample: &[
        "driver::result",
        "driver::safe::graph",
        "driver::safe::launch::tests::test_launch",
        "driver::safe::unified_memory",
        "nvrtc",
    ],
    devices: 2,
    timeout: Duration::from_secs(1200),
};

fn run(session: &mut Session) -> Result<()> {
    let toolkit = install::python(&session.home, &["nvidia-cuda-nvrtc==13.0.88"])?
        .site_packages
        .join("nvidia/cu13");
    session.libraries.push(toolkit.join("lib"));
    let folder = install::rust_crate(&session.home, "cudarc", "0.19.10")?;
    let mut cargo = rust_tests::cargo_test(&folder);
    cargo.args(["--no-default-features", "--features=std,driver,nvrtc,dynamic-loading,cuda-13000"]);
    rust_tests::run_unit_tests(session, &folder, cargo)
}
