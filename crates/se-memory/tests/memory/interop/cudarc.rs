//! Loans to cudarc. Gates put the other side's work last, and the simulator reports any race.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::Result;
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig};
use cudarc::driver::{CudaContext, CudaStream, sys};
use cudarc::nccl::{Comm, ReduceOp};
use se_memory::interop::cudarc::SharedStream;
use se_memory::{Code, Device, DeviceBuffer, Platform, Stream};
use test_support::cuda_sim::Call;
use test_support::{Gate, Rig, on_cuda, on_simulator};

use crate::support::*;

struct Both {
    context: Arc<CudaContext>,
    theirs: Arc<CudaStream>,
    shared: SharedStream,
    ours: Stream,
}

fn share(device: &Device, stream: &Arc<CudaStream>) -> se_memory::Result<SharedStream> {
    // SAFETY: the one test that captures only asks for a loan meanwhile, which is refused.
    unsafe { SharedStream::new(device, stream) }
}

fn both(rig: &Rig) -> Result<Both> {
    let (context, device) = (CudaContext::new(rig.executor(0).ordinal())?, device(rig));
    let theirs = context.new_stream()?;
    let shared = share(&device, &theirs)?;
    Ok(Both { context, theirs, shared, ours: device.create_stream()? })
}

fn stall_theirs(rig: &Rig, stream: &Arc<CudaStream>) -> Result<Gate> {
    Ok(stall(rig, &*share(&Device::new(rig.executor(0).clone()), stream)?))
}

/// The libraries are not there to run, so this only has to compile.
#[expect(dead_code)]
fn cublas_and_nccl_take_loans(
    shared: &SharedStream,
    (blas, config, ring): (&CudaBlas, GemmConfig<f32>, &Comm),
    [a, b, mut c, mut sum]: [DeviceBuffer<f32>; 4],
) -> Result<bool> {
    shared.lend((&a, &b, &mut c), |(a, b, mut c)| {
        // SAFETY: the caller's configuration describes these matrices.
        unsafe { blas.gemm(config, &a, &b, &mut c) }
    })??;
    let reduced = shared
        .lend((&c, &mut sum), |(c, mut sum)| ring.all_reduce(&c, &mut sum, &ReduceOp::Sum))?;
    Ok(reduced.is_ok())
}

