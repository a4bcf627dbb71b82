//! Builds the small libraries that have NVIDIA's names and forward to the simulator.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::Result;

/// Makes the linker write a shared object where rustc asks for an executable. For a `cdylib`, rustc
/// would choose the exports itself, and could give them no version.
pub const AS_SHARED_OBJECT: &str = "-Wl,--no-pie,-shared,-z,nodelete";

pub struct Library {
    pub soname: &'static str,
    /// The name that linkers and some bindings look for. Of two libraries the first one has it.
    pub link_name: &'static str,
    /// Whether its symbols have its soname as their version.
    pub is_versioned: bool,
    pub functions: Vec<&'static str>,
}

/// Writes the libraries, and `shims.rs`, which holds them as bytes.
pub fn build(out: &Path, libraries: &[Library]) -> Result {
    let (mut list, mut replacements) = (String::new(), String::new());
    for Library { soname, link_name, is_versioned, functions } in libraries {
        let exports = [&functions[..], &["cuda_sim_bind"]].concat();
        let version = if *is_versioned { soname } else { "" };
        let image = compile(out, "forwarder", soname, version, &exports, &jumps(functions)?)?;
        write!(list, "Shim {{ soname: c{soname:?}, link_name: {link_name:?}, image: {image} }},")?;
        write!(replacements, "({soname:?}, c{soname:?}), ({link_name:?}, c{soname:?}),")?;
    }
    fs::write(out.join("replacements.rs"), format!("[{replacements}]"))?;

    let (driver, jumps_to_driver) = (&libraries[0].functions, jumps(&libraries[0].functions)?);
    let exports = [&driver[..], &["cuda_sim_bind"]].concat();
    let alias = compile(out, "forwarder", "libcuda.so", "", &exports, &jumps_to_driver)?;
    let nccl = libraries.iter().find(|it| it.link_name == "libnccl.so").ok_or("no NCCL")?;
    let exports = [&nccl.functions[..], &["cuda_sim_bind"]].concat();
    let nccl = compile(out, "forwarder", nccl.link_name, "", &exports, &jumps(&nccl.functions)?)?;
    let preload =
        compile(out, "preload", "libcuda-sim-preload.so", "", &["dlopen"], &jumps(&["dlopen"])?)?;
    let code = format!(
        "/// The driver comes first.\npub const SHIMS: &[Shim] = &[{list}];\n\
         /// The driver again, with its link name as its soname.\n\
         const DRIVER_ALIAS: &[u8] = {alias};\n\
         /// Likewise NCCL, which cudarc looks for under that name alone.\n\
         const NCCL_ALIAS: &[u8] = {nccl};\n\
         /// The library that replaces `dlopen`.\npub const PRELOAD: &[u8] = {preload};\n"
    );
    Ok(fs::write(out.join("shims.rs"), code)?)
}

/// Assembly for functions that each jump through a slot, which starts out at the trampoline.
fn jumps(functions: &[&str]) -> Result<String> {
    let is_x86 = env::var("CARGO_CFG_TARGET_ARCH")? == "x86_64";
    let mut code = String::new();
    for name in functions {
        let slot = format!(".Lslot_{name}");
        let jump = if is_x86 {
            format!("lea r11, [rip + {slot}]; jmp qword ptr [r11]")
        } else {
            format!("adrp x16, {slot}; add x16, x16, :lo12:{slot}; ldr x17, [x16]; br x17")
        };
        writeln!(code, ".globl {name}\n.type {name}, %function\n{name}: {jump}")?;
        writeln!(code, ".pushsection .data\n.balign 8\n{slot}: .quad cuda_sim_trampoline")?;
        writeln!(code, ".asciz \"{name}\"\n.popsection")?;
    }
    Ok(code)
}

/// Gives an expression for the library's bytes.
fn compile(
    out: &Path,
    source: &str,
    soname: &str,
    version: &str,
    exports: &[&str],
    jumps: &str,
) -> Result<String> {
    let [library, script, assembly] =
        ["shim", "map", "s"].map(|it| out.join(format!("{soname}.{it}")));
    fs::write(&script, format!("{version} {{ global: {}; local: *; }};", exports.join("; ")))?;
    fs::write(&assembly, jumps)?;

    let mut rustc = Command::new(env::var_os("RUSTC").ok_or("RUSTC is not set")?);
    rustc
        .args(["--edition=2024", "--cap-lints=allow"])
        .args(["-Cpanic=abort", "-Copt-level=2", "-Ccodegen-units=1", "-Cstrip=symbols"])
        .arg(format!("--target={}", env::var("TARGET")?))
        .arg(format!("-Clink-args=-nostartfiles {AS_SHARED_OBJECT},-z,defs,-soname,{soname}"))
        .arg("-Clink-arg=-Wl,-rpath,$ORIGIN")
        .args(["-Clink-arg=-Xlinker", &format!("-Clink-arg=--version-script={}", script.display())])
        .arg(format!("build/shim/{source}.rs"))
        .arg("-o")
        .arg(&library)
        .env("SONAME", soname)
        .env("JUMPS", assembly)
        .env("REPLACEMENTS", out.join("replacements.rs"));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let status = rustc.status()?;
    if !status.success() {
        return Err(format!("{rustc:?} ended with {status}").into());
    }
    Ok(format!("include_bytes!({library:?})"))
}
