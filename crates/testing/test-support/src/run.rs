//! Running a test body on each kind of rig, under a watchdog.

use std::fmt::{Debug, Display};
use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, panic, process, thread};

use crate::rig::Target;
use crate::setup::TIME_LIMIT;
use crate::{Rig, Setup};

/// The status that test harnesses conventionally read as "skipped".
const NOT_RUN: i32 = 77;

/// What a test body can return: `()`, or a `Result` whose error fails the test.
pub trait Outcome: 'static {
    /// Panics unless the test passed.
    fn check(self);
}

impl Outcome for () {
    fn check(self) {}
}

impl<E: Debug + 'static> Outcome for Result<(), E> {
    fn check(self) {
        self.expect("the test returned an error");
    }
}

/// The body of `name::host`.
pub fn run_on_host<R: Outcome>(setup: Setup, body: fn(&Rig) -> R) {
    run(setup, Target::Host, body);
}

/// The body of `name::cuda`.
pub fn run_on_cuda<R: Outcome>(setup: Setup, body: fn(&Rig) -> R) {
    if wants_system_driver() { run(setup, Target::System, body) } else { simulate(setup, body) }
}

/// The body of a `name::cuda` that needs a lease.
pub fn run_on_simulator<R: Outcome>(setup: Setup, body: fn(&Rig) -> R) {
    if wants_system_driver() {
        not_run("it needs a simulator lease");
    }
    simulate(setup, body);
}

fn wants_system_driver() -> bool {
    match env::var("SE_TEST_DRIVER").as_deref() {
        Ok("system") => true,
        Ok("") | Err(env::VarError::NotPresent) => false,
        other => panic!("SE_TEST_DRIVER is `system` or unset, not {other:?}"),
    }
}

fn simulate<R: Outcome>(setup: Setup, body: fn(&Rig) -> R) {
    let chosen = env::var("CUDA_SIM_SEED").ok().filter(|seed| !seed.is_empty());
    let seeds = match chosen {
        Some(seed) => vec![seed.parse().expect("CUDA_SIM_SEED is a whole number")],
        None => (0..setup.seeds).collect(),
    };
    for seed in seeds {
        println!("simulated, with CUDA_SIM_SEED={seed}");
        run(setup, Target::Simulator { seed }, body);
    }
}

fn run<R: Outcome>(setup: Setup, target: Target, body: fn(&Rig) -> R) {
    within(setup.time_limit, move || Rig::scope(setup, target, |rig| body(rig).check()));
}

/// Ends the process, because a test that returned would be counted as passed.
pub(crate) fn not_run(why: impl Display) -> ! {
    // Straight to the stream: what the harness captures is lost on exit.
    let _ = writeln!(std::io::stderr(), "\nnot run: {why}");
    process::exit(NOT_RUN)
}

/// Runs `body` on a thread of its own, for tests that need no [`Rig`].
///
/// # Panics
/// If `body` does, or with the test's name if it takes more than a minute.
pub fn watchdog<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> T {
    within(TIME_LIMIT, body)
}

fn within<T: Send + 'static>(limit: Duration, body: impl FnOnce() -> T + Send + 'static) -> T {
    // Miri runs code about a thousand times slower.
    let limit = if cfg!(miri) { 30 * limit } else { limit };
    let name = thread::current().name().unwrap_or("the test").to_owned();
    let (running, ended) = mpsc::channel::<()>();
    let worker = thread::Builder::new().name(name.clone()).spawn(move || {
        let _running = running;
        body()
    });
    let worker = worker.expect("a thread for the test");
    if ended.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
        panic!("{name} hung: it did not end within {limit:?}");
    }
    worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// Whether `condition` comes true within ten seconds: for what a background thread does unannounced.
#[must_use]
pub fn eventually(condition: impl FnMut() -> bool) -> bool {
    comes_true(Duration::from_secs(10), condition)
}

pub(crate) fn comes_true(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(1));
    }
    true
}
