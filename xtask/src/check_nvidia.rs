//! Holding the CUDA path to NVIDIA's own software.

#[derive(clap::Args)]
pub struct Options {}

pub fn run(_: Options) -> anyhow::Result<()> {
    anyhow::bail!("check-nvidia has no checks yet")
}