on_cuda!(
    #[with(overtaking)]
    fn order_holds_both_ways_on_the_shared_stream_and_on_others(rig: &Rig) -> Result<()> {
        let Both { context, theirs, shared, ours } = both(rig)?;
        for user in [theirs, context.new_stream()?, context.default_stream()] {
            let mut y = ours.zeros::<u32>(3)?;
            let (before, after) = (stall(rig, &ours), stall_theirs(rig, &user)?);
            let mut x = new_iota(rig, &ours, 1, 4)?;
            shared.lend((x.view(1..)?, &mut y), |(x, mut y)| user.memcpy_dtod(&x, &mut y))??;
            iota(rig, &ours, &mut x, 50)?;
            add_constant(rig, &ours, &mut y, 10)?;
            before.open();
            assert!(!ours.is_idle()?);
            after.open();
            assert_eq!(ours.download(&y)?, [12, 13, 14]);
        }
        Ok(())
    }

    fn uses_on_several_streams_keep_the_order_they_were_queued_in(rig: &Rig) -> Result<()> {
        let Both { context, theirs, shared, ours } = both(rig)?;
        let (first, second) = (context.new_stream()?, context.new_stream()?);
        let mut chain = [ours.upload(&[7u32])?, ours.zeros(1)?, ours.zeros(1)?, ours.zeros(1)?];
        let gate = stall_theirs(rig, &first)?;
        shared.lend(Vec::from_iter(&mut chain), |mut loans| {
            let [a, b, c, d] = &mut loans[..] else { panic!("four were lent") };
            first.memcpy_dtod(a, b)?;
            second.memcpy_dtod(b, c)?;
            theirs.memcpy_dtod(c, d)?;
            first.memset_zeros(c)
        })??;
        drop((first, second, gate));
        assert_eq!([ours.download(&chain[2])?, ours.download(&chain[3])?], [[0], [7]]);
        Ok(())
    }

    fn order_holds_where_cudarc_tracks_nothing(rig: &Rig) -> Result<()> {
        let Both { context, shared, ours, .. } = both(rig)?;
        // SAFETY: none of cudarc's own memory is used.
        unsafe { context.disable_event_tracking() };
        let elsewhere = CudaContext::new(context.ordinal())?;
        for user in [context.new_stream()?, elsewhere.new_stream()?] {
            let (x, mut y) = (new_iota(rig, &ours, 1, 2)?, ours.zeros::<u32>(2)?);
            shared.lend((&x, &mut y), |(x, mut y)| user.memcpy_dtod(&x, &mut y))??;
            assert_eq!(ours.download(&y)?, [1, 2]);
        }
        Ok(())
    }

    fn forgetting_a_loan_and_panicking_lose_no_order(rig: &Rig) -> Result<()> {
        let Both { context, shared, ours, .. } = both(rig)?;
        let (user, x, mut y) = (context.new_stream()?, ours.upload(&[5u32])?, ours.zeros(1)?);
        let gate = stall_theirs(rig, &user)?;
        let lending = || {
            shared.lend((&x, &mut y), |(x, mut y)| {
                user.memcpy_dtod(&x, &mut y).unwrap();
                let _forgotten = std::mem::ManuallyDrop::new((x, y));
                std::panic::resume_unwind(Box::new(()))
            })
        };
        assert!(catch_unwind(AssertUnwindSafe(lending)).is_err());
        drop(x);
        let reuse = new_iota(rig, &ours, 99, 1)?;
        gate.open();
        assert_eq!([ours.download(&y)?, ours.download(&reuse)?], [[5], [99]]);
        Ok(())
    }

    fn pinned_loans_wait_for_cudarcs_copies(rig: &Rig) -> Result<()> {
        let Both { theirs, shared, .. } = both(rig)?;
        let mut slice = theirs.alloc_zeros::<u32>(2)?;
        let (mut from, mut to) = (
            shared.device().pinned_from_slice(&[3u32, 4])?,
            shared.device().pinned_from_slice(&[0u32; 2])?,
        );
        let gate = stall(rig, &shared);
        shared.lend((&mut from, &mut to), |(from, mut to)| {
            theirs.memcpy_htod(&from, &mut slice)?;
            theirs.memcpy_dtoh(&slice, &mut to)
        })??;
        drop(from);
        let _reuse = shared.device().pinned_from_slice(&[9u32, 9])?;
        gate.open();
        assert_eq!(to.as_slice()?, [3, 4]);
        Ok(())
    }

    fn an_adopted_slice_keeps_its_order_and_outlives_our_work(rig: &Rig) -> Result<()> {
        let Both { context, shared, ours, .. } = both(rig)?;
        let (owner, source) = (context.new_stream()?, ours.upload(&[1u32, 2])?);
        let mut slice = owner.alloc_zeros::<u32>(2)?;
        let gate = stall_theirs(rig, &owner)?;
        shared.lend(&source, |source| owner.memcpy_dtod(&source, &mut slice))??;
        let adopted = shared.adopt(slice)?;
        let result = ours.download_pinned(&adopted)?;
        drop(adopted);
        assert_eq!(Arc::strong_count(&owner), 2, "the slice holds its stream");
        gate.open();
        assert_eq!(result.as_slice()?, [1, 2]);
        assert!(test_support::eventually(|| Arc::strong_count(&owner) == 1));
        Ok(())
    }

    fn our_handle_keeps_their_stream_alive(rig: &Rig) -> Result<()> {
        let stream = Stream::clone(&both(rig)?.shared);
        assert_eq!(stream.download(&new_iota(rig, &stream, 1, 2)?)?, [1, 2]);
        Ok(())
    }

    #[with(devices(2))]
    fn what_cannot_be_ordered_is_refused(rig: &Rig) -> Result<()> {
        let Both { context, theirs, shared, ours } = both(rig)?;
        let never = |what: &str| -> () { panic!("{what} was lent") };
        let mut fresh = ours.allocate::<u32>(1)?;
        assert_eq!(code(shared.lend(&fresh, |_| never("unwritten"))), Code::FailedPrecondition);
        assert_eq!(code(shared.lend(&mut fresh, |_| never("unwritten"))), Code::FailedPrecondition);

        let second = Device::new(rig.executor(1).clone());
        let far = second.create_stream()?.zeros::<u32>(1)?;
        assert_eq!(code(shared.lend(&far, |_| never("a stranger"))), Code::InvalidArgument);
        assert_eq!(code(share(&second, &theirs)), Code::InvalidArgument);
        let per_thread = context.per_thread_stream();
        assert_eq!(code(share(ours.device(), &per_thread)), Code::InvalidArgument);
        let host = Device::new(Platform::host().executor(0)?);
        assert_eq!(code(share(&host, &theirs)), Code::Unimplemented);
        let stray =
            CudaContext::new(second.executor().ordinal())?.new_stream()?.alloc_zeros::<u8>(3)?;
        assert_eq!(shared.adopt(stray).unwrap_err().into_inner().len(), 3);

        let x = ours.zeros::<u32>(1)?;
        theirs.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
        assert_eq!(code(shared.lend(&x, |_| never("a capture"))), Code::FailedPrecondition);
        // SAFETY: the stream is live, and the graph is ours alone.
        unsafe {
            use cudarc::driver::result::{graph, stream};
            graph::destroy(stream::end_capture(theirs.cu_stream())?)?;
        }
        Ok(())
    }
);

on_simulator!(
    fn a_loan_on_the_shared_stream_takes_no_event(rig: &Rig) -> Result<()> {
        let Both { theirs, shared, .. } = both(rig)?;
        let mut x = shared.zeros::<u32>(1)?;
        rig.lease().reset_calls();
        shared.lend(&mut x, |mut x| theirs.memset_zeros(&mut x))??;
        let calls = rig.lease().calls();
        assert_eq!(calls.count("cuMemsetD8Async"), 1);
        assert_eq!((calls.count("cuEventRecord"), calls.count("cuStreamWaitEvent")), (0, 0));
        Ok(())
    }

    fn a_refused_wait_is_an_error_and_no_race(rig: &Rig) -> Result<()> {
        let Both { context, shared, .. } = both(rig)?;
        let user = context.new_stream()?;
        for (nth, left) in [(1, 7), (2, 0)] {
            let mut x = shared.upload(&[7u32])?;
            rig.lease().fail(Call::named("cuStreamWaitEvent").nth(nth), 1);
            let lent = shared.lend(&mut x, |mut x| user.memset_zeros(&mut x));
            assert_eq!(code(lent), Code::Internal);
            assert_eq!(shared.download(&x)?, [left]);
            let findings = rig.lease().take_findings();
            assert!(findings.iter().all(|found| found.to_string().contains("0x0")), "{findings:?}");
        }
        Ok(())
    }
);
