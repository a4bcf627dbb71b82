//! The devices of one test run, and the checks that end it.

use cuda_sim::{Lease, Mode};
use se_platform::{HostOptions, Platform, PlatformKind, RawStream, Result, StreamExecutor};

use crate::gate::Flags;
use crate::run::{comes_true, not_run};
use crate::{Gate, Kernels, Setup};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Target {
    Host,
    Simulator { seed: u64 },
    System,
}

/// The devices that a test has to itself, each with its [`Kernels`] loaded.
#[derive(Debug)]
pub struct Rig {
    setup: Setup,
    target: Target,
    devices: Vec<(Kernels, StreamExecutor)>,
    flags: Option<Flags>,
    /// Last, so that it outlives whatever was made on its devices.
    lease: Option<Lease>,
}

impl Rig {
    pub(crate) fn scope<T>(setup: Setup, target: Target, body: impl FnOnce(&Self) -> T) -> T {
        let rig = Self::new(setup, target);
        let value = body(&rig);
        rig.finish();
        value
    }

    fn new(setup: Setup, target: Target) -> Self {
        let lease = match target {
            Target::Simulator { seed } => {
                let options = Lease::builder().seed(seed).devices(setup.devices);
                let options = setup.memory.iter().fold(options, |all, &n| all.memory(n as u64));
                let options = if setup.overtaking {
                    options.without_mode(Mode::SharedQueue)
                } else {
                    options
                };
                Some((setup.simulator)(options).build().expect("a simulator lease"))
            }
            _ => None,
        };
        let platform = match target {
            Target::Host => {
                let options = HostOptions::new().devices(setup.devices);
                Platform::host_with(
                    setup.memory.into_iter().fold(options, HostOptions::memory_limit),
                )
            }
            Target::Simulator { .. } => Platform::cuda().expect("the simulated platform"),
            Target::System => system_platform(&setup),
        };
        let ordinals = match &lease {
            Some(lease) => lease.ordinals().to_vec(),
            None => (0..setup.devices).collect(),
        };
        let open = |ordinal| {
            let executor = platform.executor(ordinal).expect("the test's device");
            (Kernels::load(&executor).expect("the test kernels"), executor)
        };
        let devices: Vec<_> = ordinals.into_iter().map(open).collect();
        let flags = matches!(target, Target::System).then(|| Flags::new(&devices[0].1));
        lease.iter().for_each(Lease::reset_calls);
        Self { setup, target, devices, flags, lease }
    }

    fn finish(mut self) {
        for (_, executor) in &self.devices {
            // The kernels stay loaded until they have run. A failure that the test armed may hit
            // the first wait, and a faulted device refuses both.
            let _ = executor.synchronize().or_else(|_| executor.synchronize());
        }
        self.devices.clear();
        let Some(lease) = &self.lease else { return };
        // Asking for findings also runs the queued work that clean-up threads wait for.
        let settled = || !lease.findings().is_empty() || lease.leaks().is_empty();
        let released = self.setup.may_leak || comes_true(self.setup.time_limit / 10, settled);
        lease.assert_clean();
        let leaks: Vec<_> = lease.leaks().iter().map(ToString::to_string).collect();
        assert!(released, "leaks under seed {}:\n{}", lease.seed(), leaks.join("\n"));
    }

    /// Runs `body` on another rig like this one, and checks that one for findings and leaks.
    ///
    /// A sweep that faults each driver call in turn takes one for each. On a GPU it is the same
    /// device.
    pub fn with_fresh<T: Send>(&self, body: impl FnOnce(&Self) -> T + Send) -> T {
        let (setup, target) = (self.setup, self.target);
        // A new thread has no context left bound by this rig.
        std::thread::scope(|scope| scope.spawn(|| Self::scope(setup, target, body)).join())
            .unwrap_or_else(|payload| std::panic::resume_unwind(payload))
    }

    /// The test's device number `index`. Its ordinal may be another number.
    pub fn executor(&self, index: usize) -> &StreamExecutor {
        &self.devices[index].1
    }

    /// The kernels of device number `index`.
    pub fn kernels(&self, index: usize) -> &Kernels {
        &self.devices[index].0
    }

    /// The devices' platform. On CUDA it also lists devices that are not this test's.
    pub fn platform(&self) -> &Platform {
        self.executor(0).platform()
    }

    /// Whether this is the host platform.
    pub fn is_host(&self) -> bool {
        self.platform().kind() == PlatformKind::Host
    }

    /// The lease, if this run is simulated. Its calls are counted from the start of the test body.
    pub fn simulator(&self) -> Option<&Lease> {
        self.lease.as_ref()
    }

    /// The lease of an [`on_simulator!`](crate::on_simulator) test.
    ///
    /// # Panics
    /// If this run is not simulated.
    #[track_caller]
    pub fn lease(&self) -> &Lease {
        self.simulator().expect("only `on_simulator!` tests are sure of a lease")
    }

    /// Counts the test as not run if the machine's driver lacks something that it `needs`.
    ///
    /// # Panics
    /// If the host or a lease lacks it, since those runs must not be skipped.
    #[track_caller]
    pub fn require(&self, present: bool, needs: &str) {
        match self.target {
            Target::System if !present => not_run(format_args!("it needs {needs}")),
            _ => assert!(present, "the test needs {needs}"),
        }
    }

    /// Holds back whatever is queued on `stream` from now on, until the gate is opened or dropped.
    ///
    /// # Panics
    /// If the stream has failed or is capturing.
    #[track_caller]
    pub fn stall(&self, stream: &RawStream) -> Gate {
        self.try_stall(stream).expect("a healthy stream")
    }

    /// [`Self::stall`] for a stream that may have failed.
    ///
    /// # Errors
    /// The failure of a host stream.
    #[track_caller]
    pub fn try_stall(&self, stream: &RawStream) -> Result<Gate> {
        Ok(match (stream.native_handle(), &self.lease, &self.flags) {
            (Some(handle), Some(lease), _) => {
                Gate::new(lease.stall(handle).expect("a live stream"))
            }
            (Some(handle), _, Some(flags)) => flags.stall(stream, handle),
            _ => Gate::in_host_function(stream)?,
        })
    }
}

fn system_platform(setup: &Setup) -> Platform {
    let platform = Platform::cuda().expect("SE_TEST_DRIVER=system needs a GPU");
    let (needed, present) = (setup.devices, platform.device_count());
    if needed > present {
        not_run(format_args!("it needs {needed} GPUs, and the machine has {present}"));
    }
    if let Some(bytes) = setup.memory {
        not_run(format_args!("it needs a device of exactly {bytes} bytes"));
    }
    platform
}
