//! Graphs that are built by hand, cloned or updated, and graphs that allocate.

use std::ptr;

use cuda_sim::Kind;

use crate::driver::*;
use crate::graphs::{capturing, end};
use crate::pitched::box_copy;

const AUTO_FREE: u64 = 1;

/// Adds a node to `graph`, after the given ones.
macro_rules! node {
    ($name:ident($graph:expr, $after:expr $(, $argument:expr)*)) => {{
        let after: &[u64] = &$after;
        get!($name($graph, after.as_ptr(), after.len() $(, $argument)*))
    }};
}

/// A `CUDA_MEMSET_NODE_PARAMS` for one word.
fn word(address: u64, value: u64) -> [u64; 5] {
    [address, 0, 4 << 32 | value, 1, 1]
}

fn set(graph: u64, after: &[u64], address: u64, value: u64) -> u64 {
    node!(cuGraphAddMemsetNode(graph, after, word(address, value).as_ptr(), 0))
}

/// Passes `call` a `CUDA_KERNEL_NODE_PARAMS` that adds `amount` to a word.
fn adding<T>(add: u64, address: u64, amount: u64, call: impl FnOnce(*const u64) -> T) -> T {
    const ONES: u64 = 1 << 32 | 1;
    let arguments = [address, address, amount, 1];
    let pointers = arguments.each_ref().map(ptr::from_ref);
    call([add, ONES, ONES, ONES, 0, pointers.as_ptr() as u64, 0, 0, 0].as_ptr())
}

fn increase(graph: u64, after: &[u64], address: u64, amount: u64) -> u64 {
    adding(kernel(c"add"), address, amount, |it| node!(cuGraphAddKernelNode_v2(graph, after, it)))
}

fn instantiate(graph: u64) -> u64 {
    get!(cuGraphInstantiateWithFlags(graph, 0))
}

fn run(executable: u64, address: u64) -> u32 {
    ok!(cuGraphLaunch(executable, 0));
    download(address, 1, 0)[0]
}

fn nodes(graph: u64) -> Vec<u64> {
    let (mut nodes, mut count) = ([1_u64; 8], 8_usize);
    ok!(cuGraphGetNodes(graph, nodes.as_mut_ptr(), &raw mut count));
    assert!(nodes[count..].iter().all(|&node| node == 0));
    nodes[..count].to_vec()
}

#[test]
fn edges_alone_order_the_nodes() {
    every_seed(|gpu| {
        let (graph, buffer, mut result) = (get!(cuGraphCreate(0)), fresh(2), [0_u32; 2]);
        let copy = box_copy([result.as_mut_ptr() as u64, 0, 0], [buffer, 0, 0], [2, 1, 1]);
        // The last to run is added first.
        let last = node!(cuGraphAddMemcpyNode(graph, [], &raw const copy, 0));
        let (left, right) = (set(graph, &[], buffer, 1), set(graph, &[], buffer + 4, 2));
        let left = increase(graph, &[left], buffer, 10);
        ok!(cuGraphAddDependencies(graph, [left, right].as_ptr(), [last, last].as_ptr(), 2));
        ok!(cuGraphLaunch(instantiate(graph), 0));
        ok!(cuCtxSynchronize());
        assert_eq!((result, gpu.kinds()), ([11, 2], vec![]));

        ok!(cuGraphRemoveDependencies(graph, &raw const right, &raw const last, 1));
        ok!(cuGraphLaunch(instantiate(graph), 0));
        ok!(cuCtxSynchronize());
        assert_eq!(gpu.kinds(), [Kind::Race]);

        assert_eq!(cu!(cuGraphAddDependencies(graph, &raw const left, &raw const last, 1)), 1);
        ok!(cuGraphAddDependencies(graph, &raw const last, &raw const left, 1));
        assert_eq!(cu!(cuGraphInstantiateWithFlags(result.as_mut_ptr(), graph, 0)), 1);
        assert_eq!(gpu.kinds(), [Kind::Contract]);
    });
}

