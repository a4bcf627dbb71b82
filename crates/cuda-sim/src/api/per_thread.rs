//! The forms that a program built with `--default-stream per-thread` calls. Each is its namesake,
//! but takes the null stream to be the calling thread's own.

use std::mem::{MaybeUninit, transmute_copy};

use super::call::NULL_IS_PER_THREAD;
use super::{copy::*, event::*, graph::*, launch::*, pool::*, stream::*};
use crate::code::Code;

/// An argument that is passed on unread. Each of these functions takes only integers and pointers,
/// which have a whole register or stack slot each on both supported architectures.
type Word = MaybeUninit<u64>;

macro_rules! per_thread {
    ($($form:ident = $function:ident($($argument:ident)*);)*) => {$(
        pub extern "C" fn $form($($argument: Word),*) -> Code {
            NULL_IS_PER_THREAD.set(true);
            // SAFETY: the caller passed the function's arguments, each in the low bytes of a word.
            let code = $function($(unsafe { transmute_copy(&$argument) }),*);
            NULL_IS_PER_THREAD.set(false);
            code
        }
    )*};
}

per_thread! {
    cuEventRecordWithFlags_ptsz = cuEventRecordWithFlags(a b c);
    cuEventRecord_ptsz = cuEventRecord(a b);
    cuGraphLaunch_ptsz = cuGraphLaunch(a b);
    cuGraphUpload_ptsz = cuGraphUpload(a b);
    cuLaunchHostFunc_ptsz = cuLaunchHostFunc(a b c);
    cuLaunchKernelEx_ptsz = cuLaunchKernelEx(a b c d);
    cuLaunchKernel_ptsz = cuLaunchKernel(a b c d e f g h i j k);
    cuMemAllocAsync_ptsz = cuMemAllocAsync(a b c);
    cuMemAllocFromPoolAsync_ptsz = cuMemAllocFromPoolAsync(a b c d);
    cuMemFreeAsync_ptsz = cuMemFreeAsync(a b);
    cuMemcpyAsync_ptsz = cuMemcpyAsync(a b c d);
    cuMemcpyDtoDAsync_v2_ptsz = cuMemcpyDtoDAsync_v2(a b c d);
    cuMemcpyDtoD_v2_ptds = cuMemcpyDtoD_v2(a b c);
    cuMemcpyDtoHAsync_v2_ptsz = cuMemcpyDtoHAsync_v2(a b c d);
    cuMemcpyDtoH_v2_ptds = cuMemcpyDtoH_v2(a b c);
    cuMemcpyHtoDAsync_v2_ptsz = cuMemcpyHtoDAsync_v2(a b c d);
    cuMemcpyHtoD_v2_ptds = cuMemcpyHtoD_v2(a b c);
    cuMemcpyPeerAsync_ptsz = cuMemcpyPeerAsync(a b c d e f);
    cuMemcpyPeer_ptds = cuMemcpyPeer(a b c d e);
    cuMemcpy_ptds = cuMemcpy(a b c);
    cuMemsetD16Async_ptsz = cuMemsetD16Async(a b c d);
    cuMemsetD16_v2_ptds = cuMemsetD16_v2(a b c);
    cuMemsetD32Async_ptsz = cuMemsetD32Async(a b c d);
    cuMemsetD32_v2_ptds = cuMemsetD32_v2(a b c);
    cuMemsetD8Async_ptsz = cuMemsetD8Async(a b c d);
    cuMemsetD8_v2_ptds = cuMemsetD8_v2(a b c);
    cuStreamAddCallback_ptsz = cuStreamAddCallback(a b c d);
    cuStreamBeginCapture_ptsz = cuStreamBeginCapture(a);
    cuStreamBeginCapture_v2_ptsz = cuStreamBeginCapture_v2(a b);
    cuStreamEndCapture_ptsz = cuStreamEndCapture(a b);
    cuStreamGetCaptureInfo_ptsz = cuStreamGetCaptureInfo(a b c);
    cuStreamGetCaptureInfo_v2_ptsz = cuStreamGetCaptureInfo_v2(a b c d e f);
    cuStreamGetCaptureInfo_v3_ptsz = cuStreamGetCaptureInfo_v3(a b c d e f g);
    cuStreamGetCtx_ptsz = cuStreamGetCtx(a b);
    cuStreamGetCtx_v2_ptsz = cuStreamGetCtx_v2(a b c);
    cuStreamGetDevice_ptsz = cuStreamGetDevice(a b);
    cuStreamGetFlags_ptsz = cuStreamGetFlags(a b);
    cuStreamGetId_ptsz = cuStreamGetId(a b);
    cuStreamGetPriority_ptsz = cuStreamGetPriority(a b);
    cuStreamIsCapturing_ptsz = cuStreamIsCapturing(a b);
    cuStreamQuery_ptsz = cuStreamQuery(a);
    cuStreamSynchronize_ptsz = cuStreamSynchronize(a);
    cuStreamWaitEvent_ptsz = cuStreamWaitEvent(a b c);
    cuStreamWaitValue32_v2_ptsz = cuStreamWaitValue32_v2(a b c d);
}
