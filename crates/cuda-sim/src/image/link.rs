//! Links PTX modules into one, as text.
//!
//! Private names that clash are made distinct, one definition of each public name is kept, and
//! functions that nothing reaches are left out.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use super::Rejection;
use super::items::{Item, Linkage, Sort, is_blank, is_name, items};
use crate::code::Code;

/// What the driver itself defines.
const SYSTEM_CALLS: [&str; 4] = ["vprintf", "malloc", "free", "__assertfail"];

/// An item, by the positions of its input and of itself.
type Place = (usize, usize);

struct Input<'a> {
    name: &'a str,
    items: Vec<Item<'a>>,
    /// The position of the definition of each private name.
    private: BTreeMap<&'a str, usize>,
}

struct Linker<'a> {
    inputs: Vec<Input<'a>>,
    public: BTreeMap<&'a str, Place>,
    /// The first input that has each private name, which alone keeps it unchanged.
    first_private: BTreeMap<&'a str, usize>,
}

/// The PTX that stands in for a static library. Only NVIDIA's device runtime has any.
pub fn ptx_of_archive(bytes: &[u8]) -> Option<&'static str> {
    let has = |name: &[u8]| bytes.windows(name.len()).any(|window| window == name);
    (bytes.starts_with(b"!<arch>\n") && has(b"cuda_device_runtime"))
        .then_some(include_str!("device_runtime.ptx"))
}

/// Takes the name and the text of each input.
pub fn link(inputs: &[(String, String)]) -> Result<String, Rejection> {
    let linker = Linker::new(inputs)?;
    let reached = linker.reached()?;
    match inputs {
        // Unchanged, so that faults give the lines that the program knows.
        [(_, text)] => Ok(text.clone()),
        _ => Ok(linker.header()? + &linker.body(&reached)),
    }
}

fn refuse<T>(reason: String) -> Result<T, Rejection> {
    Err(Rejection { code: Code::INVALID_PTX, reason })
}

impl<'a> Linker<'a> {
    fn new(texts: &'a [(String, String)]) -> Result<Self, Rejection> {
        let mut linker =
            Self { inputs: Vec::new(), public: BTreeMap::new(), first_private: BTreeMap::new() };
        for (input, (name, text)) in texts.iter().enumerate() {
            linker.inputs.push(Input { name, items: items(text), private: BTreeMap::new() });
            for at in 0..linker.inputs[input].items.len() {
                linker.define((input, at))?;
            }
        }
        Ok(linker)
    }

