//! Gives our PTX to `ptxas`, which must take what we call valid and refuse what we call invalid.
//!
//! The texts are the `.ptx` files, the string literals in Rust source that are whole modules, and
//! what the interpreter's tests and the GPU probe generate. A file named `*.invalid.ptx` is invalid.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use proc_macro2::{TokenStream, TokenTree};
use syn::Lit;

use super::install::Software;
use super::{Programs, expect_planted, files};
use crate::shell;

/// The oldest card that we support (Turing), Hopper, and the newest that this `ptxas` knows.
const ARCHITECTURES: [u32; 3] = [75, 90, 121];

/// The interpreter's tests cover instructions that the oldest card lacks.
const INTERPRETER_TESTS: &str = "crates/ptx-vm/tests/";

struct Text {
    origin: String,
    ptx: String,
    is_valid: bool,
    may_need_a_newer_card: bool,
}

pub fn check(nvidia: &Software, programs: &Programs) -> Result<Vec<String>> {
    let (files, literals) = (ptx_files()?, literals()?);
    let generated = generated(programs, &files)?;
    let counts = [files.len(), literals.len(), generated.len()];
    let texts = Vec::from_iter([files, literals, generated].into_iter().flatten());
    let found = assemble_all(&nvidia.ptxas, &texts)?;
    println!(
        "ptxas: {} files, {} literals and {} generated texts, {} of them invalid",
        counts[0],
        counts[1],
        counts[2],
        texts.iter().filter(|text| !text.is_valid).count()
    );
    finds_planted_faults(&nvidia.ptxas)?;
    Ok(found)
}

fn finds_planted_faults(ptxas: &Path) -> Result<()> {
    let ptx = fs::read_to_string(shell::workspace_root().join("docs/axpy.ptx"))?;
    let text = |origin: &str, ptx, is_valid| Text {
        origin: origin.into(),
        ptx,
        is_valid,
        may_need_a_newer_card: false,
    };
    let newer =
        ptx.replace(".target sm_75", ".target sm_80").replace(".version 6.3", ".version 7.0");
    let planted = [
        text("damaged", ptx.replace("ret;", "ret.f32;"), true),
        text("newer", newer, true),
        text("intact", ptx, false),
    ];
    expect_planted(
        &assemble_all(ptxas, &planted)?,
        &["damaged: ptxas refuses", "newer: ptxas refuses it for sm_75", "intact: ptxas takes"],
    )
}

fn ptx_files() -> Result<Vec<Text>> {
    let read = |path: String| {
        let ptx = fs::read_to_string(shell::workspace_root().join(&path))?;
        let may_need_a_newer_card = path.starts_with(INTERPRETER_TESTS);
        Ok(Text { is_valid: is_called_valid(&path), origin: path, ptx, may_need_a_newer_card })
    };
    files(&["*.ptx"])?.into_iter().map(read).collect()
}

fn is_called_valid(file_name: &str) -> bool {
    !file_name.ends_with(".invalid.ptx")
}

fn literals() -> Result<Vec<Text>> {
    let mut texts = Vec::new();
    for path in files(&["crates/*.rs"])? {
        let source = fs::read_to_string(shell::workspace_root().join(&path))?;
        if source.contains(".version") && !path.starts_with(INTERPRETER_TESTS) {
            let modules = modules_in(&source).with_context(|| format!("cannot read {path}"))?;
            texts.extend(modules.into_iter().map(|ptx| Text {
                origin: format!("a literal in {path}"),
                ptx,
                is_valid: true,
                may_need_a_newer_card: false,
            }));
        }
    }
    Ok(texts)
}

/// The string literals of a Rust file, and of its doc examples, that have a header and a kernel.
fn modules_in(source: &str) -> Option<Vec<String>> {
    let doc_lines = source.lines().map(str::trim_start);
    let doc_lines = doc_lines.filter_map(|it| it.strip_prefix("//!").or(it.strip_prefix("///")));
    let doc_lines = doc_lines.map(|it| it.strip_prefix(" # ").unwrap_or(it));
    let docs = Vec::from_iter(doc_lines).join("\n");
    let examples = docs.split("```").skip(1).step_by(2).filter_map(|code| code.parse().ok());
    let all = [source.parse().ok()?].into_iter().chain(examples).flat_map(strings);
    // A format string has its braces doubled, and is not yet a text.
    let is_module = |text: &String| {
        text.trim_start().starts_with(".version") && text.contains(".entry") && !text.contains("{{")
    };
    Some(all.filter(is_module).collect())
}

