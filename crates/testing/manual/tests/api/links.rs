//! Links between pages, and the pages that run as doctests.

use std::fs;
use std::path::{Path, PathBuf};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../..")
}

/// Each page's path from the root, with its text.
fn pages() -> Vec<(PathBuf, String)> {
    let entries = |folder: &'static str| {
        let entries = fs::read_dir(root().join(folder)).unwrap();
        entries.map(move |entry| Path::new(folder).join(entry.unwrap().file_name()))
    };
    let manual = entries("docs").filter(|path| path.extension().is_some_and(|end| end == "md"));
    let readmes = entries("crates").map(|folder| folder.join("README.md"));
    let paths = manual.chain(readmes).chain([PathBuf::from("README.md")]);
    paths
        .filter_map(|path| Some((path.clone(), fs::read_to_string(root().join(path)).ok()?)))
        .collect()
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let is_kept = |letter: char| letter.is_alphanumeric() || " -_".contains(letter);
    fs::read_to_string(page).unwrap().lines().filter(|line| line.starts_with('#')).any(|line| {
        line.replace(|letter| !is_kept(letter), "").trim().to_lowercase().replace(' ', "-")
            == anchor
    })
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let (mut seen, mut broken) = (0, Vec::new());
    for (page, text) in pages() {
        let prose: String = text.split("```").step_by(2).collect();
        let links = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let here = root().join(&page);
            let target = if file.is_empty() { here } else { here.parent().unwrap().join(file) };
            seen += 1;
            if !target.exists() || !(anchor.is_empty() || has_heading(&target, anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(seen > 0 && broken.is_empty(), "of {seen} links, these are broken: {broken:#?}");
}

#[test]
fn every_page_with_rust_in_it_is_a_doctest() {
    let listed = include_str!("../../src/lib.rs");
    for (page, text) in pages() {
        assert!(
            !text.contains("```rust") || listed.contains(&format!("{page:?}")),
            "add {page:?} to crates/testing/manual/src/lib.rs"
        );
    }
}
