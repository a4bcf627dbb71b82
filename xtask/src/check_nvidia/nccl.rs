//! Compares the backend and the simulator with real NCCL: its header, its exports and its answers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::declarations::Declarations;
use super::header::{self, Header};
use super::install::Software;
use super::{Programs, expect_planted};
use crate::shell;

const BACKEND: &[&str] = &["crates/se-platform/src/communicator/nccl/library.rs"];
const SIMULATOR: &[&str] = &[
    "crates/cuda-sim/src/nccl/api.rs",
    "crates/cuda-sim/src/nccl/header.rs",
    "crates/cuda-sim/src/handle.rs",
];

/// `nccl.h` needs only these names of the CUDA toolkit's headers.
const TOOLKIT_HEADERS: [&str; 4] = ["cuda_runtime.h", "cuda_fp16.h", "cuda_bf16.h", "cuda_fp8.h"];
const TOOLKIT_NAMES: &str = "#include <stddef.h>\n#define __CUDA_BF16_TYPES_EXIST__\n\
    typedef struct CUstream_st* cudaStream_t;\ntypedef struct CUevent_st* cudaEvent_t;\n";

/// Gives the number in a configuration that marks it as initialized the name that we have for it.
const PRELUDE: &str = "#include <nccl.h>\n\
    static const ncclConfig_t initialized = NCCL_CONFIG_INITIALIZER;\n\
    #define ncclConfigMagic initialized.magic\n";

/// A piece of our source, what to put in its place, and a part of the message that must follow.
const PLANTED: [(&str, &str, &str); 6] = [
    ("const ncclAvg: u32 = 4", "const ncclAvg: u32 = 5", "backend: ncclAvg is 5"),
    ("0xcafe_beef", "0xcafe_beee", "simulator: ncclConfigMagic"),
    (
        "ncclRecv(*mut c_void, usize",
        "ncclRecv(*mut c_void, u32",
        "backend: the signature of ncclRecv",
    ),
    ("size: Out<i32>", "size: Out<u64>", "simulator: the signature of ncclCommCount"),
    ("    magic: u32,\n    version", "    magic: u64,\n    version", "ncclConfig_t.blocking"),
    ("pub internal: [u8; 128]", "pub internal: [u8; 64]", "simulator: the size of ncclUniqueId"),
];

pub fn check(nvidia: &Software, programs: &Programs) -> Result<Vec<String>> {
    let scratch = tempfile::tempdir()?;
    let (stubs, simulated) = (scratch.path(), scratch.path().join("libraries"));
    TOOLKIT_HEADERS.iter().try_for_each(|name| fs::write(stubs.join(name), TOOLKIT_NAMES))?;
    shell::run(programs.command("cuda-sim")?.arg("libraries").arg(&simulated))?;
    let (include, real) = (nvidia.nccl_folder.join("include"), nvidia.nccl_folder.join("lib"));
    let header = Header { prelude: PRELUDE, folders: &[&include, stubs, &nvidia.include_folder] };

    let (backend, simulator) = (read(BACKEND, &[])?, read(SIMULATOR, &[])?);
    let (mut found, summary) = header::compare_all(&header, &backend, &simulator)?;
    let planted =
        header::compare_all(&header, &read(BACKEND, &PLANTED)?, &read(SIMULATOR, &PLANTED)?)?;
    expect_planted(&planted.0, &PLANTED.map(|(.., message)| message))?;

    let (ours, theirs) = (exports(&simulated)?, exports(&real)?);
    let mut needed = backend.function_names();
    found.extend(compare_exports(&needed, &simulator.function_names(), &ours, &theirs));
    needed.insert("ncclAllReduce_v9".into());
    expect_planted(
        &compare_exports(&needed, &needed, &ours, &BTreeSet::new()),
        &["needs ncclAllReduce_v9", "only the simulator exports ncclSend", "ncclBcast is in"],
    )?;

    let program = scratch.path().join("answers");
    fs::write(program.with_extension("cc"), include_str!("answers.cc"))?;
    let mut compiler = Command::new("c++");
    compiler.arg(program.with_extension("cc")).arg("-I").arg(&include).arg("-I").arg(stubs);
    compiler.arg(real.join("libnccl.so.2")).arg("-Wl,--allow-shlib-undefined");
    shell::run(compiler.arg("-o").arg(&program))?;
    let answers = |folder: &Path| {
        shell::output(on_loopback(Command::new(&program).env("LD_LIBRARY_PATH", folder)))
    };
    let (our_answers, their_answers) = (answers(&simulated)?, answers(&real)?);
    let differing =
        our_answers.lines().zip(their_answers.lines()).filter(|(ours, theirs)| ours != theirs);
    found.extend(
        differing.map(|(ours, theirs)| format!("NCCL: {theirs}, and in the simulator {ours}")),
    );

    fails_cleanly(programs, &simulated, &real)?;
    let (exports, answers) = (ours.len(), their_answers.lines().count());
    println!("nccl.h: {summary}; libnccl.so.2: {exports} exports and {answers} answers");
    Ok(found)
}

/// NCCL listens as soon as it makes an id.
fn on_loopback(command: &mut Command) -> &mut Command {
    command.env("NCCL_SOCKET_IFNAME", "lo").env_remove("NCCL_DEBUG")
}

fn read(paths: &[&str], faults: &[(&str, &str, &str)]) -> Result<Declarations> {
    let mut files = BTreeMap::new();
    for path in paths {
        let text =
            fs::read_to_string(shell::workspace_root().join(path)).context(path.to_string())?;
        files.insert(
            path.to_string(),
            faults.iter().fold(text, |text, (from, to, _)| text.replace(from, to)),
        );
    }
    Declarations::parse(&files)
}

fn exports(folder: &Path) -> Result<BTreeSet<String>> {
    let names = super::drivers::exported_symbols(&folder.join("libnccl.so.2"))?;
    Ok(names.into_iter().filter(|name| name.starts_with("nccl")).collect())
}

fn compare_exports(
    needed: &BTreeSet<String>,
    implemented: &BTreeSet<String>,
    simulator: &BTreeSet<String>,
    real: &BTreeSet<String>,
) -> Vec<String> {
    let missing = needed.iter().filter(|name| !real.contains(*name) || !simulator.contains(*name));
    let missing = missing.map(|name| format!("the backend needs {name}, which a library lacks"));
    let invented =
        simulator.difference(real).map(|name| format!("only the simulator exports {name}"));
    let unlisted = implemented.symmetric_difference(simulator);
    let unlisted = unlisted.map(|name| format!("{name} is in only one of api.rs and nccl.txt"));
    missing.chain(invented).chain(unlisted).map(|what| format!("NCCL: {what}")).collect()
}

/// Real NCCL cannot start on the simulated driver. The backend must get that far, and report it.
fn fails_cleanly(programs: &Programs, simulated: &Path, real: &Path) -> Result<()> {
    let mut train = programs.command("train")?;
    train.args(["--platform=cuda", "--timeout=20"]);
    let output =
        on_loopback(train.env("LD_LIBRARY_PATH", std::env::join_paths([real, simulated])?))
            .output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.code() == Some(1)
            && complaint.contains("ncclCommInitRankConfig reported NCCL error"),
        "{train:?} did not report real NCCL's refusal ({}):\n{complaint}",
        output.status
    );
    Ok(())
}
