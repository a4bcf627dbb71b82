//! Queues that keep a device busy, and executables built from steps.
//!
//! ```
//! use xla_gpu::se_memory::{Device, HostKernel, LaunchDims, Platform};
//! use xla_gpu::xla_literal::Literal;
//! use xla_gpu::{InfeedManager, OutfeedManager, QueueOptions};
//!
//! let device = Device::new(Platform::host().executor(0)?);
//! let (producer, infeed) = InfeedManager::open(&device, QueueOptions::new());
//! let (results, outfeed) = OutfeedManager::open(&device, QueueOptions::new());
//! let square = HostKernel::new("square", |x: &mut [i32]| x.iter_mut().for_each(|x| *x *= *x));
//!
//! let feeding = std::thread::spawn(move || {
//!     (1..=3).try_for_each(|n| producer.send(&Literal::scalar(n)))?;
//!     // Without this, the consumer would get an error in place of the end.
//!     producer.finish();
//!     Ok::<(), xla_gpu::Error>(())
//! });
//!
//! let stream = device.create_stream()?;
//! while let Some(mut batch) = infeed.recv()? {
//!     stream.launch_host(&square, LaunchDims::single(), batch.leaf_mut::<i32>(0)?)?;
//!     results.send(&batch)?;
//! }
//! results.finish();
//!
//! let mut squares = Vec::new();
//! while let Some(result) = outfeed.recv()? {
//!     squares.extend_from_slice(result.leaf::<i32>(0)?);
//! }
//! assert_eq!(squares, [1, 4, 9]);
//! # feeding.join().unwrap()?;
//! # Ok::<(), xla_gpu::Error>(())
//! ```
//!
//! Each queue copies on a stream of its own, through pooled pinned memory, so upload, compute and
//! download overlap. No device stream ever waits for a producer or a reader. Sending, reserving and
//! receiving each have a blocking, a `try_`, a `_timeout` and an `_async` form, and a wait that
//! gives up loses no item.
//!
//! A [`ProgramBuilder`] makes an executable from kernels, library calls, copies, host callbacks, queue
//! steps and loops, and refuses mistakes before anything runs: see [`program`].
//!
//! A queue can be read from a plain stream, as above, or given to an execution of `xla-service`, which
//! reaches it through [`Queues`]. [`GpuTransferManager`] holds a default pair for each device. Nothing
//! here knows which backend is underneath: it all runs on the host platform too.
//!
//! This crate owns queues and programs. It leaves launching, waiting and data handles to
//! [`xla_service`], order and lifetime on the device to [`se_memory`], and shapes and files to
//! [`xla_literal`]. It re-exports all three, so it can be a program's only dependency, and passes on
//! their features: `blas`, `cuda`, `cudarc`, `dlpack`, `ndarray`, `npy`, `nvrtc`, `proto`, `ptx`,
//! `safetensors` and `serde`.

mod infeed;
mod outfeed;
pub mod program;
mod queue;
mod queues;
mod transfer_manager;

pub use futures_core;
pub use xla_service::{self, Code, Error, Result, se_memory, xla_literal};

pub use self::infeed::{InfeedBuffer, InfeedManager, InfeedProducer, InfeedSlot, InfeedTurn};
pub use self::outfeed::{OutfeedManager, OutfeedProducer};
pub use self::program::{Program, ProgramBuilder};
pub use self::queue::{Bottleneck, QueueOptions, QueueStats};
pub use self::queues::{AsyncQueues, Queues};
pub use self::transfer_manager::GpuTransferManager;
