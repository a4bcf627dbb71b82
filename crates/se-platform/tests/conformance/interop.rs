//! Sharing a thread and a device with code that calls the driver itself, here through cust.

use std::ptr::{null_mut, without_provenance_mut};

use cust::sys::{self, CUcontext, CUresult::CUDA_SUCCESS};
use se_platform::{Code, Priority, Result};
use test_support::{Rig, on_cuda};

use crate::support::*;

fn current_context() -> CUcontext {
    let mut context = null_mut();
    assert_eq!(unsafe { sys::cuCtxGetCurrent(&mut context) }, CUDA_SUCCESS);
    context
}

on_cuda!(
    fn the_callers_context_is_restored(rig: &Rig) -> Result<()> {
        let device = cust::device::Device::get_device(rig.executor(0).ordinal() as u32).unwrap();
        let (mut theirs, mut their_stream) = (null_mut(), null_mut());
        unsafe {
            assert_eq!(sys::cuCtxCreate_v2(&mut theirs, 0, device.as_raw()), CUDA_SUCCESS);
            assert_eq!(sys::cuStreamCreate(&mut their_stream, 1), CUDA_SUCCESS);
        }
        let stream = new_stream(rig, 0)?;
        assert_eq!(download::<u8>(&stream, &upload(&stream, &[3u8])?)?, [3]);
        let borrowed = unsafe { rig.executor(0).wrap_stream(their_stream.cast()) };
        refused(borrowed, Code::InvalidArgument, &["primary context"]);
        drop(stream);
        assert_eq!(current_context(), theirs);
        unsafe {
            assert_eq!(sys::cuStreamDestroy_v2(their_stream), CUDA_SUCCESS);
            assert_eq!(sys::cuCtxDestroy_v2(theirs), CUDA_SUCCESS);
        }
        Ok(())
    }

    fn a_borrowed_stream_is_the_same_queue_and_is_not_destroyed(rig: &Rig) -> Result<()> {
        let (owner, memory) = (new_stream(rig, 0)?, rig.executor(0).allocate(4)?);
        let borrowed = unsafe { rig.executor(0).wrap_stream(owner.native_handle().unwrap()) }?;
        let gate = rig.stall(&owner);
        launch(&borrowed, &rig.kernels(0).iota, &[&memory], &[12, 1])?;
        assert!(!borrowed.is_idle()?);
        drop((borrowed, gate));
        assert_eq!(download::<u32>(&owner, &memory)?, [12]);
        Ok(())
    }

    #[with(overtaking)]
    fn our_streams_do_not_wait_for_the_default_stream(rig: &Rig) -> Result<()> {
        let (device, stream) = (rig.executor(0), new_stream(rig, 0)?);
        let legacy = unsafe { device.wrap_stream(null_mut()) }?;
        let gate = rig.stall(&legacy);
        launch(&stream, &rig.kernels(0).empty, &[], &[])?;
        stream.synchronize()?;
        assert!(!legacy.is_idle()?);
        gate.open();
        let per_thread = unsafe { device.wrap_stream(without_provenance_mut(2)) };
        refused(per_thread, Code::InvalidArgument, &["per-thread"]);
        legacy.synchronize()
    }

    fn a_background_wait_spoils_no_global_capture(rig: &Rig) -> Result<()> {
        let global = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
        let (event, theirs) = (recorded(&new_stream(rig, 0)?)?, new_stream(rig, 0)?);
        let (handle, mut graph) = (theirs.native_handle().unwrap().cast(), null_mut());
        assert_eq!(unsafe { sys::cuStreamBeginCapture_v2(handle, global) }, CUDA_SUCCESS);
        let wait = || {
            se_base::runtime_thread::enter();
            event.synchronize()
        };
        std::thread::scope(|scope| scope.spawn(wait).join().unwrap())?;
        assert_eq!(unsafe { sys::cuStreamEndCapture(handle, &mut graph) }, CUDA_SUCCESS);
        event.synchronize()?;
        let mut mode = global;
        assert_eq!(unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }, CUDA_SUCCESS);
        assert_eq!(mode, global, "the caller's thread lost its own mode");
        assert_eq!(unsafe { sys::cuGraphDestroy(graph) }, CUDA_SUCCESS);
        Ok(())
    }

    fn priorities_reach_the_driver(rig: &Rig) {
        let levels = [Priority::Normal, Priority::High, Priority::Highest].map(|priority| {
            let (stream, mut level) = (rig.executor(0).create_stream(priority).unwrap(), 1);
            let handle = stream.native_handle().unwrap().cast();
            assert_eq!(unsafe { sys::cuStreamGetPriority(handle, &mut level) }, CUDA_SUCCESS);
            level
        });
        let range = cust::context::CurrentContext::get_stream_priority_range().unwrap();
        assert_eq!((levels[0], levels[2]), (range.least, range.greatest));
        assert!(levels[0] > levels[1] && levels[1] >= levels[2], "{levels:?}");
    }
);
