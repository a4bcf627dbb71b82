//! Host functions in streams, and how their failures spread.

use std::sync::mpsc::{self, Receiver};

use se_platform::{Code, Error, RawStream, Result};
use test_support::{Rig, on_every_platform};

use crate::support::*;

/// Queues a function that passes on what it is told of the stream.
pub fn listen(stream: &RawStream) -> Result<Receiver<Result<()>>> {
    let (tell, told) = mpsc::channel();
    unsafe { stream.call_host(move |status| tell.send(status).map_err(Error::other)) }?;
    Ok(told)
}

/// Panics as it drops, with another of its kind.
#[derive(Debug, thiserror::Error)]
#[error("a bomb")]
pub struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        std::panic::panic_any(Bomb);
    }
}

on_every_platform!(
    fn a_host_function_runs_between_its_neighbours(rig: &Rig) -> Result<()> {
        let stream = new_stream(rig, 0)?;
        let (from, to) = (upload(&stream, &[21u8])?, rig.executor(0).allocate(1)?);
        let mut staging = rig.executor(0).allocate_pinned(1)?;
        let (byte, caller) = (staging.address(), std::thread::current().id());
        unsafe {
            stream.copy_to_host(from.address(), staging.as_mut_ptr(), 1)?;
            stream.call_host(move |status| {
                assert_ne!(std::thread::current().id(), caller);
                *byte.as_ptr() *= 2;
                status
            })?;
            stream.copy_to_device(byte.as_ptr(), to.address(), 1)?;
        }
        assert_eq!(download::<u8>(&stream, &to)?, [42]);
        Ok(())
    }

    fn a_stream_keeps_its_first_error_for_everyone(rig: &Rig) -> Result<()> {
        let stream = new_stream(rig, 0)?;
        let gate = rig.stall(&stream);
        let (told_before, before) = (listen(&stream)?, recorded(&stream)?);
        let spared = stream.checkpoint();
        fail_with(&stream, "first")?;
        let spoiled = stream.checkpoint();
        assert!(stream.health().can_fail());
        fail_with(&stream, "second")?;
        let (told_after, after) = (listen(&stream)?, recorded(&stream)?);
        gate.open();

        let outcomes = [
            stream.synchronize(),
            stream.synchronize(),
            stream.is_idle().map(drop),
            after.synchronize(),
            after.is_complete().map(drop),
            recorded(&stream)?.synchronize(),
            told_after.recv().unwrap(),
            launch(&stream, &rig.kernels(0).empty, &[], &[]),
            listen(&stream).map(drop),
            stream.wait_event(&before),
        ];
        for outcome in outcomes {
            refused(outcome, Code::Aborted, &["first"]);
        }
        stream.health().outcome(spared)?;
        refused(stream.health().outcome(spoiled), Code::Aborted, &["first"]);
        told_before.recv().unwrap()?;
        before.synchronize()?;
        new_stream(rig, 0)?.synchronize()?;
        rig.executor(0).synchronize()
    }

    fn a_failure_is_reported_only_once_the_stream_has_stopped(rig: &Rig) -> Result<()> {
        let (stream, other) = (new_stream(rig, 0)?, new_stream(rig, 0)?);
        let first_gate = rig.stall(&stream);
        fail_with(&stream, "early")?;
        let failed = recorded(&stream)?;
        let second_gate = rig.stall(&other);
        stream.wait_event(&recorded(&other)?)?;
        first_gate.open();
        refused(failed.synchronize(), Code::Aborted, &["early"]);
        assert!(!stream.is_idle()?);
        second_gate.open();
        refused(stream.synchronize(), Code::Aborted, &["early"]);
        Ok(())
    }

    fn a_panicking_host_function_fails_its_stream(rig: &Rig) -> Result<()> {
        let stream = new_stream(rig, 0)?;
        unsafe { stream.call_host(|_| panic!("out of {}", "ideas")) }?;
        refused(stream.synchronize(), Code::Internal, &["panicked", "out of ideas"]);
        Ok(())
    }

    fn a_payload_or_an_error_that_panics_as_it_drops_stops_nothing(rig: &Rig) -> Result<()> {
        let stream = new_stream(rig, 0)?;
        let gate = rig.stall(&stream);
        unsafe {
            stream.call_host(|_| std::panic::panic_any(Bomb))?;
            stream.call_host(|_| Err(Error::other(Bomb)))?;
        }
        gate.open();
        refused(stream.synchronize(), Code::Internal, &["panicked"]);
        Ok(())
    }
);
