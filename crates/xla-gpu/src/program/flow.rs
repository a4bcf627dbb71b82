//! Following which arrays are written and which sizes are set, step by step, to refuse a use of either
//! that may come too early.

use se_platform::Access;

use super::thunk::{Action, Array, ArrayKind, Loop, SizeRule, Thunk, flatten};
use crate::{Error, Result};

/// What is known of an array or a size at one point of the program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Contents {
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
    sources: Vec<Option<Source>>,
}

impl<'a> Flow<'a> {
    pub(super) fn new(arrays: &'a [Array], sizes: &'a [SizeRule]) -> Result<Self> {
        let is_given = |it: &Array| !matches!(it.kind, ArrayKind::Result | ArrayKind::Temporary);
        let at_start = |array: &Array| match is_given(array) || array.shape.byte_size() == 0 {
            true => Contents::Written,
            false => Contents::Unwritten,
        };
        let mut flow = Self {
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
            let read = Vec::from_iter(sizes_with(Access::Read).map(|(_, size)| size));
            for (array, size) in Vec::from_iter(sizes_with(Access::Overwrite)) {
                let source = Source::Array(array);
                if !read.contains(&size) && *self.sources[size].get_or_insert(source) == source {
                    changes.push(size);
                }
            }
        }
        if changes.is_empty() {
            return Ok(());
        }
        // A size is declared after those that it is derived from.
        for (index, SizeRule { derivation, .. }) in self.sizes.iter().enumerate() {
            let mut inputs = derivation.iter().flat_map(|from| from.inputs.iter());
            if changes.contains(&index) || inputs.any(|it| thunk.changes.contains(&it.id.index)) {
                thunk.changes.push(index);
            }
        }
        let is_resized = |array: &usize| {
            self.arrays[*array].sizes.iter().any(|(_, size)| thunk.changes.contains(size))
        };
        thunk.resizes = (0..self.arrays.len()).filter(is_resized).collect();
        Ok(())
    }

    /// Goes past a step, or into a loop. For one that may be skipped, it gives the state before.
    pub(super) fn enter(&mut self, thunk: &Thunk) -> Result<Option<Vec<Contents>>> {
        let may_be_skipped = matches!(
            thunk.action,
            Action::Loop(Loop::Repeat(0) | Loop::WhileTrue | Loop::ForEachInfeed)
        );
        let before = may_be_skipped.then(|| self.contents.clone());
        self.apply(thunk).map_err(|error| error.context(&thunk.label)).map(|()| before)
    }

    /// Comes out of a step whose body has been gone through once.
    pub(super) fn leave(&mut self, thunk: &Thunk, before: Option<Vec<Contents>>) -> Result<()> {
        // Only a change of size makes the second iteration differ from the first. The third is like it.
        let repeats =
            matches!(thunk.action, Action::Loop(kind) if !matches!(kind, Loop::Repeat(..=1)));
        if repeats && flatten(std::slice::from_ref(thunk)).iter().any(|it| !it.changes.is_empty()) {
            self.enter(thunk)?;
            for step in &thunk.body {
                self.revisit(step)?;
            }
        }
        for (now, before) in self.contents.iter_mut().zip(before.into_iter().flatten()) {
            if *now == Contents::Written && before != Contents::Written {
                *now = Contents::Doubtful;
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
        let before = self.enter(thunk)?;
        thunk.body.iter().try_for_each(|step| self.revisit(step))?;
        self.leave(thunk, before)
    }

    fn apply(&mut self, thunk: &Thunk) -> Result<()> {
        for (array, _) in thunk.accesses().filter(|&(_, access)| access != Access::Overwrite) {
            self.check_written(array, "it reads")?;
        }
        for &array in thunk.resizes.iter().filter(|&&it| self.arrays[it].shape.byte_size() > 0) {
            if self.contents[array] != Contents::Unwritten {
                self.contents[array] = Contents::Stale;
            }
        }
        for &size in &thunk.changes {
            self.contents[self.arrays.len() + size] = Contents::Written;
        }
        for (array, _) in thunk.accesses() {
            self.check_sizes_of(array, "it uses")?;
            self.contents[array] = Contents::Written;
        }
        thunk.sizes_used().try_for_each(|size| self.check_set(size.id.index))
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
        let SizeRule { size, derivation } = &self.sizes[index];
        if let Some(from) = derivation {
            return from.inputs.iter().try_for_each(|input| self.check_set(input.id.index));
        }
        let why = match self.contents[self.arrays.len() + index] {
            Contents::Written => return Ok(()),
            Contents::Doubtful => "is set only in a loop that may run zero times",
            _ => "is set by no parameter, and by no earlier infeed, copy or `set_size`",
        };
        Err(Error::invalid(format_args!("{size:?} {why}")))
    }
}
