//! The top-level modules of a published crate must not import each other in a cycle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// Each module, with the modules that it names.
type Imports = BTreeMap<String, BTreeSet<String>>;

/// The words and marks of a file, without its comments and its unit tests.
fn tokens(source: &str) -> Vec<&str> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let shipped = source.lines().take_while(|line| *line != "mod tests {");
    let pieces = shipped
        .flat_map(|line| line.split("//").next())
        .flat_map(|line| line.split_inclusive(move |c| !is_word(c)));
    let tokens = pieces.flat_map(|piece| {
        <[&str; 2]>::from(piece.split_at(piece.trim_end_matches(|c| !is_word(c)).len()))
    });
    tokens.filter(|token| !token.trim().is_empty()).collect()
}

/// The first name of each path that starts at one of `roots`, as in `crate::{a::B, C}`.
fn names_under<'a>(roots: &[&str], tokens: &[&'a str]) -> Vec<&'a str> {
    let mut names = Vec::new();
    for at in (0..tokens.len()).filter(|&at| roots.contains(&tokens[at])) {
        let [":", ":", path @ ..] = &tokens[at + 1..] else { continue };
        let (mut depth, mut is_first) = (0, true);
        for &token in path {
            match token {
                "{" => depth += 1,
                "}" => depth -= 1,
                "," => is_first = depth == 1,
                name if std::mem::take(&mut is_first) => names.push(name),
                _ => {}
            }
            if depth == 0 {
                break;
            }
        }
    }
    names
}

fn source_files(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        _ if path.file_stem().is_some_and(|stem| stem == "tests") => Vec::new(),
        Ok(entries) => entries.flat_map(|entry| source_files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

fn imports(src: &Path) -> Imports {
    let module_of = |file: &Path| {
        let top = file.strip_prefix(src).unwrap().iter().next().unwrap();
        top.to_str().unwrap().trim_end_matches(".rs").to_owned()
    };
    let files = source_files(src);
    let mut owners: BTreeMap<_, _> = files.iter().map(|f| (module_of(f), module_of(f))).collect();
    // What the root re-exports belongs to the module that it came from.
    let root = fs::read_to_string(src.join("lib.rs")).unwrap();
    for statement in tokens(&root).split(|token| *token == ";") {
        let mut path = statement.iter().skip_while(|token| **token != "use").skip(1);
        let first = path.find(|token| !["self", "crate", ":"].contains(token));
        if let Some(module) = first.and_then(|first| owners.get(*first).cloned()) {
            for name in path.filter(|name| name.starts_with(char::is_alphabetic)) {
                owners.entry((*name).to_owned()).or_insert_with(|| module.clone());
            }
        }
    }

    let mut imports = Imports::new();
    for file in files.iter().filter(|file| !file.ends_with("lib.rs")) {
        let module = module_of(file);
        let is_top = file.parent() == Some(src) || *file == src.join(&module).join("mod.rs");
        let roots = if is_top { &["crate", "super"][..] } else { &["crate"] };
        let source = fs::read_to_string(file).unwrap();
        let named = names_under(roots, &tokens(&source));
        let others = named.iter().flat_map(|name| owners.get(*name)).filter(|it| **it != module);
        imports.entry(module.clone()).or_default().extend(others.cloned());
    }
    imports
}

/// What is left after peeling off the modules that import nothing left, or that nothing left imports.
fn cyclic_part(mut imports: Imports) -> Imports {
    loop {
        let before = imports.clone();
        imports.retain(|module, named| {
            named.retain(|other| before.contains_key(other));
            !named.is_empty() && before.values().any(|named| named.contains(module))
        });
        if imports == before {
            return imports;
        }
    }
}

#[test]
fn no_published_crate_has_an_import_cycle() {
    let mut cycles = Vec::new();
    for package in crate::workspace::published().unwrap() {
        for (module, named) in cyclic_part(imports(&package.manifest_path.with_file_name("src"))) {
            cycles.push(format!("{}: {module} imports {named:?}", package.name));
        }
    }
    assert!(cycles.is_empty(), "\n{}", cycles.join("\n"));
}

#[test]
fn a_cycle_through_a_re_export_is_found() {
    let src = tempfile::tempdir().unwrap();
    let write = |name, text| fs::write(src.path().join(name), text).unwrap();
    write("lib.rs", "mod a; mod b; mod c; pub use self::a::{A, Other};");
    write("a.rs", "use crate::{b::{B, c}, Error};");
    write("b.rs", "// use crate::A;");
    write("c.rs", "use super::A;");
    assert_eq!(cyclic_part(imports(src.path())), Imports::new());

    write("b.rs", "fn make() -> crate::Other {}");
    assert_eq!(Vec::from_iter(cyclic_part(imports(src.path())).keys()), ["a", "b"]);
}
