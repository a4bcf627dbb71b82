//! Which crates unsafe code can reach.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;

use crate::workspace;

#[derive(Deserialize)]
struct Package {
    name: String,
    manifest_path: PathBuf,
    dependencies: Vec<Dependency>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    /// None for an ordinary one.
    kind: Option<String>,
}

impl Package {
    /// The root of its library or its program. A package of tests alone has neither.
    fn root(&self) -> Option<PathBuf> {
        let roots =
            ["src/lib.rs", "src/main.rs"].map(|root| self.manifest_path.with_file_name(root));
        roots.into_iter().find(|root| root.exists())
    }

    fn allows_unsafe(&self) -> bool {
        self.root().is_some_and(|root| !says(&root, "#![forbid(unsafe_code)]"))
    }

    fn is_exposed(&self, all: &[Self]) -> bool {
        let is_beneath = |other: &&Self| {
            self.dependencies.iter().any(|it| it.kind.is_none() && it.name == other.name)
        };
        self.allows_unsafe() || all.iter().filter(is_beneath).any(|other| other.is_exposed(all))
    }
}

fn says(file: &Path, words: &str) -> bool {
    fs::read_to_string(file).is_ok_and(|text| text.contains(words))
}

/// The crates that allow unsafe code, and those that are built on them.
pub fn exposed() -> Result<Vec<String>> {
    let all = workspace::packages::<Package>()?;
    Ok(all.iter().filter(|it| it.is_exposed(&all)).map(|it| it.name.clone()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shell;

    const SIGNS: [&str; 4] = ["unsafe {", "unsafe fn ", "unsafe impl", "unsafe extern"];

    fn has_unsafe(path: &Path) -> bool {
        match fs::read_dir(path) {
            Ok(mut entries) => entries.any(|entry| has_unsafe(&entry.unwrap().path())),
            Err(_) => SIGNS.iter().any(|sign| says(path, sign)),
        }
    }

    #[test]
    fn a_crate_without_unsafe_code_forbids_it() {
        for package in workspace::packages::<Package>().unwrap() {
            let sources = package.manifest_path.with_file_name("src");
            assert!(!package.allows_unsafe() || has_unsafe(&sources), "{}", package.name);
        }
    }

    #[test]
    fn every_crate_takes_the_lint_that_demands_a_reason_for_unsafe_code() {
        assert!(says(&shell::workspace_root().join("Cargo.toml"), "\nundocumented_unsafe_blocks"));
        for package in workspace::packages::<Package>().unwrap() {
            assert!(says(&package.manifest_path, "[lints]\nworkspace = true"), "{}", package.name);
        }
    }

    #[test]
    fn a_safe_crate_is_covered_only_above_an_unsafe_one() {
        let exposed = exposed().unwrap();
        let is_covered = |name| exposed.iter().any(|it| it == name);
        assert_eq!(["se-platform", "xla-service", "se-base"].map(is_covered), [true, true, false]);
    }
}