#[test]
fn clones_children_and_executables_are_independent_of_their_source() {
    every_seed(|gpu| {
        let (inner, outer, buffer) = (get!(cuGraphCreate(0)), get!(cuGraphCreate(0)), fresh(1));
        increase(inner, &[], buffer, 1);
        let first = set(outer, &[], buffer, 5);
        let child = node!(cuGraphAddChildGraphNode(outer, [first], inner));
        node!(cuGraphAddChildGraphNode(outer, [child], inner));
        ok!(cuGraphDestroy(inner));
        let (clone, before) = (get!(cuGraphClone(outer)), instantiate(outer));
        let twin = get!(cuGraphNodeFindInClone(first, clone));
        ok!(cuGraphMemsetNodeSetParams(twin, word(buffer, 20).as_ptr()));
        ok!(cuGraphDestroy(outer));
        assert_eq!([run(before, buffer), run(instantiate(clone), buffer)], [7, 22]);
        ok!(cuGraphDestroyNode(twin));
        assert_eq!((run(instantiate(clone), buffer), nodes(clone).len()), (24, 2));
        ok!(cuGraphDestroy(clone));
        assert!(gpu.leaks().iter().all(|leak| !leak.made_by.starts_with("cuGraphC")));
    });
}

#[test]
fn a_changed_node_affects_only_later_launches() {
    every_seed(|_| {
        let (graph, buffer, add) = (get!(cuGraphCreate(0)), holding(&[0]), kernel(c"add"));
        let (node, executable) = (increase(graph, &[], buffer, 1), instantiate(graph));
        ok!(cuGraphLaunch(executable, 0));
        adding(add, buffer, 10, |it| ok!(cuGraphExecKernelNodeSetParams_v2(executable, node, it)));
        assert_eq!(run(executable, buffer), 11);
        assert_eq!(
            cu!(cuGraphExecMemsetNodeSetParams(executable, node, word(buffer, 0).as_ptr(), 0)),
            1
        );
        ok!(cuGraphNodeSetEnabled(executable, node, 0));
        assert_eq!(run(executable, buffer), 11);

        // The graph still has the first parameters, which can be read and given back.
        let mut parameters = [0_u64; 9];
        ok!(cuGraphKernelNodeGetParams_v2(node, parameters.as_mut_ptr()));
        ok!(cuGraphKernelNodeSetParams_v2(node, parameters.as_ptr()));
        assert_eq!(run(instantiate(graph), buffer), 12);
    });
}

#[test]
fn an_update_takes_all_of_a_like_graph_or_nothing() {
    once(|_| {
        let (buffer, add) = (fresh(1), kernel(c"add"));
        let captured = |target: u64, value: u32, kernels: usize| {
            let queue = capturing(0);
            fill(target, value, 1, queue);
            (0..kernels)
                .for_each(|_| assert_eq!(launch(add, 1, queue, &[buffer, buffer, 1, 1]), 0));
            end(queue).unwrap()
        };
        let (fills, parallel) = (get!(cuGraphCreate(0)), get!(cuGraphCreate(0)));
        let second = set(fills, &[set(fills, &[], buffer, 0)], buffer, 0);
        let exits = [set(parallel, &[], buffer, 0), increase(parallel, &[], buffer, 0)];
        let (executable, to_host) =
            (instantiate(captured(buffer, 1, 1)), captured(pinned(1), 0, 1));
        for (graph, code, result, culprit) in [
            (captured(buffer, 7, 1), 0, 0, 0),
            (captured(buffer, 0, 2), 910, 2, 0),
            (parallel, 910, 2, exits[1]),
            (fills, 910, 3, second),
            (to_host, 910, 5, nodes(to_host)[0]),
        ] {
            let mut info = [0_u64; 3];
            assert_eq!(cu!(cuGraphExecUpdate_v2(executable, graph, info.as_mut_ptr())), code);
            assert_eq!((info[0] as u32, info[1], run(executable, buffer)), (result, culprit, 8));
        }
    });
}

