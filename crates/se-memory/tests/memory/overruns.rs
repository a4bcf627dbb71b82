//! The simulator is told where each buffer of a pool ends. The host platform has no such check.

use se_memory::Result;
use test_support::cuda_sim::Kind;
use test_support::{Rig, on_simulator};

use crate::support::*;

on_simulator!(
    fn a_kernel_that_runs_into_the_next_buffer_is_found(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        // A block that the buffer fills, and one with room to spare.
        for len in [64, 10] {
            let (mut x, _next) = (stream.zeros::<u32>(len)?, stream.zeros::<u32>(len)?);
            for (count, findings) in [(len, &[][..]), (len + 1, &[Kind::OutOfBounds])] {
                let iota = &kernels(rig, &stream).iota;
                // SAFETY: it is not for the longer count, but the pool has those bytes.
                unsafe { stream.launch(iota, ONE, (&mut x, 0u32, count as u32)) }?;
                let kinds = Vec::from_iter(rig.lease().take_findings().iter().map(|it| it.kind));
                assert_eq!(kinds, findings);
            }
        }
        Ok(())
    }
);
