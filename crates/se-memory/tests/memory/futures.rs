//! Awaiting events, buffers and streams.

use std::collections::HashSet;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{RawWaker, RawWakerVTable, Waker};
use std::thread;

use se_memory::{Error, Result};
use test_support::{Rig, on_every_platform};

use crate::support::*;

type BoxedFuture<'a> = Pin<Box<dyn Future<Output = Result<()>> + Send + 'a>>;
type Hook<'a> = Mutex<Option<Box<dyn FnOnce() + Send + 'a>>>;

/// Lends a waker that wakes nothing, and that runs `hook` when it is first cloned.
fn with_slow_waker<R>(hook: impl FnOnce() + Send, body: impl FnOnce(&Waker) -> R) -> R {
    static VTABLE: RawWakerVTable = RawWakerVTable::new(clone, drop, drop, drop);
    unsafe fn clone(hook: *const ()) -> RawWaker {
        // SAFETY: it is null in clones, and otherwise points to the hook below.
        let hook = unsafe { hook.cast::<Hook>().as_ref() };
        hook.and_then(|hook| hook.lock().unwrap().take()).into_iter().for_each(|hook| hook());
        RawWaker::new(std::ptr::null(), &VTABLE)
    }
    let hook: Hook = Mutex::new(Some(Box::new(hook)));
    // SAFETY: the hook is `Sync`, and outlives the only waker that points to it.
    body(&unsafe { Waker::new((&raw const hook).cast(), &VTABLE) })
}

/// Polls a download once, leaves the future to `abandon`, and reuses all its memory.
fn abandon_a_download(rig: &Rig, abandon: fn(BoxedFuture<'_>)) {
    let [stream, other] = streams(&device(rig));
    let x = stream.upload(&[1u32; 64]).unwrap();
    let gate = stall(rig, &stream);
    let [abandoned, kept] = [(); 2].map(|()| stream.download_pinned(&x).unwrap());
    let mut future = Box::pin(abandoned.ready());
    assert!(poll(future.as_mut(), &waker(|| ())).is_pending());
    abandon(future);
    drop((abandoned, x));

    let next = other.download_pinned(&other.upload(&[2u32; 64]).unwrap()).unwrap();
    gate.open();
    stream.block_host_until_done().unwrap();
    assert_eq!((kept.as_slice().unwrap(), next.as_slice().unwrap()), (&[1; 64][..], &[2; 64][..]));
}

on_every_platform!(
    fn a_dropped_future_neither_blocks_nor_corrupts(rig: &Rig) {
        abandon_a_download(rig, |future| drop(future));
    }

    #[with(may_leak)]
    fn a_forgotten_future_does_not_corrupt(rig: &Rig) {
        abandon_a_download(rig, |future| std::mem::forget(future));
    }

    fn one_thread_wakes_all_of_a_streams_futures_once_each(rig: &Rig) -> Result<()> {
        let ([stream], (tell, told)) = (streams(&device(rig)), mpsc::channel());
        let waker = waker(move || tell.send(thread::current().id()).unwrap());
        let gate = stall(rig, &stream);
        let mut futures = Vec::new();
        for _ in 0..100 {
            launch_empty(rig, &stream)?;
            let mut future = stream.record_event()?.into_future();
            assert!((0..2).all(|_| poll(Pin::new(&mut future), &waker).is_pending()));
            futures.push(future);
        }
        assert!(told.try_recv().is_err(), "nothing spins meanwhile");
        gate.open();
        drop(waker);
        let threads: HashSet<_> = told.iter().take(100).collect();
        assert_eq!(threads.len(), 1);
        futures.into_iter().try_for_each(run)?;
        assert_eq!(told.iter().count(), 0);
        Ok(())
    }

    fn only_the_latest_waker_is_kept_and_a_dropped_future_keeps_none(rig: &Rig) -> Result<()> {
        let ([stream], alive) = (streams(&device(rig)), Arc::new(()));
        let _gate = stall(rig, &stream);
        let mut future = stream.record_event()?.into_future();
        let mut poll_with = |token: Arc<()>| {
            assert!(poll(Pin::new(&mut future), &waker(move || drop(token.clone()))).is_pending());
        };
        (0..5).for_each(|_| poll_with(alive.clone()));
        assert_eq!(Arc::strong_count(&alive), 2);
        drop(future);
        assert_eq!(Arc::strong_count(&alive), 1);
        Ok(())
    }

    fn an_earlier_event_is_awaited_after_a_later_stalled_one(rig: &Rig) -> Result<()> {
        let ([stream], (tell, told)) = (streams(&device(rig)), mpsc::channel());
        let (gate, earlier) = (stall(rig, &stream), stream.record_event()?);
        let (_stalled, later) = (stall(rig, &stream), stream.record_event()?);
        let (mut later, mut earlier) = (pin!(later.into_future()), pin!(earlier.into_future()));
        assert!(poll(later.as_mut(), &waker(|| ())).is_pending());
        assert!(poll(earlier.as_mut(), &waker(move || tell.send(()).unwrap())).is_pending());
        gate.open();
        told.recv().unwrap();
        assert!(poll(later, &waker(|| ())).is_pending());
        run(earlier)
    }

    fn work_that_ends_in_the_middle_of_a_poll_is_not_missed(rig: &Rig) -> Result<()> {
        let ([stream], (tell, told)) = (streams(&device(rig)), mpsc::channel());
        let (gate, earlier) = (stall(rig, &stream), stream.record_event()?);
        stream.on_complete(move |_| tell.send(()).map_err(Error::other))?;
        let _stalled = stall(rig, &stream);
        stream.on_complete(|status| status)?;
        // By the time the waker is registered, the completion thread is past this event.
        let overtake = move || {
            gate.open();
            told.recv().unwrap();
        };
        assert!(
            with_slow_waker(overtake, |waker| poll(pin!(earlier.into_future()), waker)).is_ready()
        );
        Ok(())
    }

    fn a_waker_may_use_the_stream_or_panic(rig: &Rig) -> Result<()> {
        let ([stream], (tell, told)) = (streams(&device(rig)), mpsc::channel());
        let (gate, own) = (stall(rig, &stream), stream.clone());
        let wakers = [
            waker(|| panic!("the executor is gone")),
            waker(move || {
                tell.send(own.zeros::<u8>(1).and_then(|_| own.on_complete(|s| s))).unwrap()
            }),
        ];
        let mut futures =
            [stream.record_event()?, stream.record_event()?].map(IntoFuture::into_future);
        for (future, waker) in futures.iter_mut().zip(&wakers) {
            assert!(poll(Pin::new(future), waker).is_pending());
        }
        gate.open();
        told.recv().unwrap()?;
        stream.block_host_until_done()
    }

    fn a_future_is_woken_after_its_stream_is_gone(rig: &Rig) -> Result<()> {
        let ([stream], (tell, told)) = (streams(&device(rig)), mpsc::channel());
        let mut x = stream.allocate(2)?;
        let gate = stall(rig, &stream);
        iota(rig, &stream, &mut x, 0)?;
        drop(stream);
        let mut ready = pin!(x.ready());
        assert!(poll(ready.as_mut(), &waker(move || tell.send(()).unwrap())).is_pending());
        gate.open();
        told.recv().unwrap();
        run(ready)
    }
);
