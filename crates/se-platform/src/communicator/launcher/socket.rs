//! Process 0 hands out the id at `MASTER_ADDR` and `MASTER_PORT`, and listens nowhere else.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use super::{IdBytes, Rendezvous, master};
use crate::{Code, Error, Result};

const GREETING: u64 = u64::from_be_bytes(*b"se-nccl1");

/// How long a caller that says nothing may hold up the others.
const PATIENCE: Duration = Duration::from_secs(1);

/// The greeting, which communicator, how many processes, and which one is asking.
type Request = [[u8; 8]; 4];

impl Rendezvous {
    fn request(&self, process: usize) -> Request {
        [GREETING, self.serial, self.process.size as u64, process as u64].map(u64::to_be_bytes)
    }

    pub(super) fn through_socket(&self) -> Result<IdBytes> {
        let addresses = master()?;
        let Some(id) = self.id else {
            return self.retry(&format!("process 0 at {addresses:?}"), || {
                let (mut stream, mut id) = (self.connect(&addresses, 10 * PATIENCE)?, [0; _]);
                stream.write_all(self.request(self.process.rank).as_flattened())?;
                stream.read_exact(&mut id)?;
                stream.write_all(&[1]).map(|()| id)
            });
        };

        let listener = TcpListener::bind(&addresses[..]).map_err(|cause| {
            Error::new(Code::Unavailable, format!("cannot listen at {addresses:?}: {cause}"))
        })?;
        listener.set_nonblocking(true)?;
        let mut unserved = BTreeSet::from_iter(1..self.process.size);
        self.retry(&format!("the other processes to call {addresses:?}"), || {
            while let Some(&first) = unserved.first() {
                let served = listener.accept().and_then(|(stream, _)| self.serve(stream, &id));
                if !served.is_ok_and(|process| unserved.remove(&process)) {
                    let count = unserved.len();
                    return Err(io::Error::other(format!(
                        "{count} did not, process {first} among them"
                    )));
                }
            }
            Ok(id)
        })
    }

    /// Says which process has taken the id.
    fn serve(&self, mut stream: TcpStream, id: &IdBytes) -> io::Result<usize> {
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut request = Request::default();
        stream.read_exact(request.as_flattened_mut())?;
        let process = u64::from_be_bytes(request[3]) as usize;
        if request != self.request(process) || process >= self.process.size {
            return Err(io::ErrorKind::InvalidData.into());
        }
        stream.write_all(id)?;
        stream.read_exact(&mut [0]).map(|()| process)
    }
}
