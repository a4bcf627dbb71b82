//! Builds the driver under both of the names that programs load it by. It is optimised in every
//! profile, and separate from its callers, so that no call to it can be inlined away.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=driver");
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    compile(Path::new("driver/lib.rs"), &out, "libcuda.so.1", &[])?;

    // Empty but for a dependency on the first, where the loader then finds every symbol.
    let alias = out.join("alias.rs");
    fs::write(&alias, "")?;
    let driver = out.join("libcuda.so.1").display().to_string();
    compile(&alias, &out, "libcuda.so", &["-Wl,--no-as-needed", &driver])
}

fn compile(source: &Path, out: &Path, name: &str, link: &[&str]) -> Result<(), Box<dyn Error>> {
    let mut rustc = Command::new(env::var_os("RUSTC").ok_or("RUSTC is not set")?);
    rustc
        .args(["--edition=2024", "--crate-type=cdylib", "-Cpanic=abort", "-Copt-level=3"])
        .arg(format!("--target={}", env::var("TARGET")?))
        .arg(format!("-Clink-arg=-Wl,-soname,{name}"))
        .args(link.iter().map(|argument| format!("-Clink-arg={argument}")))
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .args([source, Path::new("-o"), &out.join(name)]);
    let status = rustc.status()?;
    if status.success() { Ok(()) } else { Err(format!("{rustc:?} ended with {status}").into()) }
}
