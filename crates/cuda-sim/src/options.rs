use std::env::{self, VarError};
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::Error;

/// Something a real driver is allowed to do, and that the simulator does only on request.
///
/// Each makes a call block, so it shows whether a program can deadlock on a stalled stream. The
/// blocking orders nothing as far as the checker is concerned, since no driver promises it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// `cuMemFree`, `cuMemFreeHost`, `cuMemHostUnregister` and `cuModuleUnload` wait for the device.
    BlockingFree,
    /// `cuMemUnmap` and `cuMemSetAccess` wait for the device.
    BlockingMapping,
    /// Loading a module, and the first `cuModuleGetFunction` of each kernel, wait for the device.
    BlockingLoad,
    /// An asynchronous upload from pageable memory first waits for its stream.
    BlockingPageableCopy,
    /// A device's streams share one hardware queue, so a stalled stream holds up all later work.
    SharedQueue,
}

impl Mode {
    /// Every mode.
    pub const ALL: &[Self] = &[
        Self::BlockingFree,
        Self::BlockingMapping,
        Self::BlockingLoad,
        Self::BlockingPageableCopy,
        Self::SharedQueue,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::BlockingFree => "blocking-free",
            Self::BlockingMapping => "blocking-mapping",
            Self::BlockingLoad => "blocking-load",
            Self::BlockingPageableCopy => "blocking-pageable-copy",
            Self::SharedQueue => "shared-queue",
        }
    }
}

/// Its name in `CUDA_SIM_MODES`.
impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A way in which some drivers that advertise virtual memory fall short of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MappingQuirk {
    /// On a full device `cuMemCreate` succeeds and `cuMemSetAccess` answers 600, as under WSL2.
    NotReadyWhenFull,
    /// `cuMemSetAccess` answers 999 for memory that was created for RDMA, as under some WSL2 drivers.
    RefusesRdma,
    /// `cuMemCreate` answers 800 when it is asked for a shareable handle.
    RefusesSharing,
    /// `cuMemCreate` always answers 801.
    RefusesAll,
}

/// The queue depth under `CUDA_SIM_MODES=all`, unless another is set.
const USUAL_QUEUE_DEPTH: usize = 1024;

/// How to set up a [`Lease`](crate::Lease). Made by [`Lease::builder`](crate::Lease::builder).
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(crate) seed: Option<u64>,
    pub(crate) devices: usize,
    pub(crate) memory: u64,
    pub(crate) modes: Vec<Mode>,
    excluded_modes: Vec<Mode>,
    pub(crate) queue_depth: Option<usize>,
    pub(crate) virtual_memory: bool,
    pub(crate) mapping_quirk: Option<MappingQuirk>,
    pub(crate) peer_access: bool,
    /// Whether a download is guarded even in a page that holds other data.
    pub(crate) guards_shared_pages: bool,
    /// Whether `cuMemFree` and its like wait for the device. NVIDIA's drivers do and most programs
    /// rely on it, but the documentation does not promise it, so leases hold a test to that.
    pub(crate) free_synchronizes: bool,
    pub(crate) upload_delay: Duration,
    pub(crate) kernel_delay: Duration,
    pub(crate) download_delay: Duration,
    nccl_timeout: Option<Duration>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            seed: None,
            devices: 1,
            memory: 4 << 30,
            modes: Vec::new(),
            excluded_modes: Vec::new(),
            queue_depth: None,
            virtual_memory: true,
            mapping_quirk: None,
            peer_access: true,
            guards_shared_pages: false,
            free_synchronizes: false,
            upload_delay: Duration::ZERO,
            kernel_delay: Duration::ZERO,
            download_delay: Duration::ZERO,
            nccl_timeout: None,
        }
    }
}

impl Builder {
    /// Picks among the legal schedules. The default is `CUDA_SIM_SEED`, or else 0.
    ///
    /// Any four consecutive seeds cover the four styles of schedule. Under seed 0 work runs as
    /// late as it can, one stream at a time.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// The number of devices, from 1 (the default) to 64.
    pub fn devices(mut self, count: usize) -> Self {
        self.devices = count;
        self
    }

    /// Each device's memory in bytes, 4 GiB by default. Only written pages take up RAM.
    pub fn memory(mut self, bytes: u64) -> Self {
        self.memory = bytes;
        self
    }

