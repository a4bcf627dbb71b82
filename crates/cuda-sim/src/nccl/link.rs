//! How ranks reach each other: one anonymous file, which every rank opens through `/proc`.
//!
//! The file is sparse. It starts with a record of each rank, and has a mailbox for each ordered pair of
//! ranks, which the sender appends to and the receiver frees. Nothing listens, and nothing is left behind.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use bytemuck::{Pod, Zeroable};
use parking_lot::Mutex;

use super::header::{Failure, Result, ncclInvalidArgument, ncclInvalidUsage, ncclUniqueId};
use crate::memory_file::memory_file;

pub const MAX_RANKS: usize = 256;

const ID_TAG: u64 = u64::from_le_bytes(*b"cuda-sim");
const MAILBOX_BYTES: u64 = 1 << 44;
/// A receiver frees its mailbox in pieces this large.
const FREED_BYTES: u64 = 1 << 16;
/// A record or a message comes after a word that is written last, and says that it is whole.
const MARK_BYTES: u64 = 8;

/// The files of the ids that were made here, by token, until every rank has opened them.
static UNCLAIMED: Mutex<BTreeMap<u64, File>> = Mutex::new(BTreeMap::new());

/// A descriptor of the file in some process.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Descriptor {
    process: u32,
    number: i32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Id {
    tag: u64,
    token: u64,
    file: Descriptor,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Record {
    file: Descriptor,
    size: u32,
    ordinal: u32,
}

impl Descriptor {
    fn of(file: &File) -> Self {
        Self { process: std::process::id(), number: file.as_raw_fd() }
    }

    /// Its path, for as long as its process lives and keeps it open.
    fn path(self, token: u64) -> Option<String> {
        let path = format!("/proc/{}/fd/{}", self.process, self.number);
        fs::read_link(&path).ok()?.to_str()?.contains(&file_name(token)).then_some(path)
    }
}

fn file_name(token: u64) -> String {
    format!("cuda-sim-nccl-{token:016x}")
}

pub fn new_id() -> io::Result<ncclUniqueId> {
    let token = fastrand::u64(..) ^ u64::from(std::process::id());
    let file = memory_file(&CString::new(file_name(token))?, &[])?;
    let (id, mut internal) = (Id { tag: ID_TAG, token, file: Descriptor::of(&file) }, [0; 128]);
    internal[..size_of::<Id>()].copy_from_slice(bytemuck::bytes_of(&id));
    UNCLAIMED.lock().insert(token, file);
    Ok(ncclUniqueId { internal })
}

/// One rank's end. Dropping it tells the others that the rank has gone.
pub struct Link {
    file: File,
    token: u64,
    rank: usize,
    records: Vec<Option<Record>>,
    /// For each peer, how many bytes have been sent to it, and received from it.
    sent: Vec<u64>,
    received: Vec<u64>,
}

impl Link {
    pub fn open(id: &ncclUniqueId, rank: usize, size: usize, ordinal: usize) -> Result<Self> {
        let Id { tag, token, file } = bytemuck::pod_read_unaligned(&id.internal[..size_of::<Id>()]);
        if tag != ID_TAG {
            return Err(Failure::new(ncclInvalidArgument, "the id is not from ncclGetUniqueId"));
        }
        let path = file.path(token).ok_or_else(|| {
            io::Error::other(
                "the id has been used, or its process has ended or is on another machine",
            )
        })?;
        let file = File::options().read(true).write(true).open(path)?;
        let record =
            Record { file: Descriptor::of(&file), size: size as u32, ordinal: ordinal as u32 };
        let (records, sent) = (vec![None; size], vec![0; size]);
        let link = Self { file, token, rank, records, received: sent.clone(), sent };
        if link.read::<Record>(record_offset(rank))?.is_some() {
            return Err(Failure::new(
                ncclInvalidUsage,
                format_args!("rank {rank} has joined already"),
            ));
        }
        link.write(record_offset(rank), &[bytemuck::bytes_of(&record)])?;
        Ok(link)
    }

    /// The ranks that have yet to join.
    pub fn absent(&mut self) -> Result<Vec<usize>> {
        let size = self.records.len();
        for rank in 0..size {
            if self.records[rank].is_none() {
                self.records[rank] = self.read(record_offset(rank))?;
            }
        }
        let place = |record: &Record| (record.file.process, record.ordinal);
        let own = self.records[self.rank].as_ref().map(place);
        for (rank, record) in self.records.iter().enumerate() {
            let complaint = match record {
                Some(record) if record.size as usize != size => {
                    format!("rank {rank} says that there are {} ranks, not {size}", record.size)
                }
                Some(record) if rank != self.rank && Some(place(record)) == own => {
                    format!("ranks {} and {rank} are on the same device", self.rank)
                }
                _ => continue,
            };
            return Err(Failure::new(ncclInvalidUsage, complaint));
        }
        let absent = Vec::from_iter((0..size).filter(|&rank| self.records[rank].is_none()));
        if absent.is_empty() {
            UNCLAIMED.lock().remove(&self.token);
        }
        Ok(absent)
    }

    /// Whether a rank that had joined has ended its communicator, or died.
    pub fn has_gone(&self, peer: usize) -> bool {
        self.records[peer].is_some_and(|record| record.file.path(self.token).is_none())
    }

    pub fn send(&mut self, peer: usize, head: &[u8], payload: &[u8]) -> io::Result<()> {
        let (lengths, at) = ([head.len() as u64, payload.len() as u64], self.sent[peer]);
        let parts = [bytemuck::bytes_of(&lengths), head, payload];
        self.sent[peer] += self.write(mailbox_offset(self.rank, peer) + at, &parts)?;
        Ok(())
    }

    /// The head and the payload of the next message from `peer`, if it has come.
    pub fn receive(&mut self, peer: usize) -> io::Result<Option<[Vec<u8>; 2]>> {
        let (mailbox, start) = (mailbox_offset(peer, self.rank), self.received[peer]);
        let Some(lengths) = self.read::<[u64; 2]>(mailbox + start)? else { return Ok(None) };
        let mut parts = lengths.map(|len| vec![0; len as usize]);
        let mut end = start + MARK_BYTES + size_of_val(&lengths) as u64;
        for part in &mut parts {
            self.file.read_exact_at(part, mailbox + end)?;
            end += part.len() as u64;
        }
        self.received[peer] = end;
        let [from, to] = [start, end].map(|at| (mailbox + at - at % FREED_BYTES) as i64);
        if from < to {
            let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
            // SAFETY: the descriptor is open, and no memory is involved.
            unsafe { libc::fallocate(self.file.as_raw_fd(), mode, from, to - from) };
        }
        Ok(Some(parts))
    }

    /// Writes the parts and then their mark, and says how many bytes that took.
    fn write(&self, at: u64, parts: &[&[u8]]) -> io::Result<u64> {
        let mut len = MARK_BYTES;
        for part in parts {
            self.file.write_all_at(part, at + len)?;
            len += part.len() as u64;
        }
        self.file.write_all_at(&[1], at).map(|()| len)
    }

    /// The start of what was written there, if its mark is set.
    fn read<T: Pod>(&self, at: u64) -> io::Result<Option<T>> {
        let (mut mark, mut value) = ([0], T::zeroed());
        if self.file.read_at(&mut mark, at)? == 0 || mark == [0] {
            return Ok(None);
        }
        self.file.read_exact_at(bytemuck::bytes_of_mut(&mut value), at + MARK_BYTES)?;
        Ok(Some(value))
    }
}

fn record_offset(rank: usize) -> u64 {
    rank as u64 * (MARK_BYTES + size_of::<Record>() as u64)
}

fn mailbox_offset(from: usize, to: usize) -> u64 {
    (1 + from * MAX_RANKS + to) as u64 * MAILBOX_BYTES
}
