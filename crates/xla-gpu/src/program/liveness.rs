//! Finding the step after which each temporary's memory can go back to the stream.

use std::collections::BTreeSet;

use se_platform::Access;

use super::thunk::{Action, Role, Slot, Thunk, Touch, flatten};

/// The slots whose present contents a later step may read.
type Live = BTreeSet<usize>;

pub(super) fn plan_releases(thunks: &mut [Thunk], slots: &[Slot]) {
    plan_block(thunks, slots, Live::new());
}

fn plan_block(thunks: &mut [Thunk], slots: &[Slot], mut live: Live) {
    for thunk in thunks.iter_mut().rev() {
        let with_body = flatten(std::slice::from_ref(thunk));
        let touched = with_body.iter().flat_map(|step| &step.touches).map(|touch| touch.slot);
        let dead: BTreeSet<_> = touched
            .filter(|slot| slots[*slot].role == Role::Temporary && !live.contains(slot))
            .collect();
        thunk.releases = dead.into_iter().collect();
        step_back(thunk, &mut live);
        if !thunk.body.is_empty() {
            // An iteration ends where the loop begins.
            plan_block(&mut thunk.body, slots, live.clone());
        }
    }
}

/// Turns what is live after a step into what is live before it.
fn step_back(thunk: &Thunk, live: &mut Live) {
    if !matches!(thunk.action, Action::Loop(_)) {
        return step_back_over(&thunk.touches, live);
    }
    // A loop may run zero times, so it ends no life, and adds what one iteration needs from before.
    let mut needed = Live::new();
    thunk.body.iter().rev().for_each(|step| step_back(step, &mut needed));
    step_back_over(&thunk.touches, &mut needed);
    live.append(&mut needed);
}

fn step_back_over(touches: &[Touch], live: &mut Live) {
    for touch in touches {
        if touch.access == Access::Overwrite {
            live.remove(&touch.slot);
        } else {
            live.insert(touch.slot);
        }
    }
}
