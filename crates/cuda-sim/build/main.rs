//! Turns the list of driver functions into a table of entry points, builds the libraries through
//! which a process reaches that table, and has the command linked as a shared object.

mod shims;

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use shims::{AS_SHARED_OBJECT, Library};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result {
    println!("cargo::rerun-if-changed=build");
    let (os, arch) = (env::var("CARGO_CFG_TARGET_OS")?, env::var("CARGO_CFG_TARGET_ARCH")?);
    if os != "linux" || !["x86_64", "aarch64"].contains(&arch.as_str()) {
        return Err(format!("cuda-sim needs Linux on x86_64 or aarch64, not {os} on {arch}").into());
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    let lines = include_str!("symbols.txt").lines().filter(|line| !line.starts_with('#'));
    let (symbols, versions): (Vec<_>, Vec<_>) = lines.filter_map(|it| it.split_once(' ')).unzip();
    fs::write(out.join("table.rs"), table(&symbols, &versions)?)?;

    let driver = Library {
        soname: "libcuda.so.1",
        link_name: "libcuda.so",
        is_versioned: false,
        functions: [&symbols[..], &["cudaSimBlockAllocated", "cudaSimBlocksForgotten"]].concat(),
    };
    let nccl = Library {
        soname: "libnccl.so.2",
        link_name: "libnccl.so",
        is_versioned: false,
        functions: include_str!("nccl.txt").lines().collect(),
    };
    let libraries = [driver, nccl, runtime("libcudart.so.13"), runtime("libcudart.so.12")];
    shims::build(&out, &libraries)?;
    link_command(&out, &arch)
}

fn runtime(soname: &'static str) -> Library {
    let lines = include_str!("runtime.txt").lines().filter(|line| !line.starts_with('#'));
    let rows = lines.map(|line| line.split_once(' ').unwrap_or((line, "")));
    let functions = rows.filter(|(_, release)| soname.ends_with(release)).map(|(name, _)| name);
    Library {
        soname,
        link_name: "libcudart.so",
        is_versioned: true,
        functions: functions.collect(),
    }
}

/// Every symbol gets a function that answers 801, which one of that name in `api` shadows.
fn table(symbols: &[&str], versions: &[&str]) -> Result<String> {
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

/// The command is also the library that holds the simulator, which is thus compiled only once. Like
/// `libc.so.6` it is a shared object that can be run, because it names a dynamic loader.
fn link_command(out: &Path, arch: &str) -> Result {
    fs::write(out.join("loader"), [&dynamic_loader(arch)?[..], b"\0"].concat())?;
    let script = out.join("command.map");
    fs::write(&script, "{ global: cuda_sim_resolve; local: *; };")?;
    // A sanitizer's runtime can only be linked into a true executable.
    if env::var_os("CARGO_CFG_SANITIZE").is_none() {
        let script = format!("--version-script={}", script.display());
        for argument in [AS_SHARED_OBJECT, "-Wl,--undefined=cuda_sim_resolve", "-Xlinker", &script]
        {
            println!("cargo::rustc-link-arg-bins={argument}");
        }
    }
    Ok(())
}

/// The one that loads this script, since NixOS and others keep it in a place of their own.
fn dynamic_loader(arch: &str) -> Result<Vec<u8>> {
    let name = if arch == "x86_64" { "/ld-linux-x86-64.so.2" } else { "/ld-linux-aarch64.so.1" };
    let script = fs::read(env::current_exe()?)?;
    let own = script.split(|&byte| byte == 0).find(|text| text.ends_with(name.as_bytes()));
    Ok(match own.filter(|path| path.starts_with(b"/")) {
        Some(path) => path.to_vec(),
        None => [if arch == "x86_64" { "/lib64" } else { "/lib" }, name].concat().into_bytes(),
    })
}
