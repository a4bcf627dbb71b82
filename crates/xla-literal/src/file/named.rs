//! The contents of a file of named arrays.

use std::collections::{BTreeMap, HashSet};

use crate::{ArrayView, Code, Error, Literal, Result, error::Excerpt};

/// How many of the names present an error lists.
const NAMES_SHOWN: usize = 8;

/// The arrays of a `.npz` or safetensors file, row-major and sorted by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NamedArrays {
    pub(crate) arrays: BTreeMap<String, Literal>,
    pub(crate) metadata: BTreeMap<String, String>,
}

impl NamedArrays {
    /// The array of this name.
    ///
    /// # Errors
    /// If there is none. The error lists the names that there are.
    pub fn get(&self, name: &str) -> Result<&Literal> {
        self.arrays.get(name).ok_or_else(|| self.missing(name))
    }

    /// Takes out the array of this name.
    ///
    /// # Errors
    /// As for [`get`](Self::get).
    pub fn remove(&mut self, name: &str) -> Result<Literal> {
        self.arrays.remove(name).ok_or_else(|| self.missing(name))
    }

    /// Each name with its array.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Literal)> {
        self.arrays.iter().map(|(name, array)| (name.as_str(), array))
    }

    /// Each name with a view of its array, as the formats' `write` functions take them.
    pub fn views(&self) -> impl Iterator<Item = (&str, ArrayView<'_>)> {
        // Files hold only arrays, so every literal has a view.
        self.iter().filter_map(|(name, array)| Some((name, array.view().ok()?)))
    }

    /// The number of arrays.
    pub fn len(&self) -> usize {
        self.arrays.len()
    }

    /// Whether there are no arrays.
    pub fn is_empty(&self) -> bool {
        self.arrays.is_empty()
    }

    /// The free-form text of a safetensors file. Other formats have none.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    fn missing(&self, name: &str) -> Error {
        let mut names: Vec<_> =
            self.arrays.keys().take(NAMES_SHOWN).map(|name| Excerpt(name).to_string()).collect();
        if self.len() > NAMES_SHOWN {
            names.push(format!("and {} more", self.len() - NAMES_SHOWN));
        }
        Error::new(
            Code::NotFound,
            format!("no array is named {name:?} among [{}]", names.join(", ")),
        )
    }
}

impl IntoIterator for NamedArrays {
    type Item = (String, Literal);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        Vec::from_iter(self.arrays).into_iter()
    }
}

/// Runs `work`, and names the array in its error.
pub(crate) fn in_member<T>(name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    work().map_err(|error| error.context(format_args!("array {name:?}")))
}

pub(crate) fn collect_distinct<'a>(
    arrays: impl IntoIterator<Item = (impl Into<String>, ArrayView<'a>)>,
) -> Result<Vec<(String, ArrayView<'a>)>> {
    let arrays: Vec<(String, _)> =
        arrays.into_iter().map(|(name, array)| (name.into(), array)).collect();
    let mut seen = HashSet::new();
    if let Some((name, _)) = arrays.iter().find(|(name, _)| !seen.insert(name)) {
        return Err(Error::invalid(format!("two arrays are named {name:?}")));
    }
    Ok(arrays)
}

/// Another library's message, which may quote the file, as one short line.
pub(crate) fn one_line(error: &dyn std::error::Error) -> String {
    error.to_string().chars().map(|c| if c.is_control() { ' ' } else { c }).take(160).collect()
}
