//! The long run: see `crates/xla-gpu/examples/soak`.

use anyhow::Result;

use crate::shell;

#[derive(clap::Args)]
pub struct Options {
    /// Flags for the run: --executions N, --items N, --bursts N, --platform host|cuda.
    #[arg(allow_hyphen_values = true)]
    flags: Vec<String>,
}

pub fn run(options: Options) -> Result<()> {
    let run = ["run", "--release", "--features", "cuda", "--example", "soak", "--"];
    shell::run(shell::cargo().args(run).args(options.flags))
}
