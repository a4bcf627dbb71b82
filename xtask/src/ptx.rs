//! Rebuilds the PTX and binary images that are committed beside each `.cu` file.
//!
//! The comment lines that open a source may hold directives:
//!
//! - `// nvcc: FLAGS` adds flags. The architecture is `compute_75` unless they name one.
//! - `// images: cubin fatbin` also writes an `sm_90` cubin, and a fatbin of that cubin and the PTX.

mod portable;
pub mod toolkit;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use toolkit::Toolkit;

use crate::shell;

const IMAGE_ARCHITECTURE: &str = "90";

#[derive(clap::Args)]
pub struct Options {
    /// Write nothing, and fail if a committed file differs from its rebuilt form.
    #[arg(long)]
    check: bool,
    /// Sources, or folders to search for them. The default is every crate.
    paths: Vec<PathBuf>,
}

pub fn run(options: Options) -> Result<()> {
    let mut roots = options.paths;
    if roots.is_empty() {
        roots.extend(["crates", "docs"].map(|folder| shell::workspace_root().join(folder)));
    }
    let mut sources = Vec::new();
    for root in &roots {
        let root = root.canonicalize().with_context(|| format!("no {}", root.display()))?;
        find_sources(&root, &mut sources)?;
    }
    ensure!(!sources.is_empty(), "no .cu file in {roots:?}");
    sources.sort();

    let toolkit = Toolkit::find()?;
    let mut stale = Vec::new();
    for source in &sources {
        let outputs =
            build(&toolkit, source).with_context(|| format!("building {}", source.display()))?;
        for (extension, contents) in outputs {
            let path = source.with_extension(extension);
            if fs::read(&path).is_ok_and(|committed| committed == contents) {
                continue;
            }
            if options.check {
                stale.push(path.display().to_string());
            } else {
                fs::write(&path, contents)?;
                println!("wrote {}", path.display());
            }
        }
    }
    ensure!(
        stale.is_empty(),
        "missing or out of date; run `cargo xtask ptx` with nvcc {}:\n{}",
        toolkit::NVCC_VERSION,
        stale.join("\n")
    );
    println!("the outputs of {} CUDA sources are up to date", sources.len());
    Ok(())
}

fn find_sources(path: &Path, sources: &mut Vec<PathBuf>) -> Result<()> {
    if path.is_dir() && !path.ends_with("target") {
        for entry in fs::read_dir(path)? {
            find_sources(&entry?.path(), sources)?;
        }
    } else if path.extension().is_some_and(|extension| extension == "cu") {
        sources.push(path.to_owned());
    }
    Ok(())
}

/// The words of the `// name:` directives in the comment that opens `source`.
fn directive<'a>(source: &'a str, name: &str) -> Vec<&'a str> {
    source
        .lines()
        .map_while(|line| line.strip_prefix("//"))
        .filter_map(|comment| comment.trim_start().strip_prefix(name)?.strip_prefix(':'))
        .flat_map(str::split_whitespace)
        .collect()
}

/// The extension and contents of each file that belongs beside `source`.
fn build(toolkit: &Toolkit, source: &Path) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let text = fs::read_to_string(source)?;
    let scratch = tempfile::tempdir()?;
    let scratch = scratch.path();

    let flags = directive(&text, "nvcc");
    let mut nvcc = toolkit.command("nvcc", source.parent().context("no folder")?);
    if !flags.iter().any(|flag| flag.starts_with("-arch") || flag.starts_with("--gpu-arch")) {
        nvcc.arg("-arch=compute_75");
    }
    // A bare file name keeps the folder out of `__FILE__`.
    nvcc.arg("-ptx").args(flags).arg(source.file_name().context("no file name")?);
    shell::run(nvcc.arg("-o").arg(scratch.join("module.ptx")))?;

    let ptx = portable::without_machine_details(&fs::read_to_string(scratch.join("module.ptx"))?);
    let target = portable::target(&ptx).context("nvcc wrote no .target")?;
    let ptx = with_oldest_version(toolkit, scratch, &ptx, target)?;
    let mut outputs = vec![("ptx", ptx.into_bytes())];

    let images = directive(&text, "images");
    if !images.is_empty() {
        let mut ptxas = toolkit.command("ptxas", scratch);
        ptxas.arg(format!("-arch=sm_{IMAGE_ARCHITECTURE}"));
        shell::run(ptxas.args(["module.ptx", "-o", "module.cubin"]))?;
    }
    for image in images {
        match image {
            "cubin" => outputs.push(("cubin", fs::read(scratch.join("module.cubin"))?)),
            "fatbin" => {
                let mut fatbinary = toolkit.command("fatbinary", scratch);
                fatbinary.args(["--create=module.fatbin", "-64", "--compress=false"]);
                fatbinary
                    .arg(format!("--image3=kind=elf,sm={IMAGE_ARCHITECTURE},file=module.cubin"));
                shell::run(
                    fatbinary.arg(format!("--image3=kind=ptx,sm={target},file=module.ptx")),
                )?;
                outputs.push(("fatbin", fs::read(scratch.join("module.fatbin"))?));
            }
            other => bail!("unknown image `{other}`: expected `cubin` or `fatbin`"),
        }
    }
    Ok(outputs)
}

/// Gives `ptx` the oldest `.version` that assembles, so that older drivers load it, and leaves the
/// result in `scratch` as module.ptx.
fn with_oldest_version(
    toolkit: &Toolkit,
    scratch: &Path,
    ptx: &str,
    target: &str,
) -> Result<String> {
    let mut complaint = Vec::new();
    for candidate in portable::at_each_version(ptx) {
        fs::write(scratch.join("module.ptx"), &candidate)?;
        let mut ptxas = toolkit.command("ptxas", scratch);
        ptxas.arg(format!("-arch=sm_{target}")).args(["module.ptx", "-o", "check.cubin"]);
        let output = ptxas.output().with_context(|| format!("cannot start {ptxas:?}"))?;
        if output.status.success() {
            return Ok(candidate);
        }
        complaint = output.stderr;
    }
    bail!("ptxas refuses the PTX:\n{}", String::from_utf8_lossy(&complaint))
}

#[cfg(test)]
mod tests {
    use super::directive;

    #[test]
    fn directives_count_only_in_the_opening_comment() {
        let source = "// Adds.\n// nvcc: -G -lineinfo\n// images: cubin\n\n// nvcc: -O0\n";
        assert_eq!(directive(source, "nvcc"), ["-G", "-lineinfo"]);
        assert_eq!(directive(source, "images"), ["cubin"]);
    }
}
