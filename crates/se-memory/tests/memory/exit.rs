//! Ending a thread, and then the process, with work queued and everything in a thread-local.

use std::cell::RefCell;
use std::process::{self, Command};
use std::{env, thread};

use se_memory::{Device, DeviceBuffer, Result, Stream};
use test_support::{Rig, on_every_platform};

use crate::support::*;

const CHILD: &str = "SE_MEMORY_TEST_CHILD";
const LAST_WORDS: &str = "exiting with work queued";

type Everything = (Device, Stream, DeviceBuffer<u32>);

thread_local! {
    static KEPT: RefCell<Option<Everything>> = const { RefCell::new(None) };
}

fn leave_work_queued(rig: &Rig, device: Device) -> Result<()> {
    let stream = device.create_stream()?;
    let mut x = stream.upload(&[1u32; 64])?;
    std::mem::forget(stall(rig, &stream));
    add_constant(rig, &stream, &mut x, 1)?;
    stream.on_complete(|status| status)?;
    KEPT.set(Some((device, stream, x)));
    Ok(())
}

on_every_platform!(
    #[with(seeds(1))]
    fn a_thread_local_with_work_queued_ends_quietly(rig: &Rig) -> Result<()> {
        if env::var_os(CHILD).is_some() {
            let (first, second) = (device(rig), device(rig));
            thread::scope(|scope| scope.spawn(|| leave_work_queued(rig, first)).join().unwrap())?;
            leave_work_queued(rig, second)?;
            println!("{LAST_WORDS}");
            process::exit(0);
        }
        let this_test = thread::current().name().expect("the test's name").to_owned();
        let child = Command::new(env::current_exe().unwrap())
            .args(["--exact", "--nocapture", &this_test])
            .env(CHILD, "1")
            .output()
            .unwrap();
        assert_eq!((child.status.code(), &*String::from_utf8_lossy(&child.stderr)), (Some(0), ""));
        assert!(String::from_utf8_lossy(&child.stdout).contains(LAST_WORDS));
        Ok(())
    }
);
