//! Something to launch, and the checks on its arguments.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::backend::{Function, FunctionBackend};
use crate::host_function::HostBody;
use crate::signature::check_sizes;
use crate::{
    Code, Error, HostFunction, LaunchDims, Module, Parameter, PlatformKind, RawArguments, Result,
    StreamExecutor,
};

/// A kernel from a [`Module`], or a [`HostKernel`]. Clones share it.
#[derive(Clone)]
pub struct Kernel(Arc<Named>);

struct Named {
    id: u64,
    name: String,
    body: Body,
}

enum Body {
    Host(Arc<HostBody>),
    Loaded { function: Box<dyn FunctionBackend>, module: Module, parameter_sizes: Vec<usize> },
}

impl Kernel {
    fn new(name: String, body: Body) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self(Arc::new(Named { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), name, body }))
    }

    pub(crate) fn function(&self) -> Function<'_> {
        match &self.0.body {
            Body::Host(body) => Function::Host(body),
            Body::Loaded { function, .. } => Function::Loaded(&**function),
        }
    }

    /// A number that its clones share, and that no other kernel of the process ever has.
    #[inline]
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The module that holds its code, unless it is a host kernel.
    #[inline]
    pub fn module(&self) -> Option<&Module> {
        match &self.0.body {
            Body::Host(_) => None,
            Body::Loaded { module, .. } => Some(module),
        }
    }

    /// How many blocks of this size one multiprocessor runs at once. For a host kernel, 1.
    ///
    /// # Errors
    /// The driver's.
    pub fn max_active_blocks(&self, block_threads: u32, shared_bytes: u32) -> Result<u32> {
        match &self.0.body {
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
        match &self.0.body {
            Body::Host(_) => Ok(1),
            Body::Loaded { function, .. } => function.suggested_block_size(shared_bytes),
        }
    }

    /// Makes every check that launching does, without launching.
    ///
    /// # Errors
    /// `InvalidArgument` if the kernel is for another device, the launch passes the device's limits,
    /// or the arguments differ from the signature in number or size.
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

    fn check_call(&self, executor: &StreamExecutor, arguments: &RawArguments) -> Result<()> {
        match &self.0.body {
            Body::Host(body) if executor.platform().kind() == PlatformKind::Host => {
                check_count(body.parameters.len(), arguments)?;
                body.check(&arguments.items)
            }
            Body::Host(_) => {
                Err(Error::invalid(format_args!("a host kernel cannot run on {executor}")))
            }
            Body::Loaded { module, parameter_sizes, .. } => {
                executor.check_owns("kernel", module.executor())?;
                check_count(parameter_sizes.len(), arguments)?;
                let given = arguments.items.iter().map(|argument| argument.parameter_size());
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

fn check_count(parameters: usize, arguments: &RawArguments) -> Result<()> {
    match arguments.items.len() {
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

impl Module {
    /// Finds a kernel and its signature. This may wait for the whole device, so do it up front.
    ///
    /// # Errors
    /// `NotFound`, or `FailedPrecondition` for a binary image under a driver older than CUDA 12.4,
    /// which cannot tell the signature: use [`Self::kernel_with_signature`] there.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let function = self.backend().function(name)?;
        let sizes = function.parameter_sizes().ok_or_else(|| {
            let message = format!("the signature of kernel `{name}` is unknown: declare it");
            Error::new(Code::FailedPrecondition, message)
        })?;
        Ok(self.new_kernel(name, function, sizes))
    }

    /// Finds a kernel whose parameters have these sizes in bytes. A pointer takes 8.
    ///
    /// # Errors
    /// `NotFound`, or `InvalidArgument` if the kernel is known to have another signature.
    pub fn kernel_with_signature(&self, name: &str, parameter_sizes: &[usize]) -> Result<Kernel> {
        let function = self.backend().function(name)?;
        match function.parameter_sizes() {
            Some(known) if known != parameter_sizes => Err(Error::invalid(format_args!(
                "kernel `{name}` has parameters of {known:?} bytes, not {parameter_sizes:?}"
            ))),
            _ => Ok(self.new_kernel(name, function, parameter_sizes.to_vec())),
        }
    }

    /// Finds a kernel, and checks a declaration of its parameters against all that the module shows.
    ///
    /// A binary image shows their number and sizes, or nothing under a driver older than CUDA 12.4.
    /// PTX also tells floats, integers and structs apart, and gives a struct's alignment. Where the
    /// kernel's own instructions leave no doubt, they show a write through a read-only buffer, an
    /// integer that is used as an address, and float elements of the wrong type.
    ///
    /// # Errors
    /// `NotFound`, or `InvalidArgument` with the parameter that differs.
    pub fn declared_kernel(&self, name: &str, parameters: &[Parameter]) -> Result<Kernel> {
        let function = self.backend().function(name)?;
        function
            .parameter_sizes()
            .map_or(Ok(()), |sizes| check_sizes(parameters, &sizes))
            .and_then(|()| self.text().map_or(Ok(()), |text| text.check_types(name, parameters)))
            .map_err(|error| error.context(format_args!("loading `{name}`")))?;
        let sizes = parameters.iter().map(|parameter| parameter.passed().size).collect();
        Ok(self.new_kernel(name, function, sizes))
    }

    fn new_kernel(
        &self,
        name: &str,
        function: Box<dyn FunctionBackend>,
        parameter_sizes: Vec<usize>,
    ) -> Kernel {
        let body = Body::Loaded { function, module: self.clone(), parameter_sizes };
        Kernel::new(name.into(), body)
    }
}

/// A Rust function that host streams can launch. It dereferences to a [`Kernel`].
///
/// The function is called once for each launch, whatever the grid, with its memory as whole slices.
/// Its parameter types are its signature. If it panics or returns an error, its stream fails.
///
/// ```
/// let axpy = se_platform::HostKernel::new("axpy", |a: f32, x: &[f32], y: &mut [f32]| {
///     y.iter_mut().zip(x).for_each(|(y, x)| *y += a * x);
/// });
/// assert_eq!(axpy.name(), "axpy");
/// ```
#[derive(Clone, Debug)]
pub struct HostKernel(Kernel);

impl HostKernel {
    /// Makes a kernel that runs on any host device.
    pub fn new<Signature, F: HostFunction<Signature>>(
        name: impl Into<String>,
        function: F,
    ) -> Self {
        let name = name.into();
        let body = Body::Host(Arc::new(HostBody::new(name.clone(), function)));
        Self(Kernel::new(name, body))
    }
}

impl Deref for HostKernel {
    type Target = Kernel;

    fn deref(&self) -> &Kernel {
        &self.0
    }
}

impl From<HostKernel> for Kernel {
    fn from(kernel: HostKernel) -> Self {
        kernel.0
    }
}