    /// Turns a mode on. Those that `CUDA_SIM_MODES` names are on already, and `all` names every one.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.excluded_modes.retain(|&excluded| excluded != mode);
        self.modes.push(mode);
        self
    }

    /// Keeps a mode off whatever `CUDA_SIM_MODES` says, for a test that cannot work under it.
    pub fn without_mode(mut self, mode: Mode) -> Self {
        self.excluded_modes.push(mode);
        self
    }

    /// Makes submitting block while the stream has this many unfinished operations.
    ///
    /// The default is `CUDA_SIM_QUEUE_DEPTH`, or 1024 under `CUDA_SIM_MODES=all`, or else no bound.
    /// `usize::MAX` keeps the queue unbounded whatever those say.
    pub fn queue_depth(mut self, operations: usize) -> Self {
        self.queue_depth = Some(operations);
        self
    }

    /// Whether the devices support `cuMemCreate` and its family. They do by default.
    pub fn virtual_memory(mut self, supported: bool) -> Self {
        self.virtual_memory = supported;
        self
    }

    /// Makes the devices' virtual memory fall short of what they advertise.
    pub fn mapping_quirk(mut self, quirk: MappingQuirk) -> Self {
        self.mapping_quirk = Some(quirk);
        self
    }

    /// Whether the devices can be granted access to each other's memory. They can by default.
    pub fn peer_access(mut self, supported: bool) -> Self {
        self.peer_access = supported;
        self
    }

    /// How long each host-to-device copy occupies its stream.
    ///
    /// Delays use no CPU and overlap across streams. With any delay set, all work starts as soon
    /// as it can, whatever the seed, so that a benchmark measures the program's overlap.
    pub fn upload_delay(mut self, delay: Duration) -> Self {
        self.upload_delay = delay;
        self
    }

    /// How long each kernel occupies its stream, on top of the time taken to interpret it.
    pub fn kernel_delay(mut self, delay: Duration) -> Self {
        self.kernel_delay = delay;
        self
    }

    /// How long each device-to-host copy occupies its stream.
    pub fn download_delay(mut self, delay: Duration) -> Self {
        self.download_delay = delay;
        self
    }

    /// How long a rank of an NCCL communicator waits for the others before that is a
    /// [deadlock](crate::Kind::Deadlock). The default is `CUDA_SIM_NCCL_TIMEOUT` seconds, or else 120.
    ///
    /// Ranks that wait for each other within one communicator are found at once.
    pub fn nccl_timeout(mut self, timeout: Duration) -> Self {
        self.nccl_timeout = Some(timeout);
        self
    }

    pub(crate) fn nccl_timeout_or_default(&self) -> Duration {
        self.nccl_timeout.unwrap_or(Duration::from_secs(120))
    }

    pub(crate) fn with_modes_from_environment(mut self) -> Result<Self, Error> {
        let nccl_timeout = setting("CUDA_SIM_NCCL_TIMEOUT")?.map(Duration::from_secs);
        self.nccl_timeout = self.nccl_timeout.or(nccl_timeout);
        self.queue_depth = self.queue_depth.or(setting("CUDA_SIM_QUEUE_DEPTH")?);
        let names = setting::<String>("CUDA_SIM_MODES")?.unwrap_or_default();
        for name in names.split_terminator(',').map(str::trim) {
            if name == "all" {
                self.modes.extend(Mode::ALL);
                self.queue_depth.get_or_insert(USUAL_QUEUE_DEPTH);
            } else if let Some(&mode) = Mode::ALL.iter().find(|mode| mode.name() == name) {
                self.modes.push(mode);
            } else {
                let message = format!("CUDA_SIM_MODES has no mode `{name}`");
                return Err(Error::InvalidSetting { message });
            }
        }
        Ok(self)
    }

    pub(crate) fn has(&self, mode: Mode) -> bool {
        self.modes.contains(&mode) && !self.excluded_modes.contains(&mode)
    }
}

/// Reads a number from the environment. An empty variable counts as unset.
pub(crate) fn setting<T: FromStr>(name: &str) -> Result<Option<T>, Error> {
    let invalid =
        |value| Error::InvalidSetting { message: format!("{name}={value} is not a whole number") };
    match env::var(name) {
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(value)) => Err(invalid(value.display().to_string())),
        Ok(value) if value.is_empty() => Ok(None),
        Ok(value) => value.parse().map(Some).map_err(|_| invalid(value)),
    }
}
