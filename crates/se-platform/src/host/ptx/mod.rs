//! PTX modules on the host platform, which `ptx-vm` runs.

mod launch;
mod memory;
mod variables;

use std::sync::Arc;

use ptx_vm::{ParseError, ParseErrorKind};

pub(super) use self::launch::PtxLaunch;
use self::variables::Variables;
use crate::backend::{FunctionBackend, ModuleBackend};
use crate::{Code, DeviceAddress, DeviceDescription, Error, LaunchDims, Result};

pub(super) struct PtxModule {
    code: ptx_vm::Module,
    variables: Arc<Variables>,
    device: DeviceDescription,
}

impl PtxModule {
    pub(super) fn load(text: &str, device: DeviceDescription) -> Result<Self> {
        let code = ptx_vm::Module::parse(text).map_err(refusal)?;
        Ok(Self { variables: Arc::new(Variables::allocate(code.variables())?), code, device })
    }
}

fn refusal(error: ParseError) -> Error {
    match error.kind() {
        ParseErrorKind::Unsupported => Error::wrap(Code::Unimplemented, error),
        _ => Error::wrap(Code::InvalidArgument, error),
    }
}

fn missing(what: &str, name: &str) -> Error {
    Error::new(Code::NotFound, format_args!("the module has no {what} named {name:?}"))
}

impl ModuleBackend for PtxModule {
    fn function(&self, name: &str) -> Result<Box<dyn FunctionBackend>> {
        let code = self.code.kernel(name).ok_or_else(|| missing("kernel", name))?.clone();
        if let Some(error) = code.unsupported() {
            let doing = format_args!("the host platform cannot run kernel `{name}`");
            return Err(refusal(error.clone()).context(doing));
        }
        let DeviceDescription { max_block_threads, max_shared_bytes, .. } = self.device;
        Ok(Box::new(PtxFunction {
            max_threads: code.max_threads_per_block().unwrap_or(u32::MAX).min(max_block_threads),
            max_shared: max_shared_bytes.saturating_sub(code.static_shared_bytes() as u32),
            variables: self.variables.clone(),
            code,
        }))
    }

    fn global(&self, name: &str) -> Result<(DeviceAddress, usize)> {
        let index = self.code.variables().iter().position(|variable| variable.name() == name);
        let region = self.variables.regions[index.ok_or_else(|| missing("global", name))?];
        Ok((region.start, region.bytes))
    }
}

#[derive(Clone)]
pub(super) struct PtxFunction {
    code: ptx_vm::Kernel,
    variables: Arc<Variables>,
    max_threads: u32,
    /// Of dynamic shared memory.
    max_shared: u32,
}

impl PtxFunction {
    /// Refuses what a driver would, so that it does not fail the stream later.
    fn check(&self, dims: &LaunchDims) -> Result<()> {
        let (block, most) = (dims.block, self.max_threads);
        match self.code.required_block() {
            Some(required) if required != block => Err(Error::invalid(format_args!(
                "the block is {block:?}, but this kernel's must be {required:?}"
            ))),
            _ if block.iter().product::<u32>() > most => Err(Error::invalid(format_args!(
                "the block is {block:?}, but this kernel can have {most} threads"
            ))),
            _ => self.check_shared(dims.shared_bytes),
        }
    }

    fn check_shared(&self, bytes: u32) -> Result<()> {
        match self.max_shared {
            most if bytes > most => Err(Error::invalid(format_args!(
                "{bytes} bytes of dynamic shared memory do not fit: this kernel can have {most}"
            ))),
            _ => Ok(()),
        }
    }
}

impl FunctionBackend for PtxFunction {
    fn parameter_sizes(&self) -> Option<Vec<usize>> {
        Some(self.code.params().iter().map(ptx_vm::Param::size).collect())
    }

    fn max_active_blocks(&self, block_threads: u32, shared_bytes: u32) -> Result<u32> {
        self.check_shared(shared_bytes).map(|()| u32::from(block_threads <= self.max_threads))
    }

    fn suggested_block_size(&self, shared_bytes: u32) -> Result<u32> {
        let required = self.code.required_block().map(|block| block.iter().product());
        self.check_shared(shared_bytes).map(|()| required.unwrap_or(self.max_threads.min(256)))
    }
}
