//! Runs one test body on the host platform, on the simulated CUDA driver and on a GPU.
//!
//! ```
//! use test_support::{Rig, on_every_platform, on_simulator};
//!
//! on_every_platform!(
//!     #[with(devices(2), memory(64 << 20))]
//!     fn a_gate_holds_a_stream(rig: &Rig) -> se_platform::Result<()> {
//!         let stream = rig.executor(1).create_stream(Default::default())?;
//!         let gate = rig.stall(&stream);
//!         assert!(!stream.is_idle()?);
//!         gate.open();
//!         stream.synchronize()
//!     }
//! );
//!
//! on_simulator!(
//!     #[with(simulator(|options| options.virtual_memory(false)))]
//!     fn pages_need_virtual_memory(rig: &Rig) {
//!         assert!(rig.executor(0).reserve_addresses(1).is_err());
//!         assert_eq!(rig.lease().calls().count("cuMemAddressReserve"), 0);
//!     }
//! );
//! ```
//!
//! A function `name` becomes the tests `name::host` and, under the calling crate's `cuda` feature,
//! `name::cuda`. That feature must enable `se-platform/cuda`. `#[with(..)]` calls [`Setup`]'s methods.
//!
//! A `cuda` test runs on leased simulated devices under four seeds, or under `CUDA_SIM_SEED` alone.
//! Any finding or leak fails it. With `SE_TEST_DRIVER=system`, which `cargo xtask test-gpu` sets, it
//! runs on the machine's driver instead and expects a process of its own, since a fault ruins the
//! process. If it cannot run there, it says why and ends the process with status 77.

mod cublas;
mod gate;
mod kernels;
mod macros;
mod rig;
mod run;
mod setup;

pub use cuda_sim;
pub use gate::Gate;
pub use kernels::Kernels;
pub use rig::Rig;
pub use run::{Outcome, eventually, watchdog};
#[doc(hidden)]
pub use run::{run_on_cuda, run_on_host, run_on_simulator};
pub use setup::Setup;
