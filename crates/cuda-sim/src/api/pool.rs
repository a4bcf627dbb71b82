//! Stream-ordered memory and its pools.

use std::sync::Arc;

use super::call::{Call, Via, enter};
use super::header::*;
use super::memory::ALIGNMENT;
use super::pointer::{In, Out};
use crate::code::{Code, Result, valid};
use crate::engine::{Pool, Work};
use crate::handle::Handle;
use crate::memory::{Class, Region, Storage};

impl Call<'_> {
    fn pool(&mut self, handle: Handle) -> Result<&mut Pool> {
        if self.pools.get(&handle).is_none_or(|pool| pool.destroyed) {
            return Err(self.stale("memory pool", handle));
        }
        self.pools.get_mut(&handle).ok_or(Code::INVALID_HANDLE)
    }

    fn allocate_in_order(
        &mut self,
        address: Out<u64>,
        bytes: u64,
        pool: Option<Handle>,
        stream: Handle,
    ) -> Result {
        let stream = self.stream(stream)?;
        let handle = pool.unwrap_or(self.devices[self.streams[&stream].device].current_pool);
        let device = self.pool(handle)?.device;
        address.put(0)?;
        if bytes == 0 {
            return Ok(());
        }
        if bytes > self.world.options.memory {
            return Err(Code::OUT_OF_MEMORY);
        }
        if self.streams[&stream].capture.is_some() {
            let (name, (graph, _)) = (self.name, self.capture_tail(stream)?);
            let (start, task) = self.allocation_task(graph, device, bytes)?;
            return self.capture(stream, name, task).and_then(|()| address.put(start));
        }
        let (start, storage) = (self.memory.addresses(bytes, ALIGNMENT)?, Storage::device(bytes)?);
        let pool = self.pool(handle)?;
        if pool.reserved - pool.used < bytes {
            self.trim_pools(|other, _| (other == handle).then_some(0));
            self.charge(device, bytes)?;
            self.pool(handle)?.reserved += bytes;
        }
        let pool = self.pool(handle)?;
        pool.used += bytes;
        pool.used_peak = pool.used_peak.max(pool.used);
        pool.reserved_peak = pool.reserved_peak.max(pool.reserved);

        let region = Region::new(start, Arc::new(storage), Class::Pooled(handle), self.name);
        let region = self.memory.insert(Region { device, ..region });
        address.put(start)?;
        self.queue(stream, Work::Allocate(region))
    }
}

pub extern "C" fn cuMemAllocAsync(address: Out<u64>, bytes: u64, stream: Handle) -> Code {
    enter("cuMemAllocAsync", Via::Handle(stream), |call| {
        call.allocate_in_order(address, bytes, None, stream)
    })
}

pub extern "C" fn cuMemAllocFromPoolAsync(
    address: Out<u64>,
    bytes: u64,
    pool: Handle,
    stream: Handle,
) -> Code {
    enter("cuMemAllocFromPoolAsync", Via::Handle(stream), |call| {
        call.allocate_in_order(address, bytes, Some(pool), stream)
    })
}

pub extern "C" fn cuMemFreeAsync(address: u64, stream: Handle) -> Code {
    enter("cuMemFreeAsync", Via::Handle(stream), |call| {
        let stream = call.stream(stream)?;
        if address == 0 {
            return Ok(());
        }
        if call.streams[&stream].capture.is_some() {
            let (name, (graph, _)) = (call.name, call.capture_tail(stream)?);
            let task = call.free_task(graph, address)?;
            return call.capture(stream, name, task);
        }
        if let Some(region) = call.release_graph_memory(address)? {
            call.queue(stream, Work::Free(region))?;
            call.drop_unused_graph_allocations();
            return Ok(());
        }
        let region =
            call.allocation(address, |class| matches!(class, Class::Device | Class::Pooled(_)))?;
        call.refund(&region);
        call.queue(stream, Work::Free(region))
    })
}