    fn item(&self, (input, at): Place) -> &Item<'a> {
        &self.inputs[input].items[at]
    }

    fn places(&self) -> impl Iterator<Item = Place> {
        let inputs = self.inputs.iter().enumerate();
        inputs.flat_map(|(input, it)| (0..it.items.len()).map(move |at| (input, at)))
    }

    fn define(&mut self, place: Place) -> Result<(), Rejection> {
        let Item { name, linkage, .. } = *self.item(place);
        if !self.item(place).is_definition() {
            return Ok(());
        }
        if linkage == Linkage::Private {
            self.inputs[place.0].private.insert(name, place.1);
            self.first_private.entry(name).or_insert(place.0);
            return Ok(());
        }
        match self.public.entry(name) {
            Entry::Vacant(entry) => drop(entry.insert(place)),
            Entry::Occupied(_) if linkage != Linkage::Visible => {}
            Entry::Occupied(mut entry) => {
                let (input, at) = entry.insert(place);
                if self.item((input, at)).linkage == Linkage::Visible {
                    let [first, second] = [input, place.0].map(|input| self.inputs[input].name);
                    return refuse(format!("`{name}` is defined in both {first} and {second}"));
                }
            }
        }
        Ok(())
    }

    /// The definition that a name means in an input.
    fn resolve(&self, input: usize, name: &str) -> Option<Place> {
        let private = self.inputs[input].private.get(name).map(|&at| (input, at));
        private.or_else(|| self.public.get(name).copied())
    }

    /// The kernels and variables that are kept, and all the functions that they name.
    fn reached(&self) -> Result<BTreeSet<Place>, Rejection> {
        let is_import = |item: &Item<'_>| {
            // Dynamic shared memory is declared like an import.
            item.linkage == Linkage::Extern && !item.tokens.contains(&".shared")
        };
        let imports = self.places().filter(|&place| is_import(self.item(place)));
        let imports: BTreeSet<_> = imports.map(|place| (place.0, self.item(place).name)).collect();
        let is_root = |&place: &Place| {
            let item = self.item(place);
            item.sort != Sort::Function && self.resolve(place.0, item.name) == Some(place)
        };
        let (mut reached, mut next) =
            (BTreeSet::new(), Vec::from_iter(self.places().filter(is_root)));
        while let Some(place @ (input, _)) = next.pop() {
            if !reached.insert(place) {
                continue;
            }
            for name in self.item(place).tokens.iter().filter(|token| is_name(token)) {
                let definition = self.resolve(input, name);
                // A call into the device runtime spoils only its callers, which are refused by name.
                let is_builtin = SYSTEM_CALLS.contains(name) || name.starts_with("cuda");
                if definition.is_none() && !is_builtin && imports.contains(&(input, name)) {
                    let input = self.inputs[input].name;
                    return refuse(format!("undefined reference to `{name}` in {input}"));
                }
                next.extend(definition);
            }
        }
        Ok(reached)
    }

    /// Has the newest version and target of any input.
    fn header(&self) -> Result<String, Rejection> {
        let newest = |directive: &str| {
            let items = self.places().map(|place| self.item(place));
            let values = items.filter(|item| item.name == directive).map(|item| {
                let words = item.tokens.iter().filter(|token| !is_blank(token)).skip(1);
                String::from_iter(words.take_while(|&&word| word != ",").copied())
            });
            values.max_by_key(|value| {
                let numbers = value.split(|letter: char| !letter.is_ascii_digit());
                Vec::from_iter(numbers.filter_map(|number| number.parse::<u32>().ok()))
            })
        };
        match newest(".version").zip(newest(".target")) {
            Some((version, target)) => {
                Ok(format!(".version {version}\n.target {target}\n.address_size 64\n"))
            }
            None => refuse("there is no PTX to link".to_owned()),
        }
    }

    /// Declares every function, so that the variables and then the functions can be in any order.
    fn body(&self, reached: &BTreeSet<Place>) -> String {
        let (mut declarations, mut variables, mut code) =
            (String::new(), String::new(), String::new());
        let (mut declared, mut files) = (BTreeSet::new(), BTreeMap::new());
        for place @ (input, _) in self.places() {
            let item = self.item(place);
            let is_import =
                item.linkage == Linkage::Extern && self.resolve(input, item.name).is_none();
            let mut write = |tokens, text: &mut String| self.write(input, tokens, &mut files, text);
            match item.sort {
                Sort::Directive if [".file", ".alias"].contains(&item.name) => {
                    write(&item.tokens, &mut code);
                }
                _ if is_import && declared.insert(item.name) => {
                    write(&item.tokens, &mut declarations)
                }
                _ if !reached.contains(&place) => {}
                Sort::Variable => write(&item.tokens, &mut variables),
                _ => {
                    let head = item.tokens.split(|&token| token == "{").next().unwrap_or_default();
                    write(head, &mut declarations);
                    declarations += ";\n";
                    write(&item.tokens, &mut code);
                }
            }
        }
        declarations + &variables + &code
    }

    /// `files` has the new number of each input's source files.
    fn write(
        &self,
        input: usize,
        tokens: &[&'a str],
        files: &mut BTreeMap<(usize, &'a str), usize>,
        text: &mut String,
    ) {
        let mut previous = "";
        for &token in tokens {
            if !is_blank(token) && [".file", ".loc", "inlined_at"].contains(&previous) {
                let next = files.len() + 1;
                *text += &files.entry((input, token)).or_insert(next).to_string();
            } else if self.inputs[input].private.contains_key(token)
                && (self.first_private[token] != input || self.public.contains_key(token))
            {
                *text += &format!("{token}${input}");
            } else {
                *text += token;
            }
            previous = if is_blank(token) { previous } else { token };
        }
        *text += "\n";
    }
}
