//! Executables built from steps.
//!
//! ```
//! use std::sync::Arc;
//! use xla_gpu::se_memory::{Device, HostKernel, Platform};
//! use xla_gpu::xla_literal::Literal;
//! use xla_gpu::xla_service::{Backend, ExecuteOptions, Service};
//! use xla_gpu::{InfeedManager, ProgramBuilder, QueueOptions};
//!
//! let add = HostKernel::new("add", |x: &[f32], sum: &mut [f32]| sum[0] += x.iter().sum::<f32>());
//!
//! let mut builder = ProgramBuilder::new("total");
//! let batch = builder.temporary::<f32>([2]);
//! let sum = builder.result::<f32>([]);
//! builder.fill(sum, 0.0);
//! builder.for_each_infeed(batch, |body| {
//!     body.host_kernel(&add, (batch, sum.updated()));
//! });
//! let total = Arc::new(builder.build()?);
//!
//! let device = Device::new(Platform::host().executor(0)?);
//! let (producer, infeed) = InfeedManager::open(&device, QueueOptions::new());
//! producer.send(&Literal::from(vec![1.0f32, 2.0]))?;
//! producer.send(&Literal::from(vec![3.0f32, 4.0]))?;
//! producer.finish();
//!
//! let service = Service::new(Backend::new([device])?);
//! let finished = service.execute(total, &[], ExecuteOptions::new().extension(0, infeed))?;
//! assert_eq!(service.transfer_from_device(finished.result, 0)?.to_scalar::<f32>()?, 10.0);
//! # Ok::<(), xla_gpu::Error>(())
//! ```
//!
//! A [`ProgramBuilder`] declares buffers, which it names by [`Var`]s, and appends steps. Each step says
//! what it does to each buffer, so [`build`](ProgramBuilder::build) can refuse a mistake before anything
//! runs, and a run holds each temporary only while its contents are needed. A dimension may be a
//! [`Size`], which varies up to a bound.

mod builder;
mod callback;
mod check;
mod collective;
mod collective_steps;
mod enqueue;
mod flow;
mod frame;
mod liveness;
mod operands;
mod replay;
mod run;
mod size;
mod sizes;
mod steps;
mod thunk;
mod typed;
mod var;

use std::fmt;
use std::sync::Arc;

use se_base::sync::Mutex;
use se_memory::Device;
use xla_literal::Literal;
use xla_service::{
    AsyncRunContext, DeviceValue, Executable, GenericTransferManager, RunContext, RunFuture,
    Signature, TransferManager,
};

pub use self::builder::ProgramBuilder;
pub use self::callback::HostOperands;
pub use self::collective_steps::Channel;
use self::frame::Frame;
pub use self::operands::{OperandList, Table, Written};
pub use self::size::{Dynamic, Size};
pub use self::steps::Step;
use self::thunk::{Array, SizeRule, Thunk};
pub use self::var::{Dimension, Element, ShapeOf, Untyped, Var};
use crate::{Error, Result};

/// An [`Executable`] made by a [`ProgramBuilder`]. Any number of runs and replicas can share it.
///
/// One with no loop, queue, collective or other wait for the host is queued on the launching thread. Any
/// other holds no thread while it waits. On a GPU, consecutive steps that only queue work are replayed
/// as a graph once that saves driver calls.
pub struct Program {
    name: String,
    signature: Signature,
    waits_on_host: bool,
    arrays: Vec<Array>,
    sizes: Vec<SizeRule>,
    /// The arrays of each parameter's leaves.
    parameters: Vec<Vec<usize>>,
    /// Each with the arrays of its leaves.
    constants: Vec<(Literal, Vec<usize>)>,
    /// The arrays of the result's leaves.
    results: Vec<usize>,
    thunks: Vec<Thunk>,
    loaded: Mutex<Vec<Arc<Loaded>>>,
    caches: replay::Caches,
}

/// What a program keeps for one device.
struct Loaded {
    device: Device,
    constants: Vec<DeviceValue>,
    /// There is one if a step needs it.
    #[cfg(feature = "blas")]
    blas: Option<se_memory::Blas>,
}

impl Program {
    /// Checks that every kernel step can run on a device, uploads the constants to it and waits for
    /// them, and loads cuBLAS if a step needs it. The first run on each device does this unless it has
    /// been done.
    ///
    /// # Errors
    /// `InvalidArgument` if a step has no kernel for the device, `ResourceExhausted`, or the driver's
    /// error. It can then be tried again.
    pub fn load(&self, device: &Device) -> Result<()> {
        self.loaded_on(device).map(drop)
    }