pub extern "C" fn cuDeviceGetDefaultMemPool(pool: Out<Handle>, device: i32) -> Code {
    enter("cuDeviceGetDefaultMemPool", Via::Device(device), |call| {
        pool.put(call.devices[call.device(device)?].default_pool)
    })
}

pub extern "C" fn cuDeviceGetMemPool(pool: Out<Handle>, device: i32) -> Code {
    enter("cuDeviceGetMemPool", Via::Device(device), |call| {
        pool.put(call.devices[call.device(device)?].current_pool)
    })
}

pub extern "C" fn cuDeviceSetMemPool(device: i32, pool: Handle) -> Code {
    enter("cuDeviceSetMemPool", Via::Device(device), |call| {
        let device = call.device(device)?;
        valid(call.pool(pool)?.device == device)?;
        call.devices[device].current_pool = pool;
        Ok(())
    })
}

pub extern "C" fn cuMemPoolCreate(pool: Out<Handle>, properties: In<CUmemPoolProps>) -> Code {
    let via = properties.get().map_or(Via::Anything, |properties| properties.location.via());
    enter("cuMemPoolCreate", via, |call| {
        let properties = properties.get()?;
        valid(properties.allocType == CU_MEM_ALLOCATION_TYPE_PINNED)?;
        if properties.handleTypes != CU_MEM_HANDLE_TYPE_NONE {
            return Err(call.lacks("pools that are shared with other processes"));
        }
        let (device, handle) = (properties.location.device(call)?, call.new_handle());
        pool.put(handle)?;
        call.pools.insert(handle, Pool { device, ..Pool::default() });
        Ok(())
    })
}

pub extern "C" fn cuMemPoolDestroy(pool: Handle) -> Code {
    enter("cuMemPoolDestroy", Via::Handle(pool), |call| {
        let index = call.pool(pool)?.device;
        let device = &mut call.devices[index];
        valid(device.default_pool != pool)?;
        if device.current_pool == pool {
            device.current_pool = device.default_pool;
        }
        call.pool(pool)?.destroyed = true;
        call.trim_pools(|_, _| None);
        Ok(())
    })
}

pub extern "C" fn cuMemPoolTrimTo(pool: Handle, keep: u64) -> Code {
    enter("cuMemPoolTrimTo", Via::Handle(pool), |call| {
        call.pool(pool)?;
        call.trim_pools(|other, _| (other == pool).then_some(keep));
        Ok(())
    })
}

pub extern "C" fn cuMemPoolGetAttribute(pool: Handle, attribute: u32, value: Out<u64>) -> Code {
    enter("cuMemPoolGetAttribute", Via::Handle(pool), |call| {
        let pool = call.pool(pool)?;
        value.put(match attribute {
            CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => pool.release_threshold,
            CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT => pool.reserved,
            CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH => pool.reserved_peak,
            CU_MEMPOOL_ATTR_USED_MEM_CURRENT => pool.used,
            CU_MEMPOOL_ATTR_USED_MEM_HIGH => pool.used_peak,
            _ => return Err(call.lacks(format_args!("pool attribute {attribute}"))),
        })
    })
}

pub extern "C" fn cuMemPoolSetAttribute(pool: Handle, attribute: u32, value: In<u64>) -> Code {
    enter("cuMemPoolSetAttribute", Via::Handle(pool), |call| {
        let pool = call.pool(pool)?;
        match attribute {
            CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => pool.release_threshold = value.get()?,
            CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH if value.get()? == 0 => {
                pool.reserved_peak = pool.reserved
            }
            CU_MEMPOOL_ATTR_USED_MEM_HIGH if value.get()? == 0 => pool.used_peak = pool.used,
            CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT..=CU_MEMPOOL_ATTR_USED_MEM_HIGH => {
                return Err(Code::INVALID_VALUE);
            }
            _ => return Err(call.lacks(format_args!("pool attribute {attribute}"))),
        }
        Ok(())
    })
}
