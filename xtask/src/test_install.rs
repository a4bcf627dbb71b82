//! Builds and runs new projects outside the checkout, the way a user would get the crates.

mod command;

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell;
use crate::workspace::{self, Package};

/// What the manual tells people with no CUDA toolkit to add. Nothing else of ours reaches the projects.
const NO_TOOLKIT_CONFIG: &str = "[env]\nCUDA_LIBRARY_PATH = \"/\"\n";

const CUDARC: &str = r#"
[dependencies.cudarc]
version = "0.19"
default-features = false
features = ["std", "driver", "nvrtc", "dynamic-loading", "cuda-13000"]
"#;

const CLASSIFY_DEPENDENCIES: &str = r#"
anyhow = "1"
clap = { version = "4", features = ["derive"] }
indicatif = "0.18"
tempfile = "3"

[features]
cuda = ["xla-gpu/cuda"]
"#;

#[derive(clap::Args)]
pub struct Options {
    /// Also do it all again from the last commit, by a git URL.
    #[arg(long)]
    git: bool,
}

enum Source {
    /// The folder that holds the unpacked `.crate` files.
    Packages(PathBuf),
    /// The last commit, not the working tree.
    Git,
}

struct Installer {
    packages: Vec<Package>,
    scratch: PathBuf,
    source: Source,
}

pub fn run(options: Options) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let packages = workspace::published()?;
    let source = Source::Packages(unpack(&packages, scratch.path())?);
    let mut installer = Installer { packages, scratch: scratch.path().into(), source };
    installer.try_everything("the packages")?;
    if options.git {
        installer.source = Source::Git;
        installer.try_everything("git")?;
    }
    Ok(())
}

fn unpack(packages: &[Package], scratch: &Path) -> Result<PathBuf> {
    // The projects below build every published package, which is what verifying would do.
    let names = packages.iter().flat_map(|package| ["--package", &package.name]);
    shell::run(
        shell::cargo().args(["package", "--quiet", "--no-verify", "--allow-dirty"]).args(names),
    )?;
    let folder = scratch.join("packages");
    fs::create_dir(&folder)?;
    for Package { name, version, .. } in packages {
        let archive = shell::target_dir().join(format!("package/{name}-{version}.crate"));
        shell::run(
            Command::new("tar").args(["--touch", "-xzf"]).arg(archive).current_dir(&folder),
        )?;
    }
    Ok(folder)
}

impl Installer {
    fn try_everything(&self, from: &str) -> Result<()> {
        // Nobody depends on `se-base` but the others.
        for package in self.packages.iter().filter(|package| package.name != "se-base") {
            // A driver needs a client, and the simulator's page shows somebody else's.
            let client = if package.name == "cuda-sim" { CUDARC } else { "" };
            let dependencies = self.dependency(&package.name, &[]) + client;
            let project = self.new_project(&format!("uses-{}", package.name), &dependencies)?;
            fs::write(project.join("src/main.rs"), front_page_program(&self.folder_of(package))?)?;
            self.cargo_run(&project, &[])?;
            println!("from {from}: {} alone runs the example on its front page", package.name);
        }
        self.try_the_command(from)?;
        self.stream_the_digits(from)
    }

    /// Copies the `classify` example, as its users will.
    fn stream_the_digits(&self, from: &str) -> Result<()> {
        let runtime = self.dependency("xla-gpu", &["npy", "ptx", "safetensors"]);
        let project = self.new_project("classify", &(runtime + CLASSIFY_DEPENDENCIES))?;
        let mut copy = Command::new("cp");
        copy.current_dir(shell::workspace_root().join("crates/classify"));
        shell::run(copy.args(["-R", "digits", "examples", "src"]).arg(&project))?;

        for features in [&[][..], &["--features", "cuda"]] {
            let report = self.cargo_run(&project, &[features, &["--example=classify"]].concat())?;
            let lacks_cuda = report.contains("without the `cuda` feature");
            ensure!(
                report.contains("1763 of 1797") && lacks_cuda == features.is_empty(),
                "{report}"
            );
            println!(
                "from {from}: a copy of classify streams the digits, with features {features:?}"
            );
            fs::create_dir_all(project.join(".cargo"))?;
            fs::write(project.join(".cargo/config.toml"), NO_TOOLKIT_CONFIG)?;
        }
        Ok(())
    }

    fn package(&self, name: &str) -> Result<&Package> {
        let package = self.packages.iter().find(|package| package.name == name);
        package.with_context(|| format!("{name} is not published"))
    }

    fn folder_of(&self, package: &Package) -> PathBuf {
        match &self.source {
            Source::Packages(folder) => {
                folder.join(format!("{}-{}", package.name, package.version))
            }
            Source::Git => package.manifest_path.with_file_name(""),
        }
    }

    fn dependency(&self, name: &str, features: &[&str]) -> String {
        let origin = match self.source {
            Source::Packages(_) => format!("version = \"{}\"", env!("CARGO_PKG_VERSION")),
            Source::Git => format!("git = \"file://{}\"", shell::workspace_root().display()),
        };
        format!("{name} = {{ {origin}, features = {features:?} }}\n")
    }

    fn new_project(&self, name: &str, dependencies: &str) -> Result<PathBuf> {
        let project = tempfile::tempdir_in(&self.scratch)?.keep();
        let mut manifest = format!(
            "[package]\nname = \"{name}\"\nedition = \"2024\"\n\n[profile.dev]\ndebug = false\n\n"
        );
        write!(manifest, "[dependencies]\n{dependencies}")?;
        if let Source::Packages(_) = self.source {
            manifest.push_str("\n[patch.crates-io]\n");
            for package in &self.packages {
                writeln!(
                    manifest,
                    "{} = {{ path = {:?} }}",
                    package.name,
                    self.folder_of(package)
                )?;
            }
        }
        fs::write(project.join("Cargo.toml"), manifest)?;
        // Other people's crates stay at the versions that we test with.
        fs::copy(shell::workspace_root().join("Cargo.lock"), project.join("Cargo.lock"))?;
        fs::create_dir(project.join("src"))?;
        Ok(project)
    }

    fn cargo_run(&self, project: &Path, flags: &[&str]) -> Result<String> {
        shell::output(self.cargo(project).args(["run", "--quiet"]).args(flags))
    }

    /// All projects share their builds.
    fn cargo(&self, folder: &Path) -> Command {
        let mut cargo = shell::cargo();
        cargo.env("CARGO_TARGET_DIR", self.scratch.join("target")).env_remove("CUDA_LIBRARY_PATH");
        cargo.current_dir(folder);
        cargo
    }
}

/// The first example in a crate's documentation, as a program that depends on that crate alone.
fn front_page_program(package: &Path) -> Result<String> {
    let library = fs::read_to_string(package.join("src/lib.rs"))?;
    let page = library
        .lines()
        .filter_map(|line| line.strip_prefix("//!"))
        .map(|line| line.strip_prefix(' ').unwrap_or(line));
    let example = page
        .skip_while(|line| !line.starts_with("```"))
        .skip(1)
        .take_while(|line| !line.starts_with("```"));
    let body: Vec<_> =
        example.map(|line| line.trim_start().strip_prefix("# ").unwrap_or(line)).collect();
    ensure!(
        body.last().is_some_and(|last| last.contains("Ok::<")),
        "{} opens with no example",
        package.display()
    );

    Ok(format!(
        "#![allow(warnings)]\nfn main() {{\n(|| {{\n{}\n}})().unwrap();\n}}\n",
        body.join("\n")
    ))
}
