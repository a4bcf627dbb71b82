//! Virtual memory, and letting other GPUs at a device's memory.

use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::{Arc, Weak};

use cust::sys::{
    CUdevice, CUdevice_attribute, CUmemAccess_flags, CUmemAccessDesc,
    CUmemAllocationGranularity_flags, CUmemAllocationHandleType, CUmemAllocationProp,
    CUmemAllocationType, CUmemGenericAllocationHandle, CUmemLocation, CUmemLocationType,
};
use parking_lot::Mutex;

use super::context::Context;
use super::driver::{self, status};
use crate::{Code, DeviceAddress, Error, Result};

pub(super) struct Pages {
    context: Arc<Context>,
    /// 0 if the device has no virtual memory.
    page_size: usize,
    mapped: Mutex<Mapped>,
    /// The peers that [`Self::admit`] has dealt with. Apart from `mapped`, which is held for long.
    admitted: Mutex<Vec<Weak<Context>>>,
}

struct Mapped {
    mappings: BTreeMap<DeviceAddress, Mapping>,
    /// The devices that may touch every page: this one, and then its peers.
    users: Vec<CUdevice>,
    /// What to ask for, best first. Once one has worked, it is the only one.
    choices: Vec<Sharing>,
    has_worked: bool,
}

/// One physical allocation, mapped whole. Only a whole mapping can be undone.
struct Mapping {
    bytes: usize,
    /// Kept, since other libraries ask for it by address in order to export the memory.
    handle: CUmemGenericAllocationHandle,
}

/// What lets NCCL, UCX and other processes register or import memory. It is fixed at creation.
#[derive(Clone, Copy)]
struct Sharing {
    rdma: bool,
    file_descriptor: bool,
}

fn location(device: CUdevice) -> CUmemLocation {
    CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: device }
}

fn properties(device: CUdevice, sharing: Sharing) -> CUmemAllocationProp {
    let mut properties = CUmemAllocationProp {
        type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        requestedHandleTypes: match sharing.file_descriptor {
            true => CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
            false => CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
        },
        location: location(device),
        win32HandleMetaData: null_mut(),
        allocFlags: Default::default(),
    };
    properties.allocFlags.gpuDirectRDMACapable = sharing.rdma.into();
    properties
}

/// For an error from taking memory. Under WSL2 a full device answers "not ready", and memory that the
/// operating system withholds is an error of its own.
pub(super) fn recognise_exhaustion(error: Error) -> Error {
    match error.driver_code() {
        Some(status::NOT_READY | status::OPERATING_SYSTEM) => {
            with_code(Code::ResourceExhausted, error)
        }
        _ => error,
    }
}

fn with_code(code: Code, error: Error) -> Error {
    error.driver_code().into_iter().fold(Error::new(code, error), Error::with_driver_code)
}

/// Whether the driver will not do this for this device, now or later.
fn is_refusal(error: &Error) -> bool {
    matches!(
        error.driver_code(),
        Some(status::NOT_SUPPORTED | status::NOT_PERMITTED | status::INVALID_DEVICE)
    )
}

