//! Programs that NVIDIA's nvcc builds against NVIDIA's runtime, run on the simulator's runtime.
//!
//! Each finds the real `libcudart` through its RPATH, so the command must also win over that.

mod headers;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use super::session::{Selection, Session};
use super::{Client, data, programs};
use crate::{install, shell};

pub(super) const CLIENT: Client = Client {
    name: "nvcc",
    run,
    sample: &["bugs", "headers", "host-12", "kernels::", "static"],
    devices: 2,
    timeout: Duration::from_secs(300),
};

const WHEELS: [&str; 6] = [
    "nvidia-cuda-nvcc==13.0.88",
    "nvidia-nvvm==13.0.88",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-cuda-cccl==13.0.85",
    "nvidia-cuda-runtime-cu12==12.9.79",
];

/// Each program's name, its release of the runtime, and its sources and flags.
const PROGRAMS: [(&str, u32, &[&str]); 7] = [
    ("kernels", 13, &["kernels.cu"]),
    ("kernels-per-thread", 13, &["kernels.cu", "--default-stream=per-thread"]),
    ("bugs", 13, &["bugs.cu", "-lineinfo"]),
    ("linked", 13, &["linked.cu", "scale.cu", "-rdc=true"]),
    ("host-12", 12, &["host.cpp"]),
    ("host-13", 13, &["host.cpp"]),
    ("thrust", 13, &["thrust.cu"]),
];

/// The folder in which the wheels of NVIDIA's software lie.
struct Wheels(PathBuf);

impl Wheels {
    fn release(&self, release: u32) -> PathBuf {
        self.0.join(if release == 12 { "cuda_runtime" } else { "cu13" })
    }

    fn runtime(&self, release: u32) -> PathBuf {
        self.release(release).join(format!("lib/libcudart.so.{release}"))
    }

    /// CUDA 12's wheel lacks the compiler's own headers, which it takes from 13's.
    fn includes(&self, release: u32) -> [String; 2] {
        [release, 13].map(|it| format!("-I{}", self.release(it).join("include").display()))
    }

    fn nvcc(&self, release: u32, output: &Path) -> Command {
        let mut nvcc = Command::new(self.release(13).join("bin/nvcc"));
        nvcc.current_dir(data("nvcc")).args(self.includes(release)).arg("-o").arg(output);
        nvcc.args(["-std=c++17", "-arch=sm_75", "-L"]).arg(self.release(13).join("lib"));
        nvcc
    }
}

fn run(session: &mut Session) -> Result<()> {
    let wheels = Wheels(install::python(&session.home, &WHEELS)?.site_packages.join("nvidia"));
    let folder = tempfile::tempdir_in(&session.home)?;
    for (name, release, arguments) in PROGRAMS {
        if !may_select(&session.selection, &format!("{name}::")) {
            continue;
        }
        let (program, libraries) = (folder.path().join(name), wheels.release(release).join("lib"));
        // The wheels lack this name.
        let links = tempfile::tempdir_in(&folder)?;
        symlink(wheels.runtime(release), links.path().join("libcudart.so"))?;
        let mut nvcc = wheels.nvcc(release, &program);
        nvcc.arg(format!("-Xlinker=--disable-new-dtags,-rpath,{}", libraries.display()));
        shell::run(nvcc.args(arguments).args(["-cudart=shared", "-L"]).arg(links.path()))?;
        for case in shell::output(&mut Command::new(&program))?.lines() {
            programs::run(session, &format!("{name}::{case}"), Command::new(&program).arg(case))?;
        }
    }

    for release in [12, 13] {
        let case = format!("headers-{release}");
        if session.selection.has(&case) {
            let source = folder.path().join("headers.cpp");
            fs::write(&source, headers::assertions(release, &wheels.runtime(release))?)?;
            let mut compiler = Command::new("c++");
            compiler.args(["-std=c++17", "-fsyntax-only", "-w"]).args(wheels.includes(release));
            programs::run(session, &case, compiler.arg(source))?;
        }
    }

    let case = "static_runtime_is_told_the_flag";
    if session.selection.has(case) {
        let program = folder.path().join("static");
        shell::run(wheels.nvcc(13, &program).arg("host.cpp"))?;
        // Without the command's file, the simulator prints its warnings itself.
        let script = r#"said=$(CUDA_SIM_COLLECT= "$0" pointers 2>&1 | grep ^cuda-sim); echo "$said"
                        [ "$(echo "$said" | sed 's/.*-cudart shared.*/flag/')" = flag ]"#;
        programs::run(session, case, Command::new("sh").args(["-c", script]).arg(program))?;
    }
    Ok(())
}

/// Whether a case whose name begins with `program` may be wanted.
fn may_select(selection: &Selection, program: &str) -> bool {
    match selection {
        Selection::Starting(starts) => {
            starts.iter().any(|it| it.starts_with(program) || program.starts_with(it))
        }
        Selection::Only(cases) => cases.iter().any(|case| case.starts_with(program)),
        Selection::Except(_) => true,
    }
}
