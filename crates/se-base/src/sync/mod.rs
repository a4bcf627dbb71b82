//! Everything by which the runtime's threads meet, so that a model checker can stand in for it.
//!
//! In an ordinary build these are the machine's own. `cargo xtask model-check` swaps in shuttle's,
//! which needs both `--cfg shuttle` and a private feature, so no user's build does so by accident.
//!
//! Take every lock from here: a thread that the checker suspends under any other would hang it.
//! Counters that only hand out names can be `std`'s. The CUDA backend is outside the model.

#[cfg(all(shuttle, feature = "__shuttle"))]
mod model;
#[cfg(not(all(shuttle, feature = "__shuttle")))]
mod native;

#[cfg(all(shuttle, feature = "__shuttle"))]
pub use self::model::*;
#[cfg(not(all(shuttle, feature = "__shuttle")))]
pub use self::native::*;
