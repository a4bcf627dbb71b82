//! A service that a forked child inherits.

use std::time::Duration;

use futures_lite::future::block_on;
use test_support::{Rig, on_every_platform};
use xla_service::*;

use crate::support::*;

/// The status with which a forked child ends, which is what `body` gives unless it hangs.
fn status_in_child(body: impl FnOnce() -> i32) -> i32 {
    // SAFETY: the child runs `body` and ends without returning to the test harness.
    unsafe {
        let (child, mut status) = (libc::fork(), 0);
        if child == 0 {
            libc::alarm(50);
            let status = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
            libc::_exit(status.unwrap_or(101));
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        assert!(libc::WIFEXITED(status), "the child hung or crashed: {status}");
        libc::WEXITSTATUS(status)
    }
}

on_every_platform!(
    fn every_call_in_a_forked_child_names_the_fork(rig: &Rig) -> Result<()> {
        let (site, (latched, latch)) = (Site::new(rig), latched_increment(rig));
        let (x, plain) = (site.put(1), ExecuteOptions::new);
        let execution = site.start(&latched, &[x]);
        let (result, record) =
            (site.result_of(execution)?, site.execution_tracker().resolve(execution)?);

        let first_wrong_call = status_in_child(|| {
            let outcomes = [
                site.execute(latched.clone(), &[x], plain()).map(drop),
                site.execute_async(latched.clone(), &[x], plain()).map(drop),
                block_on(site.execute_future(latched.clone(), &[x], plain())).map(drop),
                site.execute_and_transfer(latched.clone(), &[&number(1)], plain()).map(drop),
                site.wait(execution).map(drop),
                site.try_wait(execution).map(drop),
                site.wait_timeout(execution, Duration::MAX).map(drop),
                block_on(site.wait_async(execution)).map(drop),
                record.block_until_done(),
                site.cancel(execution),
                site.detach(execution),
                site.reset_device(0),
                site.get(result).map(drop),
                site.allocation_tracker().resolve(result, 0).map(drop),
                block_on(site.download_async(x, 0)).map(drop),
                site.copy_to_device(x, 0, 0).map(drop),
                site.transfer_to_device(&number(1), 0).map(drop),
                site.transfer_to_infeed(&number(1), 0),
                site.transfer_from_outfeed(0).map(drop),
                site.deconstruct_tuple(x).map(drop),
                site.unregister(x),
            ];
            let names_fork = |error: &Error| error.to_string().contains("fork");
            let wrong = outcomes.iter().position(|it| !it.as_ref().is_err_and(names_fork));
            wrong.map_or(0, |index| index as i32 + 1)
        });
        assert_eq!(first_wrong_call, 0);
        latch.open();
        assert_eq!(site.answer(execution)?, 2);
        Ok(())
    }
);
