//! What cargo knows about the workspace's packages, and the rules that they are held to.

use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;

use crate::shell;

#[derive(Deserialize)]
pub struct Package {
    pub name: String,
    pub version: String,
    pub manifest_path: PathBuf,
    /// An empty list of registries forbids publishing.
    publish: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Metadata<P> {
    packages: Vec<P>,
}

/// Every package, read into whichever type has the fields that the caller needs.
pub fn packages<P: serde::de::DeserializeOwned>() -> Result<Vec<P>> {
    let json = shell::output(shell::cargo().args(["metadata", "--format-version=1", "--no-deps"]))?;
    Ok(serde_json::from_str::<Metadata<P>>(&json)?.packages)
}

pub fn published() -> Result<Vec<Package>> {
    let mut packages = packages::<Package>()?;
    packages
        .retain(|package| package.publish.as_ref().is_none_or(|registries| !registries.is_empty()));
    Ok(packages)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    /// Each published crate, with the crates of this workspace that its library may depend on.
    const LAYERS: [(&str, &[&str]); 8] = [
        ("xla-gpu", &["xla-service", "xla-literal", "se-memory", "se-platform", "se-base"]),
        ("xla-service", &["xla-literal", "se-memory", "se-platform", "se-base"]),
        ("xla-literal", &["se-base"]),
        ("se-memory", &["se-platform", "se-base"]),
        ("se-platform", &["se-base", "ptx-vm"]),
        ("se-base", &[]),
        ("cuda-sim", &["ptx-vm"]),
        ("ptx-vm", &[]),
    ];

    fn published() -> Vec<Value> {
        let mut packages = super::packages::<Value>().unwrap();
        packages.retain(|package| package["publish"].is_null());
        packages
    }

    #[test]
    fn each_crate_depends_only_on_the_layers_below_it() {
        let packages = published();
        assert_eq!(packages.len(), LAYERS.len());
        for package in packages {
            let (name, allowed) = LAYERS.iter().find(|(name, _)| package["name"] == *name).unwrap();
            // The simulator's tests must not lean on the runtime either, nor values on devices.
            let tests_too = ["cuda-sim", "ptx-vm", "xla-literal"].contains(name);
            for dependency in package["dependencies"].as_array().unwrap() {
                let needed = dependency["name"].as_str().unwrap();
                let counts = tests_too || dependency["kind"] != "dev";
                if counts && !dependency["path"].is_null() {
                    assert!(allowed.contains(&needed), "{name} depends on {needed}");
                }
                if counts && needed.starts_with("cust") {
                    assert_eq!(*name, "se-platform", "only the lowest layer knows the driver");
                }
            }
        }
    }

    #[test]
    fn each_published_crate_has_its_metadata() {
        for package in published() {
            for field in [
                "description",
                "documentation",
                "license",
                "readme",
                "rust_version",
                "keywords",
                "categories",
            ] {
                let is_set = match &package[field] {
                    Value::Array(values) => !values.is_empty(),
                    value => value.is_string(),
                };
                assert!(is_set, "{} has no {field}", package["name"]);
            }
        }
    }
}
