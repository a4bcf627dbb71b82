//! Following which arrays are written and which sizes are set, step by step, to refuse a use of either
//! that may come too early.

use std::collections::{BTreeSet, HashMap, HashSet};

use se_platform::Access;

use super::thunk::{Action, Array, ArrayKind, Loop, SizeRule, Thunk, flatten};
use crate::{Error, Result};

/// What is known of an array or a size at one point of the program.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Contents {
    Unwritten,
    /// Written only in a loop that may run zero times.
    Doubtful,
    /// Written before one of its sizes changed.
    Stale,
    Written,
}

/// Where a size comes from. There is one source for each, and wherever else it appears it must agree.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Parameters,
    /// Whatever this array receives from an infeed or a copy.
    Array(usize),
    SetSize,
    Derivation,
}

pub(super) struct Flow<'a> {
    arrays: &'a [Array],
    sizes: &'a [SizeRule],
    /// Those of the arrays, and then those of the sizes.
    contents: Vec<Contents>,
    /// For each loop that is open and may be skipped, what its steps have changed, as it was before.
    skippable: Vec<HashMap<usize, Contents>>,
    sources: Vec<Option<Source>>,
    /// By size.
    users: Vec<Users>,
}

/// The arrays that have a size, and the sizes that are derived from it.
#[derive(Clone, Default)]
struct Users {
    arrays: Vec<usize>,
    sizes: Vec<usize>,
}

fn may_be_skipped(thunk: &Thunk) -> bool {
    matches!(thunk.action, Action::Loop(Loop::Repeat(0) | Loop::WhileTrue | Loop::ForEachInfeed))
}

impl<'a> Flow<'a> {
    pub(super) fn new(arrays: &'a [Array], sizes: &'a [SizeRule]) -> Result<Self> {
        let is_given = |it: &Array| !matches!(it.kind, ArrayKind::Result | ArrayKind::Temporary);
        let at_start = |array: &Array| match is_given(array) || array.shape.byte_size() == 0 {
            true => Contents::Written,
            false => Contents::Unwritten,
        };
        let mut users = vec![Users::default(); sizes.len()];
        for (index, array) in arrays.iter().enumerate() {
            array.sizes.iter().for_each(|&(_, size)| users[size].arrays.push(index));
        }
        for (index, rule) in sizes.iter().enumerate() {
            let inputs = rule.derivation.iter().flat_map(|from| from.inputs.iter());
            inputs.for_each(|input| users[input.id.index].sizes.push(index));
        }
        let mut flow = Self {
            users,
            skippable: Vec::new(),
            arrays,
            sizes,
            contents: arrays.iter().map(at_start).collect(),
            sources: sizes
                .iter()
                .map(|it| it.derivation.as_ref().map(|_| Source::Derivation))
                .collect(),
        };
        flow.contents.resize(arrays.len() + sizes.len(), Contents::Unwritten);
        for &(_, size) in arrays.iter().filter(|it| is_given(it)).flat_map(|array| &array.sizes) {
            flow.sources[size].get_or_insert(Source::Parameters);
            flow.contents[arrays.len() + size] = Contents::Written;
        }
        for array in (0..arrays.len()).filter(|&array| is_given(&arrays[array])) {
            flow.check_sizes_of(array, "the program takes")?;
        }
        Ok(flow)
    }

    /// Works out which sizes a new step changes, and which arrays then lose their contents.
    pub(super) fn plan_changes(&mut self, thunk: &mut Thunk) -> Result<()> {
        let mut changes = Vec::new();
        if let Action::SetSize { size, .. } = thunk.action {
            if *self.sources[size.id.index].get_or_insert(Source::SetSize) != Source::SetSize {
                return Err(Error::invalid(format_args!(
                    "{size:?} already gets its value elsewhere"
                )));
            }
            changes.push(size.id.index);
        } else if thunk.action.reads_infeed() || matches!(thunk.action, Action::Copy) {
            let sizes_with = |wanted| {
                let arrays = thunk.accesses().filter(move |&(_, access)| access == wanted);
                arrays.flat_map(|(array, _)| {
                    self.arrays[array].sizes.iter().map(move |it| (array, it.1))
                })
            };
            let read: HashSet<_> = sizes_with(Access::Read).map(|(_, size)| size).collect();
            for (array, size) in Vec::from_iter(sizes_with(Access::Overwrite)) {
                let source = Source::Array(array);
                if !read.contains(&size) && *self.sources[size].get_or_insert(source) == source {
                    changes.push(size);
                }
            }
        }
        let mut changed = BTreeSet::new();
        while let Some(size) = changes.pop() {
            if changed.insert(size) {
                changes.extend(&self.users[size].sizes);
            }
        }
        let resized =
            BTreeSet::from_iter(changed.iter().flat_map(|&it| &self.users[it].arrays).copied());
        thunk.resizes = resized.into_iter().collect();
        // A size is declared after those that it is derived from.
        thunk.changes = changed.into_iter().collect();
        Ok(())
    }

