//! Lists the devices that this machine offers, and says why if there is no GPU.
//!
//! `cargo run -p se-platform --features cuda --example devices`

use se_platform::{Discovery, Platform, Result};

fn main() -> Result<()> {
    let Discovery { platform, why_no_gpu, .. } = Platform::discover();
    if let Some(reason) = why_no_gpu {
        println!("no GPU: {reason}");
    }
    for ordinal in 0..platform.device_count() {
        let device = platform.executor(ordinal)?;
        let about = device.description();
        println!("{device} {}, {} MiB", about.name, about.total_memory >> 20);
    }
    Ok(())
}
