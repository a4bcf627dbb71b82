//! Turns the list of driver functions into a table of entry points, and builds the two shim
//! libraries through which a process that loads the driver by name reaches that table.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build");
    let (os, arch) = (env::var("CARGO_CFG_TARGET_OS")?, env::var("CARGO_CFG_TARGET_ARCH")?);
    if os != "linux" || !["x86_64", "aarch64"].contains(&arch.as_str()) {
        return Err(format!("cuda-sim needs Linux on x86_64 or aarch64, not {os} on {arch}").into());
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    let lines = include_str!("symbols.txt").lines().filter(|line| !line.starts_with('#'));
    let (symbols, versions): (Vec<_>, Vec<_>) = lines.filter_map(|it| it.split_once(' ')).unzip();

    fs::write(out.join("table.rs"), table(&symbols, &versions)?)?;
    let jumps = jumps(&symbols, &arch)?;
    fs::write(out.join("jumps.rs"), format!("{}{{ () => {{ {jumps} }}; }}", JUMPS_MACRO))?;
    let count = format!("const COUNT: usize = {};", symbols.len());
    fs::write(out.join("shim.rs"), [include_str!("shim.rs"), &count, &jumps].concat())?;
    compile_shim(&out, "libcuda.so.1")?;
    compile_shim(&out, "libcuda.so")
}

const JUMPS_MACRO: &str = "#[doc(hidden)] #[macro_export] macro_rules! __export_jumps ";

/// Every symbol gets a function that answers 801, which one of that name in `api` shadows.
fn table(symbols: &[&str], versions: &[&str]) -> Result<String, std::fmt::Error> {
    let mut code =
        format!("#[doc(hidden)] pub const SYMBOLS: [&str; {}] = {symbols:?};\n", symbols.len());
    writeln!(code, "pub const INTRODUCED: [i32; SYMBOLS.len()] = [{}];", versions.join(", "))?;
    for (index, name) in symbols.iter().enumerate() {
        writeln!(
            code,
            "#[allow(dead_code)] extern \"C\" fn {name}() -> Code {{ missing({index}) }}"
        )?;
    }
    code += "#[doc(hidden)] pub const ENTRIES: [Entry; SYMBOLS.len()] = { use implemented::*; [\n";
    for name in symbols {
        writeln!(code, "Entry({name} as *const ()),")?;
    }
    Ok(code + "] };\n")
}

/// An exported function per symbol that jumps through `TABLE`, leaving the arguments untouched.
fn jumps(symbols: &[&str], arch: &str) -> Result<String, std::fmt::Error> {
    let mut code = String::new();
    for (index, name) in symbols.iter().enumerate() {
        let slot = format!("{{0}}+{}", index * 8);
        let jump = match arch {
            "x86_64" => format!("jmp qword ptr [rip+{slot}]"),
            _ => format!("adrp x16, {slot}\nldr x16, [x16, :lo12:{slot}]\nbr x16"),
        };
        writeln!(
            code,
            "#[unsafe(naked)] #[unsafe(no_mangle)] extern \"C\" fn {name}() \
             {{ ::core::arch::naked_asm!({jump:?}, sym TABLE) }}"
        )?;
    }
    Ok(code)
}

fn compile_shim(out: &Path, soname: &str) -> Result<(), Box<dyn Error>> {
    let mut rustc = Command::new(env::var_os("RUSTC").ok_or("RUSTC is not set")?);
    rustc
        .args(["--edition=2024", "--crate-type=cdylib", "--cap-lints=allow"])
        .args(["-Cpanic=abort", "-Copt-level=1", "-Cstrip=symbols"])
        .arg(format!("--target={}", env::var("TARGET")?))
        .arg(format!("-Clink-arg=-Wl,-soname,{soname}"))
        .arg(out.join("shim.rs"))
        .arg("-o")
        .arg(out.join(format!("{soname}.shim")));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let status = rustc.status()?;
    if status.success() { Ok(()) } else { Err(format!("{rustc:?} ended with {status}").into()) }
}
