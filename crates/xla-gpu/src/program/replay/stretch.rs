//! Finding the runs of steps that can be one graph, and the arrays that such a graph is lent.

use std::collections::{BTreeMap, BTreeSet};

use se_platform::Access;

use crate::program::thunk::{Action, Array, ArrayKind, Thunk};

/// Fewer steps than this would take many runs to pay for their graph.
const MIN_STEPS: usize = 3;

/// Consecutive steps that only queue work, and whose work depends only on addresses and sizes.
pub(in crate::program) struct Stretch {
    pub(in crate::program) len: usize,
    /// Which of its program's stretches it is.
    pub(super) number: usize,
    /// The arrays that have contents before it or after it, in order.
    pub(super) outer: Vec<Outer>,
    /// Its other temporaries, in order. They are the graph's scratch.
    pub(super) inner: Vec<usize>,
    /// The outer temporaries that nothing needs after it.
    pub(super) releases: Vec<usize>,
    /// The sizes that it depends on.
    pub(super) sizes: Vec<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Outer {
    pub(super) array: usize,
    /// Whether its contents from before the stretch are read.
    pub(super) is_input: bool,
    pub(super) is_written: bool,
}

/// Gives the first step of each stretch its description. Releases must have been planned.
pub(in crate::program) fn plan_stretches(
    thunks: &mut [Thunk],
    arrays: &[Array],
    count: &mut usize,
) {
    // A table is uploaded from the host at each launch, and a product would take a stream capture.
    let can_replay = |thunk: &Thunk| {
        matches!(thunk.action, Action::Kernel { .. } | Action::Copy | Action::Fill(_))
            && thunk.changes.is_empty()
            && !thunk.bindings().any(|it| it.as_table)
    };
    for steps in thunks.chunk_by_mut(|a, b| can_replay(a) && can_replay(b)) {
        if steps.len() >= MIN_STEPS {
            steps[0].stretch = Some(describe(steps, arrays, *count));
            *count += 1;
        }
        plan_stretches(&mut steps[0].body, arrays, count);
    }
}

fn describe(steps: &[Thunk], arrays: &[Array], number: usize) -> Stretch {
    let (mut used, mut released, mut sizes) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
    for step in steps {
        for (array, access) in step.accesses() {
            let is_input = access != Access::Overwrite;
            let outer = used.entry(array).or_insert(Outer { array, is_input, is_written: false });
            outer.is_written |= access != Access::Read;
            released.remove(&array);
            sizes.extend(arrays[array].sizes.iter().map(|&(_, size)| size));
        }
        released.extend(step.releases.iter().copied());
        sizes.extend(step.sizes_used().map(|size| size.id.index));
    }
    let (inner, outer): (Vec<Outer>, Vec<_>) = used.into_values().partition(|it| {
        arrays[it.array].kind == ArrayKind::Temporary
            && !it.is_input
            && released.contains(&it.array)
    });
    Stretch {
        len: steps.len(),
        number,
        releases: outer.iter().map(|it| it.array).filter(|it| released.contains(it)).collect(),
        outer,
        inner: inner.into_iter().map(|it| it.array).collect(),
        sizes: sizes.into_iter().collect(),
    }
}

impl Stretch {
    pub(super) fn is_inner(&self, array: usize) -> bool {
        self.inner.binary_search(&array).is_ok()
    }

    /// The most bytes that its inner temporaries take at once.
    pub(super) fn scratch_bytes(
        &self,
        steps: &[Thunk],
        bytes_of: impl Fn(usize) -> usize,
    ) -> usize {
        let (mut live, mut bytes, mut peak) = (BTreeSet::new(), 0u128, 0);
        for step in steps {
            for (array, _) in step.accesses().filter(|&(array, _)| self.is_inner(array)) {
                bytes += if live.insert(array) { bytes_of(array) as u128 } else { 0 };
            }
            peak = peak.max(bytes);
            for &array in step.releases.iter().filter(|array| live.remove(array)) {
                bytes -= bytes_of(array) as u128;
            }
        }
        peak.try_into().unwrap_or(usize::MAX)
    }
}
