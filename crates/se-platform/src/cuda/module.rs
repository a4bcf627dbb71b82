//! Loaded code and its kernels.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use cust::sys::CUfunction_attribute::{
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as MAX_DYNAMIC_SHARED,
    CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES as STATIC_SHARED,
};
use cust::sys::{CUfunction, CUjit_option, CUmodule};

use super::context::{Context, Handle};
use super::driver::{self, status};
use crate::backend::{FunctionBackend, Image, ModuleBackend};
use crate::signature::PtxText;
use crate::{Code, DeviceAddress, Error, Result};

const LOG_BYTES: usize = 16 << 10;

/// Shared memory, static and dynamic together, that a block may have without opting in.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;

pub(super) struct CudaModule {
    context: Arc<Context>,
    handle: Handle<CUmodule>,
    /// `None` for a binary image.
    text: Option<Arc<PtxText>>,
    max_shared_bytes: u32,
}

impl CudaModule {
    /// # Safety
    /// A binary image is well formed.
    pub(super) unsafe fn load(
        context: &Arc<Context>,
        image: Image<'_>,
        max_shared_bytes: u32,
    ) -> Result<Self> {
        let (bytes, text) = match image {
            Image::Ptx(text) => (text.as_str().as_bytes(), Some(text.clone())),
            Image::Binary(bytes) => (bytes, None),
        };
        if bytes.is_empty() {
            return Err(Error::invalid("the module is empty"));
        }
        // Text needs a NUL after it, and a binary's headers need alignment.
        let mut padded = vec![0u64; bytes.len() / size_of::<u64>() + 1];
        bytemuck::cast_slice_mut(&mut padded)[..bytes.len()].copy_from_slice(bytes);

        let mut log = vec![0u8; LOG_BYTES + 1];
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values: [*mut c_void; 2] =
            [log.as_mut_ptr().cast(), without_provenance_mut(LOG_BYTES)];
        let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
        let (mut handle, image) = (null_mut(), padded.as_ptr().cast());
        // SAFETY: the image is terminated or vouched for, and the log has the size given.
        unsafe { call!(context, cuModuleLoadDataEx(&mut handle, image, 2, options, values)) }
            .map_err(|error| with_log(error, &log))?;
        Ok(Self { context: context.clone(), handle: Handle(handle), text, max_shared_bytes })
    }

    /// `None` if the driver cannot tell.
    fn ask_signature(&self, function: CUfunction) -> Result<Option<Vec<usize>>> {
        let mut sizes = Vec::new();
        loop {
            let (index, mut offset, mut size) = (sizes.len(), 0, 0);
            // SAFETY: the handle is live, and the driver writes two numbers.
            let ask =
                || unsafe { driver::cuFuncGetParamInfo(function, index, &mut offset, &mut size) };
            match self.context.status_of(ask) {
                status::SUCCESS => sizes.push(size),
                status::INVALID_VALUE => return Ok(Some(sizes)),
                status::NOT_SUPPORTED | status::CALL_REQUIRES_NEWER_DRIVER => return Ok(None),
                failure => return Err(self.context.health.error("cuFuncGetParamInfo", failure)),
            }
        }
    }
}

fn with_log(error: Error, log: &[u8]) -> Error {
    let log = CStr::from_bytes_until_nul(log).unwrap_or_default().to_string_lossy();
    let lines: Vec<_> = log.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    match error.driver_code() {
        Some(number) if !status::is_fatal(number) && !lines.is_empty() => {
            Error::new(error.code(), format!("{error}: {}", lines.join("; ")))
                .with_driver_code(number)
        }
        _ => error,
    }
}

/// Runs `find` with the name as a C string, and says what was missing if anything was.
fn look_up(what: &str, name: &str, find: impl FnOnce(&CStr) -> Result<()>) -> Result<()> {
    let missing = format!("the module has no {what} named {name:?}");
    let name = CString::new(name).map_err(|_| Error::new(Code::NotFound, &missing))?;
    find(&name).map_err(|error| match error.code() {
        Code::NotFound => error.context(missing),
        _ => error,
    })
}

