//! cust's unit tests, and the examples in its documentation.

use std::time::Duration;

use anyhow::Result;

use super::session::Session;
use super::{Client, rust_tests};
use crate::install;

pub(super) const CLIENT: Client =
    Client { name: "cust", run, sample: &[], devices: 1, timeout: Duration::from_secs(60) };

fn run(session: &mut Session) -> Result<()> {
    let folder = install::rust_crate(&session.home, "cust", "0.3.2")?;
    // cust links to the driver, which it looks for in a toolkit's `lib64`.
    let toolkit = session.simulator_libraries()?.with_file_name("");
    let cargo = || {
        let mut cargo = rust_tests::cargo_test(&folder);
        cargo.env("CUDA_LIBRARY_PATH", &toolkit);
        cargo
    };
    rust_tests::run_unit_tests(session, &folder, cargo())?;
    rust_tests::run_doc_tests(session, &folder, cargo())
}