    /// The lock is held while uploading, so that runs that start together do so once.
    fn loaded_on(&self, device: &Device) -> Result<Arc<Loaded>> {
        let mut all = self.loaded.lock();
        if let Some(loaded) = all.iter().find(|loaded| loaded.device == *device) {
            return Ok(loaded.clone());
        }
        let loaded = self.load_anew(device).map_err(|error| error.context(self.label()))?;
        Ok(all.push_mut(Arc::new(loaded)).clone())
    }

    fn may_block_to_load(&self, device: &Device) -> bool {
        let all = self.loaded.try_lock();
        !all.is_some_and(|all| all.iter().any(|loaded| loaded.device == *device))
            && (!self.constants.is_empty() || self.has_product())
    }

    fn has_product(&self) -> bool {
        #[cfg(feature = "blas")]
        let is_product = |thunk: &&Thunk| matches!(thunk.action, thunk::Action::Gemm { .. });
        #[cfg(not(feature = "blas"))]
        let is_product = |_: &&Thunk| false;
        thunk::flatten(&self.thunks).iter().any(is_product)
    }

    fn load_anew(&self, device: &Device) -> Result<Loaded> {
        thunk::check_kernels(&self.thunks, device)?;
        Ok(Loaded {
            device: device.clone(),
            #[cfg(feature = "blas")]
            blas: self.has_product().then(|| se_memory::Blas::new(device)).transpose()?,
            constants: self.upload_constants(device)?,
        })
    }

    /// On a stream of their own, and waited for, so that no run's failure can spoil them for later runs.
    fn upload_constants(&self, device: &Device) -> Result<Vec<DeviceValue>> {
        if self.constants.is_empty() {
            return Ok(Vec::new());
        }
        let stream = device.create_stream()?;
        let upload = |(index, (literal, _)): (usize, &(Literal, _))| {
            GenericTransferManager::new()
                .transfer_literal_to_device(&stream, literal, literal.shape())
                .map_err(|error| error.context(format_args!("uploading constant {index}")))
        };
        let constants = self.constants.iter().enumerate().map(upload).collect::<Result<_>>()?;
        stream.block_host_until_done().map(|()| constants)
    }

    /// The service has checked them, but another executable may call `run` with anything.
    fn check_arguments(&self, arguments: &[DeviceValue]) -> Result<()> {
        let wanted = self.signature.parameters().iter().map(|parameter| &parameter.shape);
        let given = arguments.iter().map(DeviceValue::shape);
        let admitted = match wanted.len() == given.len() {
            true => wanted.clone().zip(given.clone()).try_for_each(|(a, b)| a.check_admits(b)),
            false => Err(Error::invalid("they differ in number")),
        };
        let Err(error) = admitted else { return Ok(()) };
        let wanted: Vec<_> = wanted.map(ToString::to_string).collect();
        let given: Vec<_> = given.map(ToString::to_string).collect();
        let (label, wanted, given) = (self.label(), wanted.join(", "), given.join(", "));
        Err(error.context(format_args!("{label} takes ({wanted}), not ({given})")))
    }

    fn label(&self) -> String {
        format!("program `{}`", self.name)
    }
}

impl Executable for Program {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn run(&self, context: &RunContext<'_>, arguments: &mut [DeviceValue]) -> Result<DeviceValue> {
        context.block_on_run(self, arguments)
    }

    fn run_async<'a>(
        &'a self,
        context: &'a mut AsyncRunContext<'_>,
        arguments: &'a mut [DeviceValue],
    ) -> RunFuture<'a> {
        Box::pin(async move {
            self.check_arguments(arguments)?;
            if self.waits_on_host && self.may_block_to_load(context.device()) {
                context.blocking(|context| self.load(context.stream().device())).await?;
            }
            let mut frame = Frame::new(self, arguments, context.stream().await?)?;
            let outcome = run::run_all(&self.thunks, context, &mut frame).await;
            let joined = run::join_collectives(context, &mut frame).await;
            frame.give_back(arguments);
            match outcome.and(joined) {
                Ok(()) => {
                    frame.share(self.signature.result(), &self.results, context.stream().await?)
                }
                Err(error) => Err(run::blame(error, context, self.label()).await),
            }
        })
    }

    fn waits_on_host(&self) -> bool {
        self.waits_on_host
    }

    fn name(&self) -> &str {
        &self.name
    }
}

/// Lists the steps, numbered as in errors.
impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut list = f.debug_tuple("Program");
        list.field(&self.name);
        for thunk in thunk::flatten(&self.thunks) {
            list.field(&format_args!("{}", thunk.label));
        }
        list.finish()
    }
}
