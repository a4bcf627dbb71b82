//! Host functions in a driver's stream.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use cust::sys::{CUresult, CUstream};

use super::context::{Context, ContextHealth};
use super::driver::status::SUCCESS;
use crate::Result;
use crate::backend::HostCallback;

type Callback<Status> = unsafe extern "C" fn(CUstream, Status, *mut c_void);

struct Job {
    health: Arc<ContextHealth>,
    callback: HostCallback,
}

/// # Safety
/// `stream` is a live stream of `context`, and the callback calls no driver.
pub(super) unsafe fn queue(
    context: &Context,
    stream: CUstream,
    callback: HostCallback,
) -> Result<()> {
    let job = Box::into_raw(Box::new(Job { health: context.health.clone(), callback }));
    context.health.unfinished_host_functions.fetch_add(1, Ordering::Relaxed);
    // Unlike a function given to `cuLaunchHostFunc`, a stream callback also runs after a fault.
    // SAFETY: `run` takes the job over, and differs from cust's callback type only in reading
    // the status as the number that it is.
    let outcome = unsafe {
        let run = std::mem::transmute::<Callback<u32>, Callback<CUresult>>(run);
        call!(context, cuStreamAddCallback(stream, Some(run), job.cast(), 0))
    };
    if outcome.is_err() {
        context.health.unfinished_host_functions.fetch_sub(1, Ordering::Release);
        // SAFETY: the driver refused the job, so it is still ours.
        drop(unsafe { Box::from_raw(job) });
    }
    outcome
}

unsafe extern "C" fn run(_: CUstream, status: u32, job: *mut c_void) {
    // SAFETY: `queue` made the box, and the driver calls us once.
    let Job { health, callback } = *unsafe { Box::from_raw(job.cast()) };
    callback(if status == SUCCESS {
        Ok(())
    } else {
        Err(health.error("a stream callback", status))
    });
    // A context that is being released may have zeroed the count.
    let one_less = |count: usize| count.checked_sub(1);
    let _ =
        health.unfinished_host_functions.try_update(Ordering::Release, Ordering::Relaxed, one_less);
}
