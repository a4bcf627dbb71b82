//! Reads `forms.txt`, which says at its top how it is written.

use std::collections::BTreeMap;

use super::tolerance::Tolerance;
use super::types::Type;

const TABLE: &str = include_str!("forms.txt");

/// Forms that are loaded together.
pub struct Section {
    pub group: &'static str,
    /// The oldest card that has them: 75 for `sm_75`.
    pub target: u64,
    lines: Vec<String>,
}

pub struct Form {
    /// The PTX, which is also the form's name.
    pub text: String,
    pub tolerance: Tolerance,
}

pub fn sections() -> Vec<Section> {
    let mut sections: Vec<Section> = Vec::new();
    for line in TABLE.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(header) = line.strip_prefix('[').and_then(|line| line.strip_suffix(']')) {
            let (group, target) = header.split_once(" sm_").expect("a header names a target");
            sections.push(Section {
                group,
                target: target.parse().expect(line),
                lines: Vec::new(),
            });
            continue;
        }
        let lines = &mut sections.last_mut().expect("the table starts with a header").lines;
        match lines.last_mut().filter(|_| line.starts_with(' ')) {
            Some(start) => start.extend([" ", line.trim()]),
            None => lines.push(line.to_owned()),
        }
    }
    sections
}

impl Section {
    pub fn forms(&self) -> Vec<Form> {
        let forms = self.lines.iter().flat_map(|line| {
            let (pattern, tolerance) = line.split_once(" ~").unwrap_or((line, ""));
            let tolerance = Tolerance::named(tolerance).expect(line);
            expand(pattern).into_iter().map(move |text| Form { text, tolerance })
        });
        forms.collect()
    }
}

fn expand(pattern: &str) -> Vec<String> {
    let Some((before, rest)) = pattern.split_once('<') else { return vec![pattern.to_owned()] };
    let (choices, after) = rest.split_once('>').expect(pattern);
    let (name, choices) = choices.split_once('=').unwrap_or(("", choices));
    assert!(choices.contains('|'), "<{choices}> is not a choice or a known name, in {pattern}");
    let chosen =
        |choice| format!("{before}{choice}{}", after.replace(&format!("<{name}>"), choice));
    choices.split('|').flat_map(|choice| expand(&chosen(choice))).collect()
}

impl Form {
    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
    }

    /// The registers whose names start with one of `letters`, sorted by name.
    pub fn registers(&self, letters: &str) -> BTreeMap<&str, Type> {
        let registers = self.words().filter_map(|word| {
            let (letter, ty) = word.split_once('_')?;
            (letter.len() == 1 && letters.contains(letter))
                .then(|| (word, Type::named(ty).expect(word)))
        });
        registers.collect()
    }

    pub fn operands(&self) -> BTreeMap<&str, Type> {
        self.registers("abcd")
    }

    pub fn results(&self) -> BTreeMap<&str, Type> {
        self.registers("wxyz")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::fs;

    use super::*;

    /// Words of ptx-vm's decoder that no form has.
    const LEFT_OUT: [(&str, &str); 5] = [
        ("trap brkpt", "they end the process, so they are among the driver's questions"),
        ("setmaxnreg", "it changes no result, and can hang a card that has no registers to spare"),
        ("discard", "it leaves the memory undefined"),
        ("nu", "it is the start of `num`"),
        ("modifiers", "it is part of a message"),
    ];

    /// The string literals that are lists of words, but for those of what is lacking.
    fn listed_words(source: &str) -> Vec<&str> {
        let pieces: Vec<_> = source.split('"').collect();
        let is_list =
            |text: &str| text.chars().all(|c| c.is_alphanumeric() || " \n\\_:%".contains(c));
        let is_lacking =
            |code: &str| code.lines().last().is_some_and(|line| line.contains("LACKING"));
        let lists = pieces.chunks_exact(2).filter(|pair| !is_lacking(pair[0]) && is_list(pair[1]));
        lists.flat_map(|pair| pair[1].split([' ', '\n', '\\'])).collect()
    }

    #[test]
    fn every_opcode_modifier_and_special_register_of_the_interpreter_has_a_form() {
        let forms: Vec<_> = sections().iter().flat_map(Section::forms).collect();
        let is_mark = |c: char| !c.is_alphanumeric() && !"_:%".contains(c);
        let mut probed: BTreeSet<_> =
            forms.iter().flat_map(|form| form.text.split(is_mark)).collect();
        for word in LEFT_OUT.iter().flat_map(|(words, _why)| words.split(' ')) {
            assert!(probed.insert(word), "{word} has a form after all");
        }

        let decoder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../ptx-vm/src/parse/decode");
        let read = |file: std::io::Result<fs::DirEntry>| fs::read_to_string(file.unwrap().path());
        let sources: Vec<_> =
            fs::read_dir(decoder).unwrap().map(read).map(Result::unwrap).collect();
        let lines = sources.iter().flat_map(|source| source.split_inclusive('\n'));
        let code: String = lines.filter(|line| !line.trim_start().starts_with("//")).collect();
        let decoded = BTreeSet::from_iter(listed_words(&code));
        assert!(["shfl", "satfinite", "%laneid"].iter().all(|word| decoded.contains(word)));
        let missing: Vec<_> = decoded.difference(&probed).collect();
        assert!(missing.is_empty(), "ptx-vm decodes {missing:?}: add forms to forms.txt");
    }

    #[test]
    fn each_form_is_there_once_and_has_a_result() {
        let mut seen = BTreeSet::new();
        for form in sections().iter().flat_map(Section::forms) {
            assert!(!form.results().is_empty() && seen.insert(form.text.clone()), "{}", form.text);
        }
    }
}
