//! Keeps `cust` from linking the driver, so that one binary starts with or without it.

use std::path::PathBuf;
use std::{env, fs, io};

const LINK_DRIVER: &str = "SE_PLATFORM_LINK_DRIVER";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-env-changed={LINK_DRIVER}");
    println!("cargo::rustc-check-cfg=cfg(link_driver)");
    if env::var_os("CARGO_FEATURE_CUDA").is_none() {
        return Ok(());
    }
    match env::var(LINK_DRIVER).unwrap_or_default().as_str() {
        "1" => println!("cargo::rustc-cfg=link_driver"),
        "" | "0" => {
            // An empty archive satisfies cust's `-lcuda`, and our trampolines define the symbols.
            let out = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
            fs::write(out.join("libcuda.a"), "!<arch>\n")?;
            println!("cargo::rustc-link-search=native={}", out.display());
        }
        other => println!("cargo::error={LINK_DRIVER} is 0 or 1, not {other:?}"),
    }
    Ok(())
}
