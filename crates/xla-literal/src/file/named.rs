//! The contents of a file of named arrays.

use std::collections::{BTreeMap, HashSet};

use super::metadata::Metadata;
use crate::{ArrayView, Code, Error, Literal, Result, error::Excerpt};

/// How many of the names present an error lists.
const NAMES_SHOWN: usize = 8;

/// How many characters of a name an error shows.
const NAME_CHARS: usize = 200;

/// The arrays of a `.npz` or safetensors file, row-major and sorted by name.
///
/// An array of an unsupported type, such as text or 4-bit floats, does not keep the others from
/// loading. Asking for it by name gives an error with its name and type. So that a loop over all
/// the arrays cannot lose it, it is listed with a placeholder that has a token's shape, and gives
/// that error when it is read or written. [`take_unsupported`](Self::take_unsupported) removes these.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NamedArrays {
    arrays: BTreeMap<String, Literal>,
    pub(crate) metadata: Metadata,
}

impl NamedArrays {
    /// The array of this name.
    ///
    /// # Errors
    /// If its type is unsupported, or there is none, in which case the error lists the names.
    pub fn get(&self, name: &str) -> Result<&Literal> {
        let array = self.arrays.get(name).ok_or_else(|| self.missing(name))?;
        array.check_supported().map(|()| array)
    }

    /// Takes out the array of this name.
    ///
    /// # Errors
    /// As for [`get`](Self::get).
    pub fn remove(&mut self, name: &str) -> Result<Literal> {
        self.get(name)?;
        self.arrays.remove(name).ok_or_else(|| self.missing(name))
    }

    /// Takes out the arrays of unsupported types, and gives the name and error of each.
    pub fn take_unsupported(&mut self) -> Vec<(String, Error)> {
        let placeholders = self.arrays.extract_if(.., |_, array| array.check_supported().is_err());
        placeholders
            .filter_map(|(name, array)| Some((name, array.check_supported().err()?)))
            .collect()
    }

    /// Each name with its array.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Literal)> {
        self.arrays.iter().map(|(name, array)| (name.as_str(), array))
    }

    /// Each name with a view of its array, as the formats' `write` functions take them.
    pub fn views(&self) -> impl Iterator<Item = (&str, ArrayView<'_>)> {
        self.iter().map(|(name, array)| {
            (name, array.view().unwrap_or_else(|_| ArrayView::of_placeholder(array)))
        })
    }

    /// The number of arrays, those of unsupported types included.
    pub fn len(&self) -> usize {
        self.arrays.len()
    }

    /// Whether there are no arrays.
    pub fn is_empty(&self) -> bool {
        self.arrays.is_empty()
    }

    /// The free-form text of a safetensors file. Other formats have none.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        self.metadata.as_map()
    }

    /// Adds an array, or a placeholder with the reason why it is unsupported.
    pub(crate) fn insert(&mut self, name: String, array: Result<Literal>) -> Result<()> {
        if self.arrays.contains_key(&name) {
            return Err(named_twice(&name));
        }
        let array = array.unwrap_or_else(|error| Literal::placeholder(in_member(&name, error)));
        self.arrays.insert(name, array);
        Ok(())
    }

    /// Refuses a file that has arrays, but not one that could be read.
    pub(crate) fn unless_all_unsupported(self) -> Result<Self> {
        if self.arrays.values().all(|array| array.check_supported().is_err()) {
            self.arrays.values().try_for_each(Literal::check_supported)?;
        }
        Ok(self)
    }

    fn missing(&self, name: &str) -> Error {
        missing(name, self.arrays.keys().map(String::as_str))
    }
}

impl IntoIterator for NamedArrays {
    type Item = (String, Literal);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        Vec::from_iter(self.arrays).into_iter()
    }
}

pub(crate) fn missing<'a>(name: &str, present: impl ExactSizeIterator<Item = &'a str>) -> Error {
    let count = present.len();
    let mut names: Vec<_> = present.take(NAMES_SHOWN).map(quoted).collect();
    if count > NAMES_SHOWN {
        names.push(format!("and {} more", count - NAMES_SHOWN));
    }
    Error::new(Code::NotFound, format!("no array is named {name:?} among [{}]", names.join(", ")))
}

pub(crate) fn quoted(name: &str) -> String {
    format!("{:.NAME_CHARS$}", Excerpt(name))
}

pub(crate) fn named_twice(name: &str) -> Error {
    Error::invalid(format!("two arrays are named {}", quoted(name)))
}

/// Names the array in its error.
pub(crate) fn in_member(name: &str, error: Error) -> Error {
    error.context(format_args!("array {}", quoted(name)))
}

pub(crate) fn collect_distinct<'a>(
    arrays: impl IntoIterator<Item = (impl Into<String>, ArrayView<'a>)>,
) -> Result<Vec<(String, ArrayView<'a>)>> {
    let arrays: Vec<(String, ArrayView<'a>)> =
        arrays.into_iter().map(|(name, array)| (name.into(), array)).collect();
    let mut seen = HashSet::new();
    for (name, array) in &arrays {
        array.check_supported()?;
        if !seen.insert(name) {
            return Err(named_twice(name));
        }
    }
    Ok(arrays)
}

/// Another library's message, which may quote the file, as one short line.
pub(crate) fn one_line(error: &dyn std::error::Error) -> String {
    error.to_string().chars().map(|c| if c.is_control() { ' ' } else { c }).take(160).collect()
}
