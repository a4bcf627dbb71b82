//! What the driver knows about an address.

use super::call::{Call, Via, enter};
use super::header::*;
use super::pointer::{In, Out};
use crate::code::{Code, Result, valid};
use crate::memory::Class;

impl Call<'_> {
    /// Writes an attribute, or its default where the address has none. Says which it was.
    fn put_pointer_attribute(
        &mut self,
        value: Out<u64>,
        attribute: u32,
        address: u64,
    ) -> Result<bool> {
        let region = self.memory.live_at(address);
        let (found, is_wide) = match attribute {
            CU_POINTER_ATTRIBUTE_CONTEXT => (region.map(|it| it.context.0), true),
            CU_POINTER_ATTRIBUTE_DEVICE_POINTER => (region.map(|_| address), true),
            CU_POINTER_ATTRIBUTE_HOST_POINTER => {
                (region.filter(|it| it.is_host()).map(|_| address), true)
            }
            CU_POINTER_ATTRIBUTE_BUFFER_ID => (region.map(|it| it.storage.key), true),
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR | CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR => {
                (region.map(|it| it.start), true)
            }
            CU_POINTER_ATTRIBUTE_RANGE_SIZE | CU_POINTER_ATTRIBUTE_MAPPING_SIZE => {
                (region.map(|it| it.len), true)
            }
            CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE => {
                (region.map(|it| if let Class::Pooled(pool) = it.class { pool.0 } else { 0 }), true)
            }
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE => {
                let is_host = region.map(|it| it.is_host() && !it.is_managed());
                let sort =
                    |is_host| if is_host { CU_MEMORYTYPE_HOST } else { CU_MEMORYTYPE_DEVICE };
                (is_host.map(sort).map(u64::from), false)
            }
            CU_POINTER_ATTRIBUTE_IS_MANAGED => (region.map(|it| it.is_managed().into()), false),
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => {
                let ordinal = region.map_or(CU_DEVICE_INVALID, |it| self.ordinal_of(it.device));
                return value.cast().put(ordinal).map(|()| region.is_some());
            }
            _ => return Err(self.lacks(format_args!("pointer attribute {attribute}"))),
        };
        let number = found.unwrap_or(0);
        if is_wide { value.put(number) } else { value.cast().put(number as u32) }?;
        Ok(found.is_some())
    }
}

pub extern "C" fn cuPointerGetAttribute(value: Out<u64>, attribute: u32, address: u64) -> Code {
    enter("cuPointerGetAttribute", Via::Address(address), |call| {
        valid(call.put_pointer_attribute(value, attribute, address)?)
    })
}

pub extern "C" fn cuPointerGetAttributes(
    count: u32,
    attributes: In<u32>,
    values: In<Out<u64>>,
    address: u64,
) -> Code {
    enter("cuPointerGetAttributes", Via::Address(address), |call| {
        (0..count as usize).try_for_each(|at| {
            let value = values.at(at)?;
            call.put_pointer_attribute(value, attributes.at(at)?, address).map(drop)
        })
    })
}
