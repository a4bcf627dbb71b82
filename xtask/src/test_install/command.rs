//! Installs the `cuda-sim` command, and has it find a race in a Python program and in a Rust one.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::{CUDARC, Installer, Source};
use crate::shell;

const CUDA_BINDINGS: &str = "cuda-bindings==13.0.3";
const FINDING_STATUS: i32 = 70;

const RUST_PROGRAM: &str = r#"
fn main() -> Result<(), cudarc::driver::DriverError> {
    let context = cudarc::driver::CudaContext::new(0)?;
    unsafe { context.disable_event_tracking() };
    let (upload, download) = (context.new_stream()?, context.new_stream()?);
    let mut buffer = upload.alloc_zeros::<f32>(256)?;
    context.synchronize()?;

    upload.memcpy_htod(&[1.0; 256], &mut buffer)?;
    if std::env::args().all(|argument| argument != "--forget-to-wait") {
        download.join(&upload)?;
    }
    download.clone_dtoh(&buffer)?;
    context.synchronize()
}
"#;

impl Installer {
    pub(super) fn try_the_command(&self, from: &str) -> Result<()> {
        let command = self.install_command()?;
        let run = ["run", "--seeds", "4", "--"];

        let package = self.folder_of(self.package("cuda-sim")?);
        let mut python = Command::new(&command);
        python.args(run).arg("python3").current_dir(&self.scratch);
        python
            .args(["examples/add.py", "tests/kernels/kernels.ptx"].map(|file| package.join(file)));
        tell_twins_apart(python.env("PYTHONPATH", self.python_packages()?))?;
        println!(
            "from {from}: the command finds a race in a Python program, and none once it is mended"
        );

        let project = self.new_project("races", CUDARC)?;
        fs::write(project.join("src/main.rs"), RUST_PROGRAM)?;
        let runner = [&[command.to_str().context("a path is not UTF-8")?][..], &run].concat();
        fs::create_dir(project.join(".cargo"))?;
        let config = format!("[target.'cfg(target_os = \"linux\")']\nrunner = {runner:?}\n");
        fs::write(project.join(".cargo/config.toml"), config)?;
        tell_twins_apart(self.cargo(&project).args(["run", "--quiet", "--"]))?;
        println!("from {from}: as Cargo's runner it does the same for a Rust program");
        Ok(())
    }

    /// Unoptimised, so that it shares its dependencies with the other projects.
    fn install_command(&self) -> Result<PathBuf> {
        let (mut cargo, root) = (self.cargo(&self.scratch), self.scratch.join("installed"));
        cargo.args(["install", "--quiet", "--force", "--debug", "--root"]).arg(&root);
        cargo.arg("--config=profile.dev.debug=false");
        match self.source {
            Source::Packages(_) => {
                let interpreter = self.folder_of(self.package("ptx-vm")?);
                cargo.arg(format!("--config=patch.crates-io.ptx-vm.path={interpreter:?}"));
                cargo.arg("--path").arg(self.folder_of(self.package("cuda-sim")?));
            }
            Source::Git => {
                cargo.args(
                    ["cuda-sim", "ptx-vm"]
                        .map(|it| format!("--config=profile.dev.package.{it}.opt-level=0")),
                );
                cargo.arg(format!("--git=file://{}", shell::workspace_root().display()));
                cargo.args(["--locked", "cuda-sim"]);
            }
        }
        shell::run(&mut cargo)?;
        Ok(root.join("bin/cuda-sim"))
    }

    fn python_packages(&self) -> Result<PathBuf> {
        let folder = self.scratch.join("python");
        if !folder.exists() {
            let mut pip = Command::new("python3");
            pip.args([
                "-m",
                "pip",
                "install",
                "--quiet",
                "--no-compile",
                CUDA_BINDINGS,
                "--target",
            ]);
            shell::run(pip.arg(&folder))?;
        }
        Ok(folder)
    }
}

/// Runs a program as it is, and then with its race.
fn tell_twins_apart(program: &mut Command) -> Result<()> {
    let check = |program: &mut Command, status: i32, line: &str| {
        let output = program.stdout(Stdio::null()).output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        let is_right = output.status.code() == Some(status) && said.contains(line);
        ensure!(is_right, "{program:?} ended with {}, and said:\n{said}", output.status);
        Ok(())
    };
    check(program, 0, "cuda-sim: 0 findings under 4 seeds")?;
    check(program.arg("--forget-to-wait"), FINDING_STATUS, "cuda-sim: race: ")
}
