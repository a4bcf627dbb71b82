//! Which changes an executable graph allows.

use std::mem;

use super::header::*;
use crate::engine::{Action, Step, Task, Work, exits};
use crate::handle::Handle;
use crate::memory::Span;
use crate::params::CUDA_MEMSET_NODE_PARAMS;

/// Refuses a change that an instantiated node does not allow, with a `CUgraphExecUpdateResult`.
pub fn check_change(old: &Action, new: &Action) -> Result<(), u32> {
    let homes = |work: &Work| {
        let home = |span: &Span| {
            let region = &span.0[0].region;
            (!region.is_host()).then_some((region.device, region.context))
        };
        match work {
            Work::Copy(copy) => [home(&copy.from), home(&copy.to)],
            Work::Fill(span, _) => [None, home(span)],
            _ => [None; 2],
        }
    };
    // Only memory from `cuMemAlloc` has a context.
    let stays = |old: &Work, new: &Work| {
        homes(old).into_iter().zip(homes(new)).all(|pair| match pair {
            (Some((a, old)), Some((b, new))) => {
                a == b && (old == new || [old, new].contains(&Handle::NULL))
            }
            (old, new) => old == new,
        })
    };
    let shape = |it: &CUDA_MEMSET_NODE_PARAMS| {
        (it.height > 1).then_some((it.width, it.height, it.pitch, it.elementSize))
    };
    let (is_allowed, otherwise) = match (&old.task, &new.task) {
        (a, b) if a.node_type() != b.node_type() => {
            (false, CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED)
        }
        (a, b) if a.is_cooperative() != b.is_cooperative() => {
            (false, CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED)
        }
        (Task::Kernel { .. }, _) => {
            (old.context == new.context, CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE)
        }
        (Task::Copy(a, _), Task::Copy(b, _)) => {
            (stays(a, b), CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED)
        }
        (Task::Fill(a, before), Task::Fill(b, after)) => (
            stays(a, b) && shape(before) == shape(after),
            CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED,
        ),
        _ => (true, CU_GRAPH_EXEC_UPDATE_SUCCESS),
    };
    if is_allowed { Ok(()) } else { Err(otherwise) }
}

/// For each new step, the position of the old one that it updates. As in the driver, the exits are
/// paired in their order, and then the dependencies of each pair in theirs.
fn pair(old: &[Step], new: &[Step]) -> Result<Vec<usize>, CUgraphExecUpdateResultInfo> {
    let refusal = |result, errorNode, errorFromNode| CUgraphExecUpdateResultInfo {
        result,
        errorNode,
        errorFromNode,
    };
    let changed = |node, from| refusal(CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, node, from);
    let (old_exits, new_exits) = (exits(old), exits(new));
    if old.len() != new.len() {
        return Err(changed(Handle::NULL, Handle::NULL));
    }
    if old_exits.len() != new_exits.len() {
        return Err(changed(
            new_exits.last().map_or(Handle::NULL, |&at| new[at].node),
            Handle::NULL,
        ));
    }
    let (mut twins, mut is_taken) = (vec![None; new.len()], vec![false; old.len()]);
    for (&at, &twin) in new_exits.iter().zip(&old_exits) {
        twins[at] = Some(twin);
    }
    // Whatever depends on a step comes after it, and so has paired it by its turn.
    for (at, step) in new.iter().enumerate().rev() {
        let twin = &old[twins[at].expect("it is an exit or a dependency")];
        if step.after.len() != twin.after.len() {
            return Err(changed(step.node, Handle::NULL));
        }
        for (&earlier, &its_twin) in step.after.iter().zip(&twin.after) {
            let was_taken = mem::replace(&mut is_taken[its_twin], true);
            if twins[earlier].replace(its_twin) != was_taken.then_some(its_twin) {
                return Err(changed(step.node, new[earlier].node));
            }
        }
        check_change(&twin.action, &step.action)
            .map_err(|why| refusal(why, step.node, Handle::NULL))?;
    }
    Ok(twins.into_iter().flatten().collect())
}

/// Changes nothing unless all of it is allowed.
pub fn update(old: &mut Vec<Step>, new: Vec<Step>) -> Result<(), CUgraphExecUpdateResultInfo> {
    let mut updated = old.clone();
    for (twin, step) in pair(old, &new)?.into_iter().zip(new) {
        update(&mut updated[twin].child, step.child)?;
        updated[twin].action = step.action;
    }
    *old = updated;
    Ok(())
}
