//! The value by which ranks find each other.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Error, PlatformKind, Result};

/// Begins the id of a host communicator. Then come a word for its process, and a serial number.
const HOST_TAG: &[u8; 16] = b"se-platform host";

/// Names a communicator that is yet to be made. One rank makes it, and passes it to the others.
///
/// On CUDA it is NCCL's unique id, which any process can use while the one that made it lives. On
/// the host it works within the process that made it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CommunicatorId([u8; Self::BYTES]);

impl CommunicatorId {
    /// The size of an id.
    pub const BYTES: usize = 128;

    pub(super) fn for_host() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let mut bytes = [0; Self::BYTES];
        bytes[..16].copy_from_slice(HOST_TAG);
        bytes[16..24].copy_from_slice(&this_process());
        bytes[24..32].copy_from_slice(&NEXT.fetch_add(1, Ordering::Relaxed).to_le_bytes());
        Self(bytes)
    }

    /// Takes back an id that was passed on as bytes.
    pub const fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        Self(bytes)
    }

    /// The id as bytes, to pass on.
    pub const fn to_bytes(self) -> [u8; Self::BYTES] {
        self.0
    }

    pub(super) fn check_kind(&self, kind: PlatformKind) -> Result<()> {
        match (kind == PlatformKind::Host, self.0.starts_with(HOST_TAG)) {
            (true, true) if self.0[16..24] != this_process() => Err(Error::invalid(
                "the id is from another process: on the host platform, processes find each other \
                 only under an MPI launcher",
            )),
            (true, true) | (false, false) => Ok(()),
            _ => Err(Error::invalid(format_args!("the id was not made for the {kind} platform"))),
        }
    }
}

/// Unlike a process id, this also differs between machines.
fn this_process() -> [u8; 8] {
    static RANDOM: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    RANDOM.hash_one(std::process::id()).to_le_bytes()
}

// Whoever knows an id can join, so it stays out of logs.
impl fmt::Debug for CommunicatorId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CommunicatorId(..)")
    }
}
