//! The hot paths leave the heap alone.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use se_memory::Result;
use test_support::{Rig, on_host};

use crate::support::*;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: the system's allocator does the work, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's contract.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static HEAP: Counting = Counting;

// The simulated driver allocates on its caller's thread, so only the host can tell.
on_host!(
    fn allocating_launching_and_dropping_need_no_heap(rig: &Rig) -> Result<()> {
        let [loader, stream] = streams(&device(rig));
        let weights = loader.upload(&[1u32; 4])?;
        let mut counts = Vec::new();
        for _ in 0..10 {
            let (gate, before) = (stall(rig, &stream), ALLOCATIONS.get());
            for _ in 0..100 {
                let x = new_iota(rig, &stream, 0, 4)?;
                add(rig, &stream, &x, &weights, &mut stream.temporaries().allocate_array(4)?)?;
            }
            counts.push(ALLOCATIONS.get() - before);
            gate.open();
            stream.block_host_until_done()?;
        }
        // A host stream takes turns between two queues, and each grows when it is first used.
        assert!(counts[0] > 0 && counts[1..].contains(&0), "{counts:?}");
        Ok(())
    }

    fn replaying_a_graph_of_many_buffers_needs_no_heap(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let buffers = (0..40).map(|_| stream.allocate::<u32>(1)).collect::<Result<Vec<_>>>()?;
        let mut graph = stream.capture(buffers, |stream, buffers| {
            buffers.iter_mut().try_for_each(|x| stream.fill(x, 7))
        })?;
        let mut counts = Vec::new();
        for _ in 0..10 {
            let before = ALLOCATIONS.get();
            stream.replay(&mut graph)?;
            counts.push(ALLOCATIONS.get() - before);
            assert_eq!(stream.download(&graph.buffers()[39])?, [7]);
        }
        assert!(counts.contains(&0), "{counts:?}");
        Ok(())
    }

    fn nor_does_one_of_shared_buffers_with_many_ranges(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let weights = (0..300).map(|_| stream.zeros::<u32>(4)).collect::<Result<Vec<_>>>()?;
        let (mut input, mut output) = (stream.zeros::<u32>(1)?, stream.allocate::<u32>(600)?);
        let mut graph = stream.capture_shared(|stream| {
            weights.iter().enumerate().try_for_each(|(index, weights)| {
                let mut sum = stream.allocate(1)?;
                add(rig, stream, weights.view(..1)?, &input, &mut sum)?;
                add(rig, stream, weights.view(3..)?, &sum, output.view_mut(2 * index..=2 * index)?)
            })
        })?;
        let mut counts = Vec::new();
        for value in 0..10 {
            stream.fill(&mut input, value)?;
            let before = ALLOCATIONS.get();
            stream.replay_shared(&mut graph, (&weights, &input, &mut output))?;
            counts.push(ALLOCATIONS.get() - before);
            assert_eq!(stream.download(output.view(598..599)?)?, [value]);
        }
        assert_eq!(counts[5..], [0; 5]);
        Ok(())
    }
);
