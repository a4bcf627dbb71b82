//! Finding the step after which each temporary's memory can go back to the stream.

use std::collections::BTreeSet;

use se_platform::Access;

use super::thunk::{Action, Array, ArrayKind, Thunk, flatten};

/// The arrays whose present contents a later step may read.
type Live = BTreeSet<usize>;

pub(super) fn plan_releases(thunks: &mut [Thunk], arrays: &[Array]) {
    plan_block(thunks, arrays, Live::new());
}

fn plan_block(thunks: &mut [Thunk], arrays: &[Array], mut live: Live) {
    for thunk in thunks.iter_mut().rev() {
        let with_body = flatten(std::slice::from_ref(thunk));
        let used = with_body.iter().flat_map(|step| step.accesses()).map(|(array, _)| array);
        let used = Live::from_iter(used.filter(|&it| arrays[it].kind == ArrayKind::Temporary));
        thunk.releases = used.iter().copied().filter(|array| !live.contains(array)).collect();
        step_back(thunk, &mut live);
        if !thunk.body.is_empty() {
            // An iteration ends where the loop begins.
            let live = used.into_iter().filter(|array| live.contains(array)).collect();
            plan_block(&mut thunk.body, arrays, live);
        }
    }
}

/// Turns what is live after a step into what is live before it.
fn step_back(thunk: &Thunk, live: &mut Live) {
    if !matches!(thunk.action, Action::Loop(_)) {
        return step_back_over(thunk, live);
    }
    // A loop may run zero times, so it ends no life, and adds what one iteration needs from before.
    let mut needed = Live::new();
    thunk.body.iter().rev().for_each(|step| step_back(step, &mut needed));
    step_back_over(thunk, &mut needed);
    live.extend(needed);
}

fn step_back_over(thunk: &Thunk, live: &mut Live) {
    for (array, access) in thunk.accesses() {
        if access == Access::Overwrite {
            live.remove(&array);
        } else {
            live.insert(array);
        }
    }
}