impl ModuleBackend for CudaModule {
    fn function(&self, name: &str) -> Result<Box<dyn FunctionBackend>> {
        let (context, mut handle, mut static_bytes) = (&self.context, null_mut(), 0);
        // SAFETY: the module is live, and the driver writes one handle.
        look_up("kernel", name, |name| unsafe {
            call!(context, cuModuleGetFunction(&mut handle, self.handle.0, name.as_ptr()))
        })?;
        // SAFETY: the function is live, and the driver writes one number.
        unsafe { call!(context, cuFuncGetAttribute(&mut static_bytes, STATIC_SHARED, handle)) }?;
        let parameter_sizes = match self.text.as_ref().and_then(|it| it.parameter_sizes(name)) {
            Some(sizes) => Some(sizes),
            None => self.ask_signature(handle)?,
        };
        let dynamic = |total: u32| total.saturating_sub(static_bytes.cast_unsigned());
        Ok(Box::new(CudaFunction {
            context: context.clone(),
            handle: Handle(handle),
            parameter_sizes,
            allowed_shared: AtomicU32::new(dynamic(DEFAULT_SHARED_BYTES)),
            max_shared: dynamic(self.max_shared_bytes),
        }))
    }

    fn global(&self, name: &str) -> Result<(DeviceAddress, usize)> {
        let (module, mut address, mut bytes) = (self.handle.0, 0, 0);
        // SAFETY: the module is live, and the driver writes two numbers.
        look_up("global", name, |name| unsafe {
            call!(
                self.context,
                cuModuleGetGlobal_v2(&mut address, &mut bytes, module, name.as_ptr())
            )
        })?;
        Ok((DeviceAddress::new(address), bytes))
    }
}

impl Drop for CudaModule {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and whoever launched its kernels kept it until they had run.
        self.context.dispose(|| unsafe { driver::cuModuleUnload(self.handle.0) });
    }
}

pub(super) struct CudaFunction {
    context: Arc<Context>,
    pub(super) handle: Handle<CUfunction>,
    parameter_sizes: Option<Vec<usize>>,
    /// Dynamic shared bytes that the driver allows now, and that it can be asked to.
    allowed_shared: AtomicU32,
    max_shared: u32,
}

impl CudaFunction {
    pub(super) fn allow_shared(&self, bytes: u32) -> Result<()> {
        if bytes <= self.allowed_shared.load(Ordering::Acquire) {
            Ok(())
        } else {
            self.opt_in(bytes)
        }
    }

    /// Asks for the most at once, so that no thread can lower what another has raised.
    #[cold]
    fn opt_in(&self, bytes: u32) -> Result<()> {
        let most = self.max_shared;
        if bytes > most {
            return Err(Error::invalid(format_args!(
                "{bytes} bytes of dynamic shared memory do not fit: this kernel can have {most}"
            )));
        }
        // SAFETY: the handle is live.
        unsafe {
            call!(
                self.context,
                cuFuncSetAttribute(self.handle.0, MAX_DYNAMIC_SHARED, most as c_int)
            )
        }?;
        self.allowed_shared.store(most, Ordering::Release);
        Ok(())
    }
}

impl FunctionBackend for CudaFunction {
    fn parameter_sizes(&self) -> Option<Vec<usize>> {
        self.parameter_sizes.clone()
    }

    fn max_active_blocks(&self, block_threads: u32, shared_bytes: u32) -> Result<u32> {
        self.allow_shared(shared_bytes)?;
        let (mut blocks, function, shared) = (0, self.handle.0, shared_bytes as usize);
        let threads = block_threads.try_into().unwrap_or(c_int::MAX);
        // SAFETY: the handle is live, and the driver writes one number.
        unsafe {
            call!(
                self.context,
                cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut blocks, function, threads, shared)
            )
        }?;
        Ok(blocks.cast_unsigned())
    }

    fn suggested_block_size(&self, shared_bytes: u32) -> Result<u32> {
        self.allow_shared(shared_bytes)?;
        let (mut grid, mut block, function, shared) = (0, 0, self.handle.0, shared_bytes as usize);
        // SAFETY: the handle is live, and the driver writes two numbers.
        unsafe {
            call!(
                self.context,
                cuOccupancyMaxPotentialBlockSize(&mut grid, &mut block, function, None, shared, 0)
            )
        }?;
        Ok(block.cast_unsigned())
    }
}
