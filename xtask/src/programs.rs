//! The debug programs that checks run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::shell;

/// By target name.
pub struct Programs(BTreeMap<String, PathBuf>);

impl Programs {
    /// With the features of `cargo test --workspace --all-features`, whose build this reuses.
    pub fn build(targets: &[&str]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Artifact {
            target: Target,
            executable: PathBuf,
        }
        #[derive(Deserialize)]
        struct Target {
            name: String,
        }
        let mut cargo = shell::cargo();
        cargo.args(["build", "--workspace", "--all-features"]).args(targets);
        let messages = shell::output(cargo.arg("--message-format=json-render-diagnostics"))?;
        let built = messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
        Ok(Self(built.map(|artifact| (artifact.target.name, artifact.executable)).collect()))
    }

    pub fn path(&self, name: &str) -> Result<&Path> {
        Ok(self.0.get(name).with_context(|| format!("cargo built no {name}"))?)
    }

    pub fn command(&self, name: &str) -> Result<Command> {
        self.path(name).map(Command::new)
    }
}
