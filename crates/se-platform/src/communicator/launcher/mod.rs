//! Passing NCCL's id from process 0 to the others, by whatever way the launcher provides.

mod file;
mod socket;
mod torch_store;

use std::io;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::host::HostRank;
use super::mpi::MpiRank;
use super::pause::Pause;
use super::{CommunicatorId, Place};
use crate::rank::Launcher;
use crate::{
    Code, CollectiveKind, CollectiveSignature, DeviceAddress, ElementType, Error, RawCollective,
    Result,
};

type IdBytes = [u8; CommunicatorId::BYTES];

/// One passing of an id. Every process makes its communicators in the same order.
struct Rendezvous {
    process: Place,
    serial: u64,
    /// Only process 0 has it.
    id: Option<IdBytes>,
    timeout: Duration,
}

/// Calls `join` with the id that `make` gives on process 0.
pub(super) fn with_shared_id<R>(
    launcher: Launcher,
    process: Place,
    timeout: Duration,
    make: impl FnOnce() -> Result<CommunicatorId>,
    join: impl FnOnce(&CommunicatorId) -> Result<R>,
) -> Result<R> {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
    let id = (process.rank == 0).then(make).transpose()?.map(CommunicatorId::to_bytes);
    let rendezvous = Rendezvous { process, serial, id, timeout };

    let is_set = |name| std::env::var_os(name).is_some();
    // Process 0 removes what it has stored once every rank has joined.
    let (mut _file, mut _key) = (None, None);
    let shared = match launcher {
        Launcher::Mpirun => rendezvous.broadcast(),
        Launcher::Srun if !(is_set("MASTER_ADDR") && is_set("MASTER_PORT")) => {
            rendezvous.through_file().map(|(id, file)| {
                _file = file;
                id
            })
        }
        // There torchrun's own store holds the port.
        _ if variable("TORCHELASTIC_USE_AGENT_STORE").is_ok_and(|it| it == "True") => {
            rendezvous.through_torch_store().map(|(id, key)| {
                _key = key;
                id
            })
        }
        _ => rendezvous.through_socket(),
    };
    let context = |error: Error| error.context(format_args!("passing NCCL's id, as {process}"));
    join(&CommunicatorId::from_bytes(shared.map_err(context)?))
}

fn variable(name: &str) -> Result<String> {
    std::env::var(name)
        .map_err(|cause| Error::new(Code::FailedPrecondition, format!("{name}: {cause}")))
}

/// What `MASTER_ADDR` and `MASTER_PORT` name.
fn master() -> Result<Vec<SocketAddr>> {
    let (host, port) = (variable("MASTER_ADDR")?, variable("MASTER_PORT")?);
    let Ok(port @ 1..) = port.trim().parse::<u16>() else {
        return Err(Error::invalid(format_args!("MASTER_PORT is {port:?}, which is no port")));
    };
    let addresses = (host.trim().trim_matches(['[', ']']), port).to_socket_addrs();
    Ok(addresses
        .map_err(|cause| Error::invalid(format!("MASTER_ADDR is {host:?}: {cause}")))?
        .collect())
}

impl Rendezvous {
    fn broadcast(&self) -> Result<IdBytes> {
        let mut id = self.id.unwrap_or([0; _]);
        let (kind, element) = (CollectiveKind::Broadcast(0), ElementType::U8);
        let signature = CollectiveSignature { kind, element, count: id.len() };
        let address = DeviceAddress::from_ptr(id.as_mut_ptr());
        let collective = RawCollective { signature, from: address, to: address };
        // SAFETY: the id outlives the call.
        unsafe { MpiRank::join(self.process, self.timeout)?.run(&[collective]) }?;
        Ok(id)
    }

    /// Repeats `attempt` until it succeeds. The error says what it `waits_for`, and the last cause.
    fn retry<R>(&self, waits_for: &str, mut attempt: impl FnMut() -> io::Result<R>) -> Result<R> {
        let pause = Pause::until(Instant::now() + self.timeout);
        loop {
            match attempt() {
                Ok(output) => return Ok(output),
                Err(_) if pause.again() => {}
                Err(cause) => {
                    let message = format!("waited {:?} for {waits_for}: {cause}", self.timeout);
                    return Err(Error::new(Code::DeadlineExceeded, message));
                }
            }
        }
    }

    /// A connection on which no call blocks for longer than `patience`, or than the timeout.
    fn connect(&self, addresses: &[SocketAddr], patience: Duration) -> io::Result<TcpStream> {
        let patience = patience.min(self.timeout).max(Duration::from_millis(1));
        let mut connected = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in addresses {
            connected = connected.or_else(|_| TcpStream::connect_timeout(address, patience));
        }
        let stream = connected?;
        stream.set_read_timeout(Some(patience))?;
        stream.set_write_timeout(Some(patience))?;
        Ok(stream)
    }
}
