/// Why the simulator refused a request made through its Rust API.
///
/// Calls through the driver's C API answer with `CUresult` codes instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Another library already answers to the driver's name in this process.
    #[error(
        "{name} is already loaded, so the simulator cannot take its place: take a lease before \
         the first CUDA call, and load the driver at run time instead of linking it"
    )]
    #[non_exhaustive]
    DriverAlreadyLoaded {
        /// The library's name.
        name: &'static str,
    },
    /// The operating system refused something that the simulator needs.
    #[error("cannot start the simulated driver: {message}")]
    #[non_exhaustive]
    Start {
        /// The reason, for a person to read.
        message: String,
    },
    /// An option or an environment variable has an unusable value.
    #[error("invalid setting: {message}")]
    #[non_exhaustive]
    InvalidSetting {
        /// The reason, for a person to read.
        message: String,
    },
    /// Other leases held the devices for a whole minute.
    #[error("{wanted} simulated devices are needed, but other leases leave only {free}")]
    #[non_exhaustive]
    DevicesBusy {
        /// How many devices were asked for.
        wanted: usize,
        /// How many were free.
        free: usize,
    },
    /// The stream is not a usable stream of this lease.
    #[error("stream {handle:#x} cannot take work from this lease (CUresult {code})")]
    #[non_exhaustive]
    Stream {
        /// The `CUstream`.
        handle: u64,
        /// What a driver call on it would have answered.
        code: u32,
    },
    /// A stand-in asked for an argument that the launch does not have.
    #[error("the launch has no argument {index} of {size} bytes")]
    #[non_exhaustive]
    Argument {
        /// The position asked for.
        index: usize,
        /// The size asked for.
        size: usize,
    },
    /// A stand-in touched memory that a kernel could not.
    #[error("{bytes} bytes at {address:#x} are not accessible")]
    #[non_exhaustive]
    Access {
        /// The first address.
        address: u64,
        /// The length of the access.
        bytes: u64,
    },
}