fn strings(tokens: TokenStream) -> Vec<String> {
    let within = |token| match token {
        TokenTree::Group(group) => strings(group.stream()),
        TokenTree::Literal(literal) => match Lit::new(literal) {
            Lit::Str(text) => vec![text.value()],
            Lit::CStr(text) => vec![text.value().to_string_lossy().into_owned()],
            _ => Vec::new(),
        },
        _ => Vec::new(),
    };
    tokens.into_iter().flat_map(within).collect()
}

/// Those that are not among `files`.
fn generated(programs: &Programs, files: &[Text]) -> Result<Vec<Text>> {
    let folder = tempfile::tempdir()?;
    let mut tests = programs.command("interpreter")?;
    shell::output(tests.args(["--skip", "damage::"]).env("PTX_VM_DUMP", folder.path()))?;
    let from_tests = fs::read_dir(folder.path())?.count();
    shell::output(programs.command("gpu-probe")?.arg("write-ptx").arg(folder.path()))?;
    let from_probe = fs::read_dir(folder.path())?.count() - from_tests;
    ensure!(from_tests > 0 && from_probe > 0, "{from_tests} and {from_probe} texts were written");

    let (mut texts, mut seen) =
        (Vec::new(), BTreeSet::from_iter(files.iter().map(|it| it.ptx.clone())));
    for entry in fs::read_dir(folder.path())? {
        let (entry, may_need_a_newer_card) = (entry?, true);
        let origin = entry.file_name().to_string_lossy().into_owned();
        let ptx = fs::read_to_string(entry.path())?;
        if seen.insert(ptx.clone()) {
            texts.push(Text {
                is_valid: is_called_valid(&origin),
                origin,
                ptx,
                may_need_a_newer_card,
            });
        }
    }
    Ok(texts)
}

fn assemble_all(ptxas: &Path, texts: &[Text]) -> Result<Vec<String>> {
    let threads = thread::available_parallelism()?.get();
    let share = |first| {
        let verdicts = texts.iter().skip(first).step_by(threads).map(|text| text.assemble(ptxas));
        verdicts.filter_map(Result::transpose).collect::<Result<Vec<_>>>()
    };
    thread::scope(|scope| {
        let workers = Vec::from_iter((0..threads).map(|first| scope.spawn(move || share(first))));
        let shares = workers.into_iter().map(|worker| worker.join().ok().context("it panicked")?);
        Ok(shares.collect::<Result<Vec<_>>>()?.concat())
    })
}

impl Text {
    /// How `ptxas` disagrees with us, if it does.
    fn assemble(&self, ptxas: &Path) -> Result<Option<String>> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("text.ptx"), &self.ptx)?;
        for architecture in self.architectures() {
            let mut command = Command::new(ptxas);
            command.arg(format!("-arch=sm_{architecture}")).arg("text.ptx");
            let output = command.current_dir(folder.path()).output().context("no ptxas")?;
            let verdict = match (output.status.success(), self.is_valid) {
                _ if output.status.code().is_none() => "crashes on",
                (true, false) => "takes",
                (false, true) => "refuses",
                _ => continue,
            };
            let log = String::from_utf8_lossy(&output.stderr);
            let why = log.lines().next().map_or(output.status.to_string(), str::to_owned);
            // A generated text is in no file that the reader could open.
            let end = &self.ptx[self.ptx.floor_char_boundary(self.ptx.len().saturating_sub(240))..];
            return Ok(Some(format!(
                "{}: ptxas {verdict} it for sm_{architecture}: {why}\n    the text ends in {end:?}",
                self.origin,
            )));
        }
        Ok(None)
    }

    fn architectures(&self) -> BTreeSet<String> {
        let target = self.ptx.split_once(".target sm_").filter(|_| self.may_need_a_newer_card);
        let target = target.and_then(|(_, rest)| rest.split([',', ' ', '\n']).next());
        match target.map(|target| (target, target.parse::<u32>())) {
            // Such as sm_90a, which no other card runs.
            Some((exact, Err(_))) => [exact.to_owned()].into(),
            Some((_, Ok(oldest))) => ARCHITECTURES.map(|it| it.max(oldest).to_string()).into(),
            None => ARCHITECTURES.map(|it| it.to_string()).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::modules_in;

    #[test]
    fn modules_are_found_in_code_in_macros_and_in_doc_examples() {
        let source = r#"
            //! ```
            //! load(".version 1
            //! .entry c");
            //! ```
            const A: &str = ".version 1\n\
                .entry a";
            tests! { load(c".version 1 .entry b"); format!(".version 1 .entry {name}() {{}}") }
            const HEADER: &str = ".version 1";
        "#;
        let expected = [".version 1\n.entry a", ".version 1 .entry b", ".version 1\n .entry c"];
        assert_eq!(modules_in(source).unwrap(), expected);
    }
}
