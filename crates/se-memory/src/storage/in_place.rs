//! Changing the memory behind a buffer while its address stays.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, atomic};

use se_platform::{Code, DeviceAddress, Error, Result};

use super::{Owner, Storage};
use crate::allocator::Block;
use crate::device::{Device, Pool};
use crate::order::History;

impl Storage {
    /// No bytes yet, at addresses that can hold `capacity`. Without pages, the memory is all taken now.
    pub(crate) fn reserve(device: &Device, capacity: usize, alignment: usize) -> Result<Self> {
        device.executor().check_process()?;
        let reservation =
            if capacity > 0 { device.allocator().reserve(capacity) } else { Ok(None) };
        let mut storage = match reservation.map_err(|error| device.timelines().explain(error))? {
            Some(reservation) => {
                let (address, owner) = (
                    DeviceAddress::new(reservation.addresses().start),
                    Owner::Reserved(reservation),
                );
                Self::new(device.clone(), Pool::Device, address, 0, owner, History::default())
            }
            None => Self::allocate(device, Pool::Device, capacity, alignment, None).map_err(
                |error| {
                    error.context(
                        "the allocator has no pages, so reserving takes the whole capacity",
                    )
                },
            )?,
        };
        (storage.bytes, storage.reserved_bytes) = (0, Some(capacity));
        Ok(storage)
    }

    /// `bytes` is within the capacity of a resizable storage.
    pub(crate) fn resize(&mut self, bytes: usize) -> Result<()> {
        self.device.executor().check_process()?;
        if bytes == self.bytes {
            return Ok(());
        }
        // The history stays whole: pages that are let go of and taken again may still be in use. Asking
        // for it also tells graphs that the buffer has changed.
        self.history.other_users();
        if bytes > self.bytes && !self.is_given_back {
            self.map_pages(bytes)?;
        } else if !self.is_given_back {
            self.keep_pages(bytes);
            self.written.remove(&(bytes..usize::MAX));
        }
        if self.written.is_empty() {
            self.history.disown_writes();
        }
        self.bytes = bytes;
        Ok(())
    }

    pub(crate) fn check_has_memory(&self) -> Result<()> {
        if self.is_given_back { Err(self.given_back()) } else { Ok(()) }
    }

    #[cold]
    fn given_back(&self) -> Error {
        let message = format!(
            "the memory of the buffer of {} bytes at {:?} was given back: call `take_back` and write \
             it again",
            self.bytes, self.address
        );
        Error::new(Code::FailedPrecondition, message)
    }

    fn first(&self, bytes: usize) -> Range<u64> {
        self.address.get()..self.address.offset(bytes).get()
    }

    fn map_pages(&self, bytes: usize) -> Result<()> {
        let Owner::Reserved(reservation) = &self.owner else { return Ok(()) };
        let grown = self.device.allocator().grow(reservation, self.first(bytes));
        grown.map_err(|error| self.device.timelines().explain(error))
    }

    fn keep_pages(&mut self, bytes: usize) {
        let Owner::Reserved(reservation) = &self.owner else { return };
        let fences = self.history.unfinished();
        if self.device.prepare_to_free(&fences) {
            self.device.allocator().shrink(reservation, self.first(bytes), fences);
        }
    }

    /// Whether it is device memory from the allocator.
    fn can_be_given_back(&self) -> bool {
        !self.is_pinned() && (self.block().is_some() || matches!(self.owner, Owner::Reserved(_)))
    }
}

/// Leaves those that can be given back, and refuses any of another device.
fn select(device: &Device, storages: &mut Vec<&mut Storage>) -> Result<()> {
    storages.retain(|storage| storage.can_be_given_back());
    let is_ours = |storage: &Storage| Arc::ptr_eq(storage.device.timelines(), device.timelines());
    let Some(stranger) = storages.iter().find(|storage| !is_ours(storage)) else { return Ok(()) };
    let (address, owner) = (stranger.address, &stranger.device);
    let message =
        format!("the buffer at {address:?} is another `Device`'s ({owner}, not this {device})");
    Err(Error::new(Code::InvalidArgument, message))
}

/// Waits for their work, and then gives up their contents and their memory. Gives the bytes that
/// went straight back to the driver. The pages of reservations are left in the allocator's cache.
pub(crate) fn give_back(device: &Device, mut storages: Vec<&mut Storage>) -> Result<usize> {
    select(device, &mut storages)?;
    let blocks = whole_blocks(&storages)?;
    storages.iter_mut().try_for_each(|storage| storage.history.wait().map(drop))?;
    for storage in storages {
        storage.discard_contents();
        storage.keep_pages(0);
        storage.is_given_back = true;
    }
    // SAFETY: the work of every part of these blocks has stopped, and each part refuses all use
    // until `take_back` has resumed its block.
    unsafe { device.allocator().suspend(blocks) }
}

/// The blocks that have no parts but these. It waits for the work of their parts that are gone.
fn whole_blocks(storages: &[&mut Storage]) -> Result<Vec<Block>> {
    let (mut blocks, mut parts_seen) = (Vec::new(), HashMap::new());
    for storage in storages {
        if let Owner::Shared(memory) = &storage.owner {
            let seen = parts_seen.entry(memory.address).or_insert(0);
            *seen += 1;
            if *seen < Arc::strong_count(memory) {
                continue;
            }
            // The count is read relaxed, and we rely on seeing what a dropped part left.
            atomic::fence(atomic::Ordering::Acquire);
            memory.wait()?;
        }
        blocks.extend(storage.block());
    }
    Ok(blocks)
}

/// Gives them memory again, and calls `and_then`. If either fails, they all stay given back.
pub(crate) fn take_back(
    device: &Device,
    mut storages: Vec<&mut Storage>,
    and_then: impl FnOnce() -> Result<()>,
) -> Result<()> {
    select(device, &mut storages)?;
    storages.retain(|storage| storage.is_given_back);
    let blocks = Vec::from_iter(storages.iter().filter_map(|storage| storage.block().copied()));
    // The blocks come last, since the allocator undoes their failure by itself.
    let outcome = (storages.iter().try_for_each(|storage| storage.map_pages(storage.bytes)))
        .and_then(|()| and_then())
        .and_then(|()| device.allocator().resume(&blocks));
    for storage in storages {
        match outcome {
            Ok(()) => storage.is_given_back = false,
            Err(_) => storage.keep_pages(0),
        }
    }
    outcome
}
