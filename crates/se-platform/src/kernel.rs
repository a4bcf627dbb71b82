//! Something to launch, and the checks on its arguments.

use std::fmt;
use std::sync::Arc;

use crate::backend::FunctionBackend;
use crate::host::HostBody;
use crate::{Error, LaunchDims, Module, PlatformKind, RawArguments, Result, StreamExecutor};

/// A kernel from a [`Module`], or a [`HostKernel`](crate::HostKernel). Clones share it.
#[derive(Clone)]
pub struct Kernel(Arc<Named>);

struct Named {
    name: String,
    body: Body,
}

pub(crate) enum Body {
    Host(HostBody),
    Loaded { function: Box<dyn FunctionBackend>, module: Module, parameter_sizes: Vec<usize> },
}

impl Kernel {
    pub(crate) fn new(name: String, body: Body) -> Self {
        Self(Arc::new(Named { name, body }))
    }

    pub(crate) fn loaded(
        name: &str,
        module: Module,
        function: Box<dyn FunctionBackend>,
        parameter_sizes: Vec<usize>,
    ) -> Self {
        Self::new(name.into(), Body::Loaded { function, module, parameter_sizes })
    }

    #[inline]
    pub(crate) fn body(&self) -> &Body {
        &self.0.body
    }

    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The module that holds its code, unless it is a host kernel.
    #[inline]
    pub fn module(&self) -> Option<&Module> {
        match self.body() {
            Body::Host(_) => None,
            Body::Loaded { module, .. } => Some(module),
        }
    }

    /// How many blocks of this size one multiprocessor runs at once. For a host kernel, 1.
    ///
    /// # Errors
    /// The driver's.
    pub fn max_active_blocks(&self, block_threads: u32, shared_bytes: u32) -> Result<u32> {
        match self.body() {
            Body::Host(_) => Ok(1),
            Body::Loaded { function, .. } => {
                function.max_active_blocks(block_threads, shared_bytes)
            }
        }
    }

    /// The block size that gives the best occupancy. For a host kernel, 1.
    ///
    /// # Errors
    /// The driver's.
    pub fn suggested_block_size(&self, shared_bytes: u32) -> Result<u32> {
        match self.body() {
            Body::Host(_) => Ok(1),
            Body::Loaded { function, .. } => function.suggested_block_size(shared_bytes),
        }
    }

    /// Makes every check that launching does, without launching.
    ///
    /// # Errors
    /// `InvalidArgument` if the kernel is for another device, the launch passes the device's limits,
    /// or the arguments differ from the signature in number or size.
    #[inline]
    pub fn check_launch(
        &self,
        executor: &StreamExecutor,
        dims: &LaunchDims,
        arguments: &RawArguments,
    ) -> Result<()> {
        self.check_call(executor, arguments)
            .and_then(|()| dims.check(executor.description()))
            .map_err(|error| error.context(format_args!("launching `{}`", self.name())))
    }

    #[inline]
    fn check_call(&self, executor: &StreamExecutor, arguments: &RawArguments) -> Result<()> {
        match self.body() {
            Body::Host(body) if executor.platform().kind() == PlatformKind::Host => {
                check_count(body.parameters.len(), arguments)?;
                body.check(&arguments.slots)
            }
            Body::Host(_) => {
                Err(Error::invalid(format_args!("a host kernel cannot run on {executor}")))
            }
            Body::Loaded { module, parameter_sizes, .. } => {
                executor.check_owns("kernel", module.executor())?;
                check_count(parameter_sizes.len(), arguments)?;
                let given = arguments.slots.iter().map(|slot| slot.parameter_size());
                match given
                    .zip(parameter_sizes)
                    .enumerate()
                    .find(|(_, (given, size))| given != *size)
                {
                    None => Ok(()),
                    Some((index, (given, size))) => Err(Error::invalid(format_args!(
                        "argument {index} has {given} bytes, but the parameter has {size}"
                    ))),
                }
            }
        }
    }
}

#[inline]
fn check_count(parameters: usize, arguments: &RawArguments) -> Result<()> {
    match arguments.slots.len() {
        given if given == parameters => Ok(()),
        given => {
            let plural = if parameters == 1 { "" } else { "s" };
            Err(Error::invalid(format_args!("it takes {parameters} argument{plural}, not {given}")))
        }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.module() {
            Some(module) => write!(f, "Kernel({}, {})", self.name(), module.executor()),
            None => write!(f, "Kernel({}, host)", self.name()),
        }
    }
}