#[test]
fn event_nodes_order_a_graph_with_other_streams() {
    every_seed(|_| {
        let (graph, buffer, before, after) = (get!(cuGraphCreate(0)), fresh(1), stream(), stream());
        let (ready, done) = (get!(cuEventCreate(0)), get!(cuEventCreate(0)));
        let waited = node!(cuGraphAddEventWaitNode(graph, [], ready));
        node!(cuGraphAddEventRecordNode(graph, [increase(graph, &[waited], buffer, 1)], done));
        fill(buffer, 4, 1, before);
        ok!(cuEventRecord(ready, before));
        ok!(cuGraphLaunch(instantiate(graph), stream()));
        ok!(cuStreamWaitEvent(after, done, 0));
        assert_eq!(download(buffer, 1, after), [5]);
    });
}

#[test]
fn a_node_can_be_added_to_a_graph_that_is_being_captured() {
    once(|_| {
        let (buffer, queue) = (fresh(1), capturing(0));
        fill(buffer, 1, 1, queue);
        let (mut status, mut graph, mut tail, mut count) = (0_u32, 0_u64, 0_u64, 0_usize);
        ok!(cuStreamGetCaptureInfo_v2(
            queue,
            &raw mut status,
            0,
            &raw mut graph,
            &raw mut tail,
            &raw mut count
        ));
        let node = get!(cuGraphAddMemsetNode(graph, tail, count, word(buffer, 2).as_ptr(), 0));
        ok!(cuStreamUpdateCaptureDependencies(queue, &raw const node, 1, 1));
        assert_eq!(launch(kernel(c"add"), 1, queue, &[buffer, buffer, 1, 1]), 0);
        assert_eq!((end(queue), run(instantiate(graph), buffer)), (Ok(graph), 3));
    });
}

#[test]
fn a_graph_s_scratch_memory_lives_only_between_its_nodes() {
    every_seed(|gpu| {
        let (result, free, queue) = (fresh(1), get!(cuMemGetInfo_v2(0)), capturing(0));
        let scratch = get!(cuMemAllocAsync(4, queue));
        fill(scratch, 6, 1, queue);
        ok!(cuMemcpyDtoDAsync_v2(result, scratch, 4, queue));
        ok!(cuMemFreeAsync(scratch, queue));
        let graph = end(queue).unwrap();
        let executable = instantiate(graph);
        ok!(cuGraphLaunch(executable, 0));
        assert_eq!(
            (run(executable, result), get!(cuMemGetInfo_v2(0)), gpu.kinds()),
            (6, free, vec![])
        );
        fill(scratch, 0, 1, 0);
        assert_eq!(gpu.kinds(), [Kind::UseAfterFree]);

        let mut unused = 0_u64;
        assert_eq!(cu!(cuGraphClone(&raw mut unused, graph)), 801);
        assert_eq!(cu!(cuGraphInstantiateWithFlags(&raw mut unused, graph, 0)), 801);
        assert_eq!(cu!(cuMemFree_v2(scratch)), 1);
        assert_eq!(gpu.kinds(), [Kind::Contract; 3]);
        // What is queued outlives its graph.
        ok!(cuGraphLaunch(executable, 0));
        ok!(cuGraphExecDestroy(executable));
        ok!(cuGraphDestroy(graph));
        assert_eq!(download(result, 1, 0), [6]);
    });
}

#[test]
fn what_a_graph_leaves_allocated_must_be_freed_before_the_next_launch() {
    every_seed(|gpu| {
        let queue = capturing(0);
        let output = get!(cuMemAllocAsync(4, queue));
        fill(output, 6, 1, queue);
        let graph = end(queue).unwrap();
        let executable = instantiate(graph);
        assert_eq!((run(executable, output), cu!(cuGraphLaunch(executable, 0))), (6, 1));
        assert_eq!(gpu.kinds(), [Kind::Contract]);
        ok!(cuMemFreeAsync(output, 0));
        assert_eq!(run(executable, output), 6);
        ok!(cuGraphExecDestroy(executable));

        let executable = get!(cuGraphInstantiateWithFlags(graph, AUTO_FREE));
        assert_eq!([run(executable, output), run(executable, output)], [6; 2]);
        ok!(cuGraphExecDestroy(executable));
        ok!(cuGraphDestroy(graph));
        let is_leaked = || gpu.leaks().iter().any(|leak| leak.handle == output);
        assert!(is_leaked());
        ok!(cuMemFree_v2(output));
        assert!(!is_leaked());
    });
}
