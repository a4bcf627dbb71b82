//! Filling memory with a value.

use super::call::{Call, Via, enter};
use super::transfer::Site;
use crate::checker::Access;
use crate::code::{Code, Result, valid};
use crate::engine::{Task, Work};
use crate::handle::Handle;
use crate::memory::Rows;
use crate::params::CUDA_MEMSET_NODE_PARAMS;

impl Call<'_> {
    /// `None` if there is nothing to fill.
    pub(super) fn fill_work(
        &mut self,
        site: Site,
        fill: CUDA_MEMSET_NODE_PARAMS,
    ) -> Result<Option<Work>> {
        let CUDA_MEMSET_NODE_PARAMS { dst, pitch, value, elementSize, width, height } = fill;
        let size = u64::from(elementSize);
        valid([1, 2, 4].contains(&size) && (height <= 1 || pitch.is_multiple_of(size)))?;
        if !dst.is_multiple_of(size) {
            let what = format_args!("{dst:#x} is not aligned to {size} bytes");
            return Err(self.violation(Code::INVALID_VALUE, what));
        }
        if width == 0 || height == 0 {
            return Ok(None);
        }
        let rows = Rows::new(dst, [width.saturating_mul(size), height, 1], [pitch, 0])?;
        let pattern = std::array::from_fn(|at| value.to_le_bytes()[at % size as usize]);
        Ok(Some(Work::Fill(self.span_of_rows(site, rows, Access::Write)?, pattern)))
    }
}

/// `stream` is `None` for the functions without `Async` in their names.
fn fill<T: Into<u32>>(
    name: &'static str,
    dst: u64,
    value: T,
    [width, height, pitch]: [u64; 3],
    stream: Option<Handle>,
) -> Code {
    let (value, elementSize) = (value.into(), size_of::<T>() as u32);
    let fill = CUDA_MEMSET_NODE_PARAMS { dst, pitch, value, elementSize, width, height };
    let handle = stream.unwrap_or(Handle::NULL);
    enter(name, Via::Handle(handle), |call| {
        let name = call.name;
        call.current()?;
        let queue = call.stream(handle)?;
        let site = call.site(queue);
        let Some(work) = call.fill_work(site, fill)? else { return Ok(()) };
        if call.streams[&queue].capture.is_some() {
            return call.capture(queue, name, Task::Fill(work, fill));
        }
        let completes = stream.is_none() && !work.stays_on_device();
        let mark = call.enqueue(queue, name.into(), work, None);
        call.throttle(queue);
        if completes { call.synchronize(site.device, &[mark]) } else { Ok(()) }
    })
}

pub extern "C" fn cuMemsetD8_v2(address: u64, value: u8, count: u64) -> Code {
    fill("cuMemsetD8", address, value, [count, 1, 0], None)
}

pub extern "C" fn cuMemsetD8Async(address: u64, value: u8, count: u64, stream: Handle) -> Code {
    fill("cuMemsetD8Async", address, value, [count, 1, 0], Some(stream))
}

pub extern "C" fn cuMemsetD2D8_v2(at: u64, pitch: u64, value: u8, width: u64, rows: u64) -> Code {
    fill("cuMemsetD2D8", at, value, [width, rows, pitch], None)
}

pub extern "C" fn cuMemsetD2D8Async(
    at: u64,
    pitch: u64,
    value: u8,
    width: u64,
    rows: u64,
    stream: Handle,
) -> Code {
    fill("cuMemsetD2D8Async", at, value, [width, rows, pitch], Some(stream))
}

pub extern "C" fn cuMemsetD16_v2(address: u64, value: u16, count: u64) -> Code {
    fill("cuMemsetD16", address, value, [count, 1, 0], None)
}

pub extern "C" fn cuMemsetD16Async(address: u64, value: u16, count: u64, stream: Handle) -> Code {
    fill("cuMemsetD16Async", address, value, [count, 1, 0], Some(stream))
}

pub extern "C" fn cuMemsetD2D16_v2(at: u64, pitch: u64, value: u16, width: u64, rows: u64) -> Code {
    fill("cuMemsetD2D16", at, value, [width, rows, pitch], None)
}

pub extern "C" fn cuMemsetD2D16Async(
    at: u64,
    pitch: u64,
    value: u16,
    width: u64,
    rows: u64,
    stream: Handle,
) -> Code {
    fill("cuMemsetD2D16Async", at, value, [width, rows, pitch], Some(stream))
}

pub extern "C" fn cuMemsetD32_v2(address: u64, value: u32, count: u64) -> Code {
    fill("cuMemsetD32", address, value, [count, 1, 0], None)
}

pub extern "C" fn cuMemsetD32Async(address: u64, value: u32, count: u64, stream: Handle) -> Code {
    fill("cuMemsetD32Async", address, value, [count, 1, 0], Some(stream))
}

pub extern "C" fn cuMemsetD2D32_v2(at: u64, pitch: u64, value: u32, width: u64, rows: u64) -> Code {
    fill("cuMemsetD2D32", at, value, [width, rows, pitch], None)
}

pub extern "C" fn cuMemsetD2D32Async(
    at: u64,
    pitch: u64,
    value: u32,
    width: u64,
    rows: u64,
    stream: Handle,
) -> Code {
    fill("cuMemsetD2D32Async", at, value, [width, rows, pitch], Some(stream))
}
