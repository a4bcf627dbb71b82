//! A client of the key-value store that `torchrun` serves at `MASTER_PORT`, as of PyTorch 2.2.
//!
//! A request is a byte that names it, then its fields. Text and values follow their 64-bit length.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use super::{IdBytes, Rendezvous, master, variable};
use crate::Result;

const VALIDATE: u8 = 0;
const SET: u8 = 1;
const GET: u8 = 3;
const CHECK: u8 = 5;
const DELETE_KEY: u8 = 8;

/// The store drops a client that does not open with this.
const VALIDATION: u32 = 0x3c85_f7ce;
const READY: u8 = 0;

const PATIENCE: Duration = Duration::from_secs(10);

/// Deletes the key when it is dropped, so that the job's next program does not read this id.
pub(super) struct StoredId(TcpStream, Vec<u8>);

impl Drop for StoredId {
    fn drop(&mut self) {
        let Self(store, key) = self;
        let asked = store.write_all(&[&[DELETE_KEY], &key[..]].concat());
        let _ = asked.and_then(|()| store.read_exact(&mut [0; 8]));
    }
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u64).to_ne_bytes(), bytes].concat()
}

/// Fetches the value, if it has been set. Asking for one that has not would end the connection.
fn get(store: &mut TcpStream, key: &[u8]) -> io::Result<Option<IdBytes>> {
    let (mut state, mut length, mut id) = ([0], [0; 8], [0; _]);
    store.write_all(&[&[CHECK][..], &1u64.to_ne_bytes(), key].concat())?;
    store.read_exact(&mut state)?;
    if state != [READY] {
        return Ok(None);
    }
    store.write_all(&[&[GET], key].concat())?;
    store.read_exact(&mut length)?;
    if u64::from_ne_bytes(length) != size_of::<IdBytes>() as u64 {
        return Err(io::Error::other("what answers there does not speak the store's protocol"));
    }
    store.read_exact(&mut id).map(|()| Some(id))
}

impl Rendezvous {
    pub(super) fn through_torch_store(&self) -> Result<(IdBytes, Option<StoredId>)> {
        // The store outlives a restart of the workers.
        let attempt = variable("TORCHELASTIC_RESTART_COUNT").unwrap_or_default();
        let key = with_length(format!("/se-platform/{attempt}/{}", self.serial).as_bytes());
        let (addresses, mut kept) = (master()?, None);
        let id = self.retry(&format!("the id in torchrun's store at {addresses:?}"), || {
            let mut store = match kept.take() {
                Some(store) => store,
                None => {
                    let mut store = self.connect(&addresses, PATIENCE)?;
                    store.write_all(&[&[VALIDATE][..], &VALIDATION.to_ne_bytes()].concat())?;
                    store
                }
            };
            if let Some(id) = &self.id {
                store.write_all(&[&[SET], &key[..], &with_length(id)].concat())?;
            }
            // Process 0 reads it back too, since the store does not answer a `SET`.
            let id = get(&mut store, &key)?;
            kept = Some(store);
            id.ok_or_else(|| io::Error::other("process 0 has not put it there"))
        })?;
        Ok((id, kept.filter(|_| self.id.is_some()).map(|store| StoredId(store, key))))
    }
}
