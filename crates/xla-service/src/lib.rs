//! Tracked asynchronous executions, and the values that they take and give.
//!
//! ```
//! use std::sync::Arc;
//! use xla_service::se_memory::{Device, HostKernel, LaunchDims, Platform};
//! use xla_service::xla_literal::{Literal, Shape};
//! use xla_service::*;
//!
//! struct Double(Signature, HostKernel);
//!
//! impl Executable for Double {
//!     fn signature(&self) -> &Signature {
//!         &self.0
//!     }
//!
//!     fn run(&self, context: &RunContext<'_>, arguments: &mut [DeviceValue]) -> Result<DeviceValue> {
//!         let mut result = DeviceValue::allocate(context.stream(), self.0.result())?;
//!         let buffers = (arguments[0].leaf::<f32>(0)?, result.leaf_mut::<f32>(0)?.into_output());
//!         context.stream().launch_host(&self.1, LaunchDims::single(), buffers)?;
//!         Ok(result)
//!     }
//! }
//!
//! let shape = Shape::array::<f32>(&[2])?;
//! let double = Arc::new(Double(
//!     Signature::new().parameter(shape.clone()).returning(shape),
//!     HostKernel::new("double", |x: &[f32], y: &mut [f32]| (y[0], y[1]) = (2.0 * x[0], 2.0 * x[1])),
//! ));
//!
//! let service = Service::new(Backend::new([Device::new(Platform::host().executor(0)?)])?);
//! let x = service.transfer_to_device(&Literal::from(vec![1.0f32, 2.0]), 0)?;
//! // The second execution takes the first one's result without waiting for it.
//! let first = service.execute_async(double.clone(), &[x], ExecuteOptions::new())?;
//! let doubled = service.detach_keeping_result(first)?;
//! let finished = service.execute(double, &[doubled], ExecuteOptions::new())?;
//! assert_eq!(service.transfer_from_device(finished.result, 0)?.as_slice::<f32>()?, [4.0, 8.0]);
//! # Ok::<(), Error>(())
//! ```
//!
//! A [`Service`] ties together a [`Backend`] (devices, their stream pools and a
//! [`TransferManager`]), an [`AllocationTracker`] for data handles and an [`ExecutionTracker`] for
//! executions. Each can be used alone.
//!
//! Executions share a few threads and streams. One that is [a future](Executable::run_async) holds
//! neither while it waits.
//!
//! Order and lifetime on the device are left to `se-memory`. Queues and ready-made executables are
//! left to `xla-gpu`, which reaches executions through an [`Extension`].
//!
//! [`se_memory`] and [`xla_literal`] are re-exported, and so are their features: `blas`, `cuda`, `cudarc`,
//! `dlpack`, `ndarray`, `npy`, `nvrtc`, `proto`, `ptx`, `safetensors` and `serde`.

#![forbid(unsafe_code)]

mod backend;
mod cancellation;
mod data;
mod execution;
mod handle;
mod scheduler;
mod service;
mod transfer;

pub use se_memory::{self, Code, Error, PooledStream, Rank, Result, StreamPool};
pub use xla_literal;

pub use self::backend::Backend;
pub use self::cancellation::CancellationToken;
pub use self::data::{AllocationTracker, DeviceValue};
#[doc(hidden)]
pub use self::execution::CollectivePart;
pub use self::execution::{
    AsyncExecution, AsyncRunContext, Executable, ExecutionProfile, ExecutionTracker, Extension,
    Extensions, Parameter, Passing, RunContext, RunFuture, Signature,
};
pub use self::handle::{ExecutionHandle, GlobalDataHandle};
pub use self::service::{ExecuteOptions, Finished, Service};
#[doc(hidden)]
pub use self::transfer::DownloadSource;
#[cfg(feature = "safetensors")]
pub use self::transfer::WeightLoader;
pub use self::transfer::{Download, GenericTransferManager, Staging, TransferManager, TupleTables};
