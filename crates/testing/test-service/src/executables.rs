//! Executables, and what to hold them back or watch them with.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use test_support::{Rig, eventually};
use xla_service::*;

use crate::values::{plus, scalar};

type Body = dyn Fn(&RunContext<'_>, &mut [DeviceValue]) -> Result<DeviceValue> + Send + Sync;

/// An executable made of a closure.
pub struct Script {
    signature: Signature,
    is_hosted: bool,
    body: Box<Body>,
}

impl Script {
    pub fn new(
        signature: Signature,
        is_hosted: bool,
        body: impl Fn(&RunContext<'_>, &mut [DeviceValue]) -> Result<DeviceValue>
        + Send
        + Sync
        + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { signature, is_hosted, body: Box::new(body) })
    }
}

impl Executable for Script {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn run(&self, context: &RunContext<'_>, arguments: &mut [DeviceValue]) -> Result<DeviceValue> {
        (self.body)(context, arguments)
    }

    fn waits_on_host(&self) -> bool {
        self.is_hosted
    }

    fn name(&self) -> &str {
        "script"
    }
}

/// From one number to another.
pub fn unary() -> Signature {
    Signature::new().parameter(scalar()).returning(scalar())
}

/// Gives its argument plus 1, queued on the caller's thread.
pub fn increment(rig: &Rig) -> Arc<Script> {
    let kernels = rig.kernels(0).clone();
    Script::new(unary(), false, move |run, x| plus(&kernels, run.stream(), &x[0], 1))
}

/// Holds executions back on the host.
#[derive(Clone, Default)]
pub struct Latch {
    opened: CancellationToken,
    reached: CancellationToken,
}

impl Latch {
    pub fn open(&self) {
        self.opened.cancel();
    }

    /// Blocks until some execution has come to the latch.
    pub fn wait_until_reached(&self) {
        assert!(eventually(|| self.reached.check().is_err()), "nothing came to the latch");
    }

    pub fn pass(&self, run: &RunContext<'_>) -> Result<()> {
        run.block_on(self.opened())
    }

    pub async fn opened(&self) -> Result<()> {
        self.reached.cancel();
        self.opened.cancelled().await;
        Ok(())
    }
}

/// Like [`increment`], but its result is unissued until the latch opens.
pub fn latched_increment(rig: &Rig) -> (Arc<Script>, Latch) {
    let (kernels, latch) = (rig.kernels(0).clone(), Latch::default());
    let inner = latch.clone();
    let script = Script::new(unary(), true, move |run, x| {
        inner.pass(run)?;
        plus(&kernels, run.stream(), &x[0], 1)
    });
    (script, latch)
}

/// An extension that keeps the outcome that it is told.
#[derive(Clone, Default)]
pub struct Told(Arc<OnceLock<Result<()>>>);

impl Told {
    pub fn outcome(&self) -> Option<Result<()>> {
        self.0.get().cloned()
    }
}

impl Extension for Told {
    fn finish(&mut self, outcome: &Result<()>) {
        assert!(self.0.set(outcome.clone()).is_ok(), "it is told once");
    }
}

/// Counts the threads that have called [`Self::note`] and have not ended.
#[derive(Clone, Default)]
pub struct Census {
    alive: Arc<AtomicUsize>,
    peak: Arc<AtomicUsize>,
}

struct Member(Arc<AtomicUsize>);

impl Drop for Member {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Census {
    pub fn note(&self) {
        thread_local!(static MEMBER: RefCell<Option<Member>> = const { RefCell::new(None) });
        MEMBER.set(Some(Member(self.alive.clone())));
        let alive = self.alive.fetch_add(1, Ordering::Relaxed) + 1;
        self.peak.fetch_max(alive, Ordering::Relaxed);
    }

    pub fn alive(&self) -> usize {
        self.alive.load(Ordering::Relaxed)
    }

    pub fn peak(&self) -> usize {
        self.peak.load(Ordering::Relaxed)
    }
}
