use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::calls::Injection;
use crate::code::Code;
use crate::engine::{StandIn, Work, World};
use crate::handle::Handle;
use crate::{Builder, Call, Calls, Error, Finding, Kernel, Leak, Trigger, registry, shim};

/// Simulated devices that belong to one test.
///
/// Calls, failures, findings and the schedule are the lease's own, so parallel tests do not
/// disturb each other. Calls that name no device or context, such as `cuInit`, belong to no lease.
///
/// Dropping the lease opens its gates, finishes its work and resets its devices. Its handles
/// answer `CUDA_ERROR_CONTEXT_IS_DESTROYED` from then on. Findings do not make the drop panic:
/// end a test with [`assert_clean`](Self::assert_clean).
pub struct Lease {
    world: Arc<World>,
}

impl Builder {
    /// Leases the devices, as [`Lease::new`] does.
    ///
    /// # Errors
    ///
    /// Those of [`Lease::new`], and [`Error::InvalidSetting`] for an option out of range.
    pub fn build(self) -> Result<Lease, Error> {
        let options = self.with_modes_from_environment()?;
        shim::install()?;
        Ok(Lease { world: registry::open(options)? })
    }
}

impl Lease {
    /// Leases one device with the default options.
    ///
    /// From the first lease on, loading `libcuda.so.1` or `libcuda.so` in this process gives the
    /// simulator, also on a machine that has a real driver. It shows 64 devices, of which only the
    /// leased ones accept a context.
    ///
    /// # Errors
    ///
    /// [`Error::DriverAlreadyLoaded`] if the process loaded a real driver first,
    /// [`Error::DevicesBusy`] if no device came free within a minute, and
    /// [`Error::InvalidSetting`] if `CUDA_SIM_SEED` is not a number.
    pub fn new() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// Options for a lease.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The first device's ordinal, for `cuDeviceGet`.
    pub fn ordinal(&self) -> usize {
        self.world.ordinals[0]
    }

    /// Every device's ordinal.
    pub fn ordinals(&self) -> &[usize] {
        &self.world.ordinals
    }

    /// The seed of the schedule.
    pub fn seed(&self) -> u64 {
        self.world.seed
    }

    /// Holds back whatever is queued on a `CUstream` from now on, until the gate is dropped.
    ///
    /// Null means the default stream of the thread's current context.
    ///
    /// # Errors
    ///
    /// [`Error::Stream`] unless it is a live stream of this lease that is not being captured.
    pub fn stall<S>(&self, stream: *mut S) -> Result<Gate, Error> {
        let gate = self.world.lock().close_gate();
        let guard = Gate { world: Arc::clone(&self.world), gate };
        self.submit(stream, "gate", Work::Gate(gate))?;
        Ok(guard)
    }

    /// Holds back all work that has not started, on present and future streams, until the gate is
    /// dropped. This reaches streams that a library keeps to itself.
    pub fn stall_all(&self) -> Gate {
        Gate { world: Arc::clone(&self.world), gate: self.world.lock().pause() }
    }

    /// Makes one call answer the `CUresult` `code` and do nothing. Later calls work as usual.
    ///
    /// Here and for faults, a code of 0 is no failure: it injects nothing, and leaves a
    /// [warning](Self::warnings).
    pub fn fail(&self, call: Call, code: u32) -> Trigger {
        self.inject(call, code, false)
    }

    /// Ruins the lease's devices now, as an illegal address (700) in a kernel would.
    ///
    /// Queued work and host functions are skipped, even behind a gate, and calls that use a
    /// context answer `code` from now on.
    pub fn fault(&self, code: u32) {
        if self.is_failure(code) {
            self.world.lock().fault_all(Code(code));
        }
    }

    /// Raises a [`fault`](Self::fault) just before a chosen call.
    pub fn fault_at(&self, call: Call, code: u32) -> Trigger {
        self.inject(call, code, true)
    }

    /// The driver calls made since the lease began or [`reset_calls`](Self::reset_calls).
    pub fn calls(&self) -> Calls {
        self.world.lock().calls.clone()
    }

    /// Starts counting calls from zero.
    pub fn reset_calls(&self) {
        self.world.lock().calls = Calls::default();
    }

