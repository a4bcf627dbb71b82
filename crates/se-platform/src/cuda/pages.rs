//! Virtual memory, and letting other GPUs at a device's memory.

use std::collections::BTreeSet;
use std::ptr::null_mut;
use std::sync::{Arc, Weak};

use cust::sys::{
    CUdevice, CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationGranularity_flags,
    CUmemAllocationHandleType, CUmemAllocationProp, CUmemAllocationType, CUmemLocation,
    CUmemLocationType,
};
use parking_lot::Mutex;

use super::context::Context;
use super::driver::{self, status};
use crate::{DeviceAddress, Result};

/// Each page is an allocation and a mapping of its own, since only whole mappings can be undone.
pub(super) struct Pages {
    context: Arc<Context>,
    page_size: usize,
    mapped: Mutex<Mapped>,
    /// The peers that [`Self::admit`] has dealt with. Apart from `mapped`, which is held for long.
    admitted: Mutex<Vec<Weak<Context>>>,
}

struct Mapped {
    pages: BTreeSet<DeviceAddress>,
    /// The devices that may touch every page: this one, and then its peers.
    users: Vec<CUdevice>,
}

fn location(device: CUdevice) -> CUmemLocation {
    CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: device }
}

fn properties(device: CUdevice) -> CUmemAllocationProp {
    CUmemAllocationProp {
        type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        requestedHandleTypes: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
        location: location(device),
        win32HandleMetaData: null_mut(),
        allocFlags: Default::default(),
    }
}

impl Pages {
    /// `None` if the driver has no virtual memory after all, which must not keep the device closed.
    pub(super) fn size(context: &Context) -> Result<Option<usize>> {
        let least = CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        let (mut size, properties) = (0, properties(context.device));
        // SAFETY: the driver reads the properties and writes one number.
        match unsafe {
            call!(context, cuMemGetAllocationGranularity(&mut size, &properties, least))
        } {
            Err(error) if error.driver_code() == Some(status::NOT_SUPPORTED) => Ok(None),
            outcome => outcome.map(|()| (size > 0).then_some(size)),
        }
    }

    pub(super) fn new(context: Arc<Context>, page_size: usize) -> Self {
        let mapped = Mapped { pages: BTreeSet::new(), users: vec![context.device] };
        Self { context, page_size, mapped: Mutex::new(mapped), admitted: Mutex::default() }
    }

    pub(super) fn reserve(&self, bytes: usize) -> Result<DeviceAddress> {
        let mut start = 0;
        // SAFETY: the driver writes one address.
        unsafe {
            call!(self.context, cuMemAddressReserve(&mut start, bytes, self.page_size, 0, 0))
        }
        .map_err(status::blame_the_size)?;
        Ok(DeviceAddress::new(start))
    }

    /// # Safety
    /// The caller gives up a reservation of ours, in which nothing is in use.
    pub(super) unsafe fn release(&self, start: DeviceAddress, bytes: usize) {
        let mut mapped = self.mapped.lock();
        let stuck: Vec<_> = mapped.pages.extract_if(start..start.offset(bytes), |_| true).collect();
        drop(mapped);
        // SAFETY: the caller's contract.
        unsafe {
            stuck.into_iter().for_each(|page| self.unmap_quietly(page));
            self.context.dispose(|| driver::cuMemAddressFree(start.get(), bytes));
        }
    }

    /// # Safety
    /// The pages are reserved by the caller and not backed.
    pub(super) unsafe fn commit(&self, start: DeviceAddress, bytes: usize) -> Result<()> {
        let pages = (0..bytes).step_by(self.page_size).map(|offset| start.offset(offset));
        let mut backed = 0;
        // SAFETY: the caller's contract.
        let outcome =
            pages.clone().try_for_each(|page| unsafe { self.back(page) }.map(|()| backed += 1));
        let outcome = outcome.and_then(|()| {
            let mut mapped = self.mapped.lock();
            self.grant(start, bytes, &mapped.users)?;
            mapped.pages.extend(pages.clone());
            Ok(())
        });
        if outcome.is_err() {
            // SAFETY: we have just mapped these, and nobody knows of them.
            pages.take(backed).for_each(|page| unsafe { self.unmap_quietly(page) });
        }
        outcome
    }

    /// # Safety
    /// The page is the caller's, backed and idle.
    pub(super) unsafe fn decommit(&self, page: DeviceAddress) -> Result<()> {
        let mut mapped = self.mapped.lock();
        // SAFETY: the caller's contract.
        unsafe { call!(self.context, cuMemUnmap(page.get(), self.page_size)) }?;
        mapped.pages.remove(&page);
        Ok(())
    }

    /// Lets `peer` reach this device's memory directly from now on, if the hardware can. Where it
    /// cannot, the driver stages copies through the host.
    pub(super) fn admit(&self, peer: &Arc<Context>) -> Result<()> {
        if self.admitted.lock().iter().any(|known| known.as_ptr() == Arc::as_ptr(peer)) {
            return Ok(());
        }
        if self.link(peer)? {
            // That covers ordinary allocations only.
            let mut mapped = self.mapped.lock();
            if !mapped.users.contains(&peer.device) {
                let grant = |&page| self.grant(page, self.page_size, &[peer.device]);
                mapped.pages.iter().try_for_each(grant)?;
                mapped.users.push(peer.device);
            }
        }
        let mut admitted = self.admitted.lock();
        admitted.retain(|known| known.strong_count() > 0);
        admitted.push(Arc::downgrade(peer));
        Ok(())
    }

    /// Whether `peer` has a direct link to this device now.
    fn link(&self, peer: &Context) -> Result<bool> {
        let mut can = 0;
        // SAFETY: the driver writes one number.
        unsafe { call!(peer, cuDeviceCanAccessPeer(&mut can, peer.device, self.context.device)) }?;
        if can == 0 {
            return Ok(false);
        }
        // SAFETY: we hold both contexts.
        let enabled = unsafe { call!(peer, cuCtxEnablePeerAccess(self.context.handle.0, 0)) };
        enabled.map(|()| true).or_else(|error| match error.driver_code() {
            Some(status::PEER_ACCESS_ALREADY_ENABLED) => Ok(true),
            Some(status::PEER_ACCESS_UNSUPPORTED | status::TOO_MANY_PEERS) => Ok(false),
            _ => Err(error),
        })
    }

    /// # Safety
    /// The page is reserved by the caller and not backed.
    unsafe fn back(&self, page: DeviceAddress) -> Result<()> {
        let (context, size, mut storage) = (&self.context, self.page_size, 0);
        // SAFETY: the caller's contract. A mapping keeps its storage alive without the handle.
        unsafe {
            call!(context, cuMemCreate(&mut storage, size, &properties(context.device), 0))?;
            let mapped = call!(context, cuMemMap(page.get(), size, 0, storage, 0));
            context.dispose(|| driver::cuMemRelease(storage));
            mapped
        }
    }

    fn grant(&self, start: DeviceAddress, bytes: usize, users: &[CUdevice]) -> Result<()> {
        let flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access: Vec<_> =
            users.iter().map(|&user| CUmemAccessDesc { location: location(user), flags }).collect();
        // SAFETY: the driver reads that many entries, and adding access disturbs nothing.
        unsafe {
            call!(self.context, cuMemSetAccess(start.get(), bytes, access.as_ptr(), access.len()))
        }
    }

    /// # Safety
    /// The page is backed and idle.
    unsafe fn unmap_quietly(&self, page: DeviceAddress) {
        // SAFETY: the caller's contract.
        self.context.dispose(|| unsafe { driver::cuMemUnmap(page.get(), self.page_size) });
    }
}