impl Pages {
    /// A driver that has no virtual memory after all must not keep the device closed.
    pub(super) fn new(context: Arc<Context>) -> Result<Self> {
        use CUdevice_attribute::*;
        let has = |attribute| {
            let mut value = 0;
            // SAFETY: the driver writes one number.
            unsafe { call!(context, cuDeviceGetAttribute(&mut value, attribute, context.device)) }
                .map(|()| value != 0)
        };
        let mut choices = Vec::new();
        if has(CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED)? {
            let has_rdma = has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)?;
            let has_descriptors =
                has(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)?;
            for (rdma, file_descriptor) in
                [(true, true), (false, true), (true, false), (false, false)]
            {
                if (has_rdma || !rdma) && (has_descriptors || !file_descriptor) {
                    choices.push(Sharing { rdma, file_descriptor });
                }
            }
        }
        let granularity = |&sharing: &Sharing| {
            let least = CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
            let (mut size, properties) = (0, properties(context.device, sharing));
            // SAFETY: the driver reads the properties and writes one number.
            unsafe { call!(context, cuMemGetAllocationGranularity(&mut size, &properties, least)) }
                .map(|()| size)
        };
        // It depends on the properties, and a page must suit whichever are granted.
        let page_size = match choices.last().map(granularity) {
            Some(Ok(plain)) => plain.max(granularity(&choices[0]).unwrap_or(0)),
            Some(Err(error)) if !is_refusal(&error) => return Err(error),
            _ => 0,
        };
        let users = vec![context.device];
        let mapped = Mapped { mappings: BTreeMap::new(), users, choices, has_worked: false };
        Ok(Self { context, page_size, mapped: Mutex::new(mapped), admitted: Mutex::default() })
    }

    pub(super) fn page_size(&self) -> Option<usize> {
        Some(self.page_size).filter(|&size| size > 0)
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
        let range = start..start.offset(bytes);
        let stuck: Vec<_> = self.mapped.lock().mappings.extract_if(range, |_, _| true).collect();
        // SAFETY: the caller's contract.
        unsafe {
            stuck.into_iter().for_each(|mapping| self.unmap_quietly(mapping));
            self.context.dispose(|| driver::cuMemAddressFree(start.get(), bytes));
        }
    }

    /// # Safety
    /// The pages are reserved by the caller and not backed.
    pub(super) unsafe fn commit(
        &self,
        start: DeviceAddress,
        bytes: usize,
        mapping_bytes: usize,
    ) -> Result<()> {
        let mut mapped = self.mapped.lock();
        let mut outcome = Ok(());
        // A driver may advertise more than it has, and say so with any code from any of the calls.
        for sharing in mapped.choices.clone() {
            let mut made = Vec::new();
            // SAFETY: the caller's contract.
            outcome = unsafe { self.map(start, bytes, mapping_bytes, sharing, &mut made) }
                .and_then(|()| self.grant_to_all(start, bytes, &mut mapped.users))
                .map_err(recognise_exhaustion);
            let Err(error) = &outcome else {
                mapped.mappings.extend(made);
                (mapped.choices, mapped.has_worked) = (vec![sharing], true);
                break;
            };
            // SAFETY: we have just mapped these, and nobody knows of them.
            made.into_iter().for_each(|mapping| unsafe { self.unmap_quietly(mapping) });
            if error.code() == Code::ResourceExhausted || self.context.health.loss().is_some() {
                return outcome;
            }
        }
        outcome.map_err(|error| match is_refusal(&error) || !mapped.has_worked {
            true => with_code(Code::Unimplemented, error),
            false => error,
        })
    }

    /// # Safety
    /// The mapping is the caller's, and idle.
    pub(super) unsafe fn decommit(&self, start: DeviceAddress, bytes: usize) -> Result<()> {
        let mut mapped = self.mapped.lock();
        // SAFETY: the caller's contract, and the handle is released once.
        unsafe {
            call!(self.context, cuMemUnmap(start.get(), bytes))?;
            if let Some(mapping) = mapped.mappings.remove(&start) {
                self.context.dispose(|| driver::cuMemRelease(mapping.handle));
            }
        }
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
                let grant =
                    |(&start, it): (_, &Mapping)| self.grant(start, it.bytes, &[peer.device]);
                match mapped.mappings.iter().try_for_each(grant) {
                    Ok(()) => mapped.users.push(peer.device),
                    Err(error) if is_refusal(&error) => {}
                    Err(error) => return Err(error),
                }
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
        let enable = || unsafe { driver::cuCtxEnablePeerAccess(self.context.handle.0, 0) };
        let enabled = peer.call_across(&self.context, "cuCtxEnablePeerAccess", enable);
        enabled.map(|()| true).or_else(|error| match error.driver_code() {
            Some(status::PEER_ACCESS_ALREADY_ENABLED) => Ok(true),
            Some(status::PEER_ACCESS_UNSUPPORTED | status::TOO_MANY_PEERS) => Ok(false),
            _ => Err(error),
        })
    }

    /// Adds each mapping to `made`, also if a later one fails.
    ///
    /// # Safety
    /// The pages are reserved by the caller and not backed.
    unsafe fn map(
        &self,
        start: DeviceAddress,
        bytes: usize,
        mapping_bytes: usize,
        sharing: Sharing,
        made: &mut Vec<(DeviceAddress, Mapping)>,
    ) -> Result<()> {
        let (context, properties) = (&self.context, properties(self.context.device, sharing));
        let mut map_one = |offset: usize| {
            let (address, bytes, mut handle) =
                (start.offset(offset), mapping_bytes.min(bytes - offset), 0);
            // SAFETY: the caller's contract, and the driver writes one handle.
            unsafe {
                context.check(
                    "cuMemCreate",
                    driver::cuMemCreate(&mut handle, bytes, &properties, 0),
                )?;
                context
                    .check("cuMemMap", driver::cuMemMap(address.get(), bytes, 0, handle, 0))
                    .inspect_err(|_| context.dispose(|| driver::cuMemRelease(handle)))?;
            }
            made.push((address, Mapping { bytes, handle }));
            Ok(())
        };
        // The context is made current once for all of them.
        let mut outcome = Ok(());
        context.call("cuCtxSetCurrent", || {
            outcome = (0..bytes).step_by(mapping_bytes).try_for_each(&mut map_one);
            status::SUCCESS
        })?;
        outcome
    }

    /// A peer that is refused goes without, and the driver stages its copies.
    fn grant_to_all(
        &self,
        start: DeviceAddress,
        bytes: usize,
        users: &mut Vec<CUdevice>,
    ) -> Result<()> {
        match self.grant(start, bytes, users) {
            Err(error) if is_refusal(&error) && users.len() > 1 => {
                self.grant(start, bytes, &users[..1])?;
                users.retain(|&user| {
                    user == self.context.device || self.grant(start, bytes, &[user]).is_ok()
                });
                Ok(())
            }
            outcome => outcome,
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
    /// The mapping is idle, and is given up.
    unsafe fn unmap_quietly(&self, (start, Mapping { bytes, handle }): (DeviceAddress, Mapping)) {
        // SAFETY: the caller's contract.
        unsafe {
            self.context.dispose(|| driver::cuMemUnmap(start.get(), bytes));
            self.context.dispose(|| driver::cuMemRelease(handle));
        }
    }
}