    /// Runs all queued work that no gate holds back, then returns the findings so far (the first
    /// thousand).
    ///
    /// This is not a synchronization: the checker does not count it as the host waiting. A host
    /// function that blocks for two seconds is treated as a gate.
    pub fn findings(&self) -> Vec<Finding> {
        self.world.settled().log.findings.clone()
    }

    /// Like [`findings`](Self::findings), and forgets them: for a test that expects some.
    pub fn take_findings(&self) -> Vec<Finding> {
        std::mem::take(&mut self.world.settled().log.findings)
    }

    /// Fails the test if there are [`findings`](Self::findings).
    ///
    /// # Panics
    ///
    /// If there are any, with their text and the seed.
    #[track_caller]
    pub fn assert_clean(&self) {
        let lines: Vec<_> = self.findings().iter().map(Finding::to_string).collect();
        assert!(lines.is_empty(), "findings under seed {}:\n{}", self.seed(), lines.join("\n"));
    }

    /// What was legal but suspect, or beyond the simulator, each once: a wait on an event that was
    /// never recorded, or why a call answered `CUDA_ERROR_NOT_SUPPORTED`.
    pub fn warnings(&self) -> Vec<String> {
        self.world.lock().log.warnings.clone()
    }

    /// The resources that are still alive, and those that only the end of their context freed.
    ///
    /// A faulted device refuses to release anything but contexts, so only those count there.
    pub fn leaks(&self) -> Vec<Leak> {
        self.world.lock().leaks()
    }

    /// Runs `body` once per launch in place of the kernel called `name`, in any module.
    ///
    /// This is how a test runs a cubin, or PTX that the interpreter does not cover. Register it
    /// before the launch. It runs in stream order on the lease's one device thread, so it
    /// should not block, and it must not call the driver. An error or a panic faults the device.
    pub fn stand_in<F>(&self, name: &str, body: F)
    where
        F: Fn(&mut Kernel<'_>) -> Result<(), Error> + Send + Sync + 'static,
    {
        let replaced = self.world.lock().stand_ins.insert(name.to_owned(), Arc::new(body));
        // Its captures may call the driver as they drop, so the lock is released first.
        drop(replaced);
    }

    /// Queues a call that the simulator cannot see, such as one to cuBLAS, as the device addresses
    /// it reads and writes. They are checked like a kernel's, and the bytes stay as they are.
    ///
    /// # Errors
    ///
    /// [`Error::Stream`] unless it is a live stream of this lease.
    pub fn declare<S>(
        &self,
        stream: *mut S,
        name: &str,
        reads: impl IntoIterator<Item = Range<u64>>,
        writes: impl IntoIterator<Item = Range<u64>>,
    ) -> Result<(), Error> {
        let (reads, writes): (Vec<_>, Vec<_>) =
            (reads.into_iter().collect(), writes.into_iter().collect());
        let body: StandIn = Arc::new(move |kernel| kernel.declare(&reads, &writes));
        self.submit(stream, name, Work::foreign(body))
    }

    fn submit<S>(&self, stream: *mut S, name: &str, work: Work) -> Result<(), Error> {
        let handle = stream.addr() as u64;
        crate::api::submit_unseen(&self.world, Handle(handle), name, work)
            .map_err(|Code(code)| Error::Stream { handle, code })
    }

    fn inject(&self, call: Call, code: u32, sticky: bool) -> Trigger {
        let trigger = Trigger::default();
        if self.is_failure(code) {
            let injection = Injection { call, code, sticky, trigger: trigger.clone() };
            self.world.lock().injections.push(injection);
        }
        trigger
    }

    /// A call that answered success and did nothing would leave its caller's outputs unwritten.
    fn is_failure(&self, code: u32) -> bool {
        if code == 0 {
            self.world.lock().log.warn("code 0 is CUDA_SUCCESS, so no failure was injected".into());
        }
        code != 0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        registry::close(&self.world);
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease")
            .field("ordinals", &self.ordinals())
            .field("seed", &self.seed())
            .finish_non_exhaustive()
    }
}

/// Holds work back until it is dropped. Made by [`Lease::stall`] and [`Lease::stall_all`].
#[must_use = "a gate opens when it is dropped"]
pub struct Gate {
    world: Arc<World>,
    gate: u64,
}

impl Gate {
    /// Lets the work run, as dropping the gate does.
    pub fn open(self) {}
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.world.lock().open_gate(self.gate);
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").finish_non_exhaustive()
    }
}
