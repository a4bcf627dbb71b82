//! A lease's two threads: one runs all device work, the other all host functions.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{io, ptr, thread};

use parking_lot::MutexGuard;

use super::schedule::Next;
use super::stream::Op;
use super::world::{Locked, World};
use super::{HostCall, View, Work, timing};
use crate::Kind;
use crate::code::{Code, Result};
use crate::handle::Handle;
use crate::log::by_host;
use crate::memory::Class;

thread_local! {
    static IS_DRIVER_THREAD: Cell<bool> = const { Cell::new(false) };
    /// The first driver function that the running host function or stand-in called.
    static FORBIDDEN_CALL: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// Refuses a driver call made from a host function or a stand-in.
pub fn refuse_inside_callback(call: &'static str) -> Result {
    if IS_DRIVER_THREAD.get() {
        FORBIDDEN_CALL.set(FORBIDDEN_CALL.get().or(Some(call)));
        return Err(Code::NOT_PERMITTED);
    }
    Ok(())
}

pub fn start(world: &Arc<World>) -> io::Result<()> {
    let (sender, receiver) = mpsc::channel();
    spawn("cuda-sim host", world, move |world| run_host_calls(world, &receiver))?;
    spawn("cuda-sim device", world, move |world| run_device(world, &sender))
}

fn spawn(
    name: &str,
    world: &Arc<World>,
    run: impl FnOnce(&Arc<World>) + Send + 'static,
) -> io::Result<()> {
    let world = Arc::clone(world);
    let thread = thread::Builder::new().name(name.into()).spawn(move || {
        IS_DRIVER_THREAD.set(true);
        run(&world);
    });
    thread.map(drop)
}

fn run_device(world: &Arc<World>, host_calls: &Sender<(Handle, HostCall)>) {
    let mut state = world.lock();
    while !(state.scheduler.closed && state.scheduler.pending == 0) {
        match state.next() {
            Next::Run(stream) => step(world, &mut state, stream, host_calls),
            Next::Sleep(alarm) => {
                world.progress.notify_all();
                match alarm {
                    Some(alarm) => drop(world.work.wait_until(&mut state.state, alarm)),
                    None => world.work.wait(&mut state.state),
                }
            }
        }
    }
    world.progress.notify_all();
}

/// Runs a stream's first operation, or hands it to the other thread.
fn step(
    world: &Arc<World>,
    state: &mut Locked<'_>,
    handle: Handle,
    host_calls: &Sender<(Handle, HostCall)>,
) {
    let stream = &state.streams[&handle];
    let (op, failed) = (&stream.queue[0], state.failure(stream).is_some());
    match op.work {
        Work::Host(call) if !failed || matches!(call, HostCall::Callback(..)) => {
            state.stream_mut(handle).running = true;
            state.scheduler.begin_host_call();
            host_calls.send((handle, call)).expect("the other thread ends after this one");
        }
        Work::Nothing | Work::Timestamp(_) => drop(state.finish(handle, Some(Duration::ZERO))),
        _ if failed || matches!(op.work, Work::Gate(_)) => drop(state.finish(handle, None)),
        _ => execute(world, state, handle),
    }
}

fn execute(world: &Arc<World>, state: &mut Locked<'_>, handle: Handle) {
    let op = &state.streams[&handle].queue[0];
    let (work, point, mut view) = (op.work.clone(), op.mark.point, View::new(world, state, op));
    state.open_for(handle);

    state.scheduler.executing = Some(point);
    let duration = MutexGuard::unlocked(&mut state.state, || {
        timing::measure(&work, || {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| work.execute(&mut view))) {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
                view.fail(
                    Code::LAUNCH_FAILED,
                    Some(Kind::Contract),
                    format!("it panicked: {text}"),
                );
            }
        })
    });
    state.scheduler.executing = None;

    let op = state.finish(handle, duration);
    state.check_graph_memory(&op, &view.touches);
    view.conclude(state, &op);
    state.close_to_device();
    if let Work::Free(region) = &work
        && region.class != Class::Graph
    {
        state.bury(region, "cuMemFreeAsync", true);
    }
    state.report_forbidden_call(&op);
    // Only now: a collection takes every operation that has left its queue to be checked.
    state.collect_if_due();
}

fn run_host_calls(world: &World, calls: &Receiver<(Handle, HostCall)>) {
    for (handle, call) in calls {
        let mut state = world.lock();
        let stream = &state.streams[&handle];
        let (mark, failure) = (stream.queue[0].mark.clone(), state.failure(stream));
        // The function runs on the host and may tell any thread that the work before it is done.
        state.observe(&mark);
        if !state.scheduler.exiting {
            // SAFETY: the program asked for this function to be called with this pointer.
            MutexGuard::unlocked(&mut state.state, || unsafe {
                let pointer = ptr::with_exposed_provenance_mut;
                match call {
                    HostCall::Function(function, data) if failure.is_none() => {
                        function(pointer(data))
                    }
                    HostCall::Function(..) => {}
                    HostCall::Callback(function, stream, data) => {
                        function(stream, failure.unwrap_or(Code::SUCCESS), pointer(data));
                    }
                }
            });
        }
        state.scheduler.host_calls_running -= 1;
        let op = state.finish(handle, None);
        state.report_forbidden_call(&op);
        state.wake();
    }
}

impl Locked<'_> {
    fn finish(&mut self, handle: Handle, duration: Option<Duration>) -> Op {
        let stream = self.stream_mut(handle);
        stream.end_first(duration);
        let op = stream.queue.pop_front().expect("only a stream with work is run");
        stream.finished += 1;
        (stream.running, stream.busy_until, stream.idle_since) = (false, None, Instant::now());
        self.scheduler.active.remove(&op.tick);
        self.scheduler.candidates.remove(&(op.turn, handle));
        self.scheduler.pending -= 1;
        self.activate(handle);
        op.holds_up.iter().for_each(|&other| self.consider(other));
        self.unwatch(op.mark.point);
        op.sleepers.iter().for_each(|sleepers| _ = sleepers.notify_all());
        if op.awaited {
            self.world.progress.notify_all();
        }
        op
    }

    fn report_forbidden_call(&mut self, op: &Op) {
        if let Some(call) = FORBIDDEN_CALL.take() {
            let caller = op.actor.operation();
            let message =
                format!("the code run by {caller} called {call}, but may not use the driver");
            self.log.report(Kind::Contract, message, vec![caller, by_host(call)], None);
        }
    }
}