    /// Goes past a step, or into a loop.
    pub(super) fn enter(&mut self, thunk: &Thunk) -> Result<()> {
        if may_be_skipped(thunk) {
            self.skippable.push(HashMap::new());
        }
        self.apply(thunk).map_err(|error| error.context(&thunk.label))
    }

    /// Comes out of a step whose body has been gone through once.
    pub(super) fn leave(&mut self, thunk: &Thunk) -> Result<()> {
        // Only a change of size makes the second iteration differ from the first. The third is like it.
        let repeats =
            matches!(thunk.action, Action::Loop(kind) if !matches!(kind, Loop::Repeat(..=1)));
        if repeats && flatten(std::slice::from_ref(thunk)).iter().any(|it| !it.changes.is_empty()) {
            self.apply(thunk).map_err(|error| error.context(&thunk.label))?;
            for step in &thunk.body {
                self.revisit(step)?;
            }
        }
        for (index, before) in self.skippable.pop_if(|_| may_be_skipped(thunk)).unwrap_or_default()
        {
            if self.contents[index] == Contents::Written && before != Contents::Written {
                self.contents[index] = Contents::Doubtful;
            }
        }
        Ok(())
    }

    pub(super) fn check_results(&self) -> Result<()> {
        let mut results =
            (0..self.arrays.len()).filter(|&it| self.arrays[it].kind == ArrayKind::Result);
        results.try_for_each(|array| {
            self.check_written(array, "the program returns")?;
            self.check_sizes_of(array, "the program returns")
        })
    }

    fn revisit(&mut self, thunk: &Thunk) -> Result<()> {
        self.enter(thunk)?;
        thunk.body.iter().try_for_each(|step| self.revisit(step))?;
        self.leave(thunk)
    }

    fn apply(&mut self, thunk: &Thunk) -> Result<()> {
        for (array, _) in thunk.accesses().filter(|&(_, access)| access != Access::Overwrite) {
            self.check_written(array, "it reads")?;
        }
        for &array in thunk.resizes.iter().filter(|&&it| self.arrays[it].shape.byte_size() > 0) {
            if self.contents[array] != Contents::Unwritten {
                self.set(array, Contents::Stale);
            }
        }
        for &size in &thunk.changes {
            self.set(self.arrays.len() + size, Contents::Written);
        }
        for (array, _) in thunk.accesses() {
            self.check_sizes_of(array, "it uses")?;
            self.set(array, Contents::Written);
        }
        thunk.sizes_used().try_for_each(|size| self.check_set(size.id.index))
    }

    fn set(&mut self, index: usize, contents: Contents) {
        let before = std::mem::replace(&mut self.contents[index], contents);
        self.skippable.iter_mut().for_each(|changed| _ = changed.entry(index).or_insert(before));
    }

    fn check_written(&self, array: usize, doing: &str) -> Result<()> {
        let why = match self.contents[array] {
            Contents::Written => return Ok(()),
            Contents::Unwritten => "no earlier step has written",
            Contents::Doubtful => "is written only in a loop that may run zero times",
            Contents::Stale => "no step has written since its size changed",
        };
        Err(Error::invalid(format_args!("{doing} {}, which {why}", self.arrays[array].label)))
    }

    fn check_sizes_of(&self, array: usize, doing: &str) -> Result<()> {
        let Array { sizes, label, .. } = &self.arrays[array];
        let checked = sizes.iter().try_for_each(|&(_, size)| self.check_set(size));
        checked.map_err(|error| error.context(format_args!("{doing} {label}")))
    }

    fn check_set(&self, index: usize) -> Result<()> {
        // Each is visited once, however many ways lead to it.
        let (mut unvisited, mut seen) = (vec![index], BTreeSet::new());
        while let Some(index) = unvisited.pop() {
            let SizeRule { size, derivation } = &self.sizes[index];
            if let Some(from) = derivation {
                let inputs = from.inputs.iter().rev().map(|input| input.id.index);
                unvisited.extend(inputs.filter(|&input| seen.insert(input)));
                continue;
            }
            let why = match self.contents[self.arrays.len() + index] {
                Contents::Written => continue,
                Contents::Doubtful => "is set only in a loop that may run zero times",
                _ => "is set by no parameter, and by no earlier infeed, copy or `set_size`",
            };
            return Err(Error::invalid(format_args!("{size:?} {why}")));
        }
        Ok(())
    }
}
