//! The forms that a program built with `--default-stream per-thread` calls. Each is its namesake,
//! but takes the null stream to be the calling thread's own.

use std::mem::{MaybeUninit, transmute_copy};

use super::call::NULL_IS_PER_THREAD;
use super::{
    array::*, capture::*, copy::*, event::*, executable::*, fill::*, launch::*, managed::*,
    pool::*, stream::*,
};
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
    cuGraphInstantiateWithParams_ptsz = cuGraphInstantiateWithParams(a b c);
    cuGraphLaunch_ptsz = cuGraphLaunch(a b);
    cuGraphUpload_ptsz = cuGraphUpload(a b);
    cuLaunchCooperativeKernel_ptsz = cuLaunchCooperativeKernel(a b c d e f g h i j);
    cuLaunchHostFunc_ptsz = cuLaunchHostFunc(a b c);
    cuLaunchKernelEx_ptsz = cuLaunchKernelEx(a b c d);
    cuLaunchKernel_ptsz = cuLaunchKernel(a b c d e f g h i j k);
    cuMemAllocAsync_ptsz = cuMemAllocAsync(a b c);
    cuMemAllocFromPoolAsync_ptsz = cuMemAllocFromPoolAsync(a b c d);
    cuMemFreeAsync_ptsz = cuMemFreeAsync(a b);
    cuMemPrefetchAsync_ptsz = cuMemPrefetchAsync(a b c d);
    cuMemPrefetchAsync_v2_ptsz = cuMemPrefetchAsync_v2(a b c d e);
    cuMemcpy2DAsync_v2_ptsz = cuMemcpy2DAsync_v2(a b);
    cuMemcpy2DUnaligned_v2_ptds = cuMemcpy2DUnaligned_v2(a);
    cuMemcpy2D_v2_ptds = cuMemcpy2D_v2(a);
    cuMemcpy3DAsync_v2_ptsz = cuMemcpy3DAsync_v2(a b);
    cuMemcpy3DPeerAsync_ptsz = cuMemcpy3DPeerAsync(a b);
    cuMemcpy3DPeer_ptds = cuMemcpy3DPeer(a);
    cuMemcpy3D_v2_ptds = cuMemcpy3D_v2(a);
    cuMemcpyAsync_ptsz = cuMemcpyAsync(a b c d);
    cuMemcpyAtoH_v2_ptds = cuMemcpyAtoH_v2(a b c d);
    cuMemcpyDtoDAsync_v2_ptsz = cuMemcpyDtoDAsync_v2(a b c d);
    cuMemcpyDtoD_v2_ptds = cuMemcpyDtoD_v2(a b c);
    cuMemcpyDtoHAsync_v2_ptsz = cuMemcpyDtoHAsync_v2(a b c d);
    cuMemcpyDtoH_v2_ptds = cuMemcpyDtoH_v2(a b c);
    cuMemcpyHtoA_v2_ptds = cuMemcpyHtoA_v2(a b c d);
    cuMemcpyHtoDAsync_v2_ptsz = cuMemcpyHtoDAsync_v2(a b c d);
    cuMemcpyHtoD_v2_ptds = cuMemcpyHtoD_v2(a b c);
    cuMemcpyPeerAsync_ptsz = cuMemcpyPeerAsync(a b c d e f);
    cuMemcpyPeer_ptds = cuMemcpyPeer(a b c d e);
    cuMemcpy_ptds = cuMemcpy(a b c);
    cuMemsetD16Async_ptsz = cuMemsetD16Async(a b c d);
    cuMemsetD16_v2_ptds = cuMemsetD16_v2(a b c);
    cuMemsetD2D16Async_ptsz = cuMemsetD2D16Async(a b c d e f);
    cuMemsetD2D16_v2_ptds = cuMemsetD2D16_v2(a b c d e);
    cuMemsetD2D32Async_ptsz = cuMemsetD2D32Async(a b c d e f);
    cuMemsetD2D32_v2_ptds = cuMemsetD2D32_v2(a b c d e);
    cuMemsetD2D8Async_ptsz = cuMemsetD2D8Async(a b c d e f);
    cuMemsetD2D8_v2_ptds = cuMemsetD2D8_v2(a b c d e);
    cuMemsetD32Async_ptsz = cuMemsetD32Async(a b c d);
    cuMemsetD32_v2_ptds = cuMemsetD32_v2(a b c);
    cuMemsetD8Async_ptsz = cuMemsetD8Async(a b c d);
    cuMemsetD8_v2_ptds = cuMemsetD8_v2(a b c);
    cuStreamAddCallback_ptsz = cuStreamAddCallback(a b c d);
    cuStreamAttachMemAsync_ptsz = cuStreamAttachMemAsync(a b c d);
    cuStreamBeginCaptureToGraph_ptsz = cuStreamBeginCaptureToGraph(a b c d e f);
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
    cuStreamUpdateCaptureDependencies_ptsz = cuStreamUpdateCaptureDependencies(a b c d);
    cuStreamUpdateCaptureDependencies_v2_ptsz = cuStreamUpdateCaptureDependencies_v2(a b c d e);
    cuStreamWaitEvent_ptsz = cuStreamWaitEvent(a b c);
    cuStreamWaitValue32_v2_ptsz = cuStreamWaitValue32_v2(a b c d);
}
