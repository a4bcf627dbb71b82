//! Moving values between the host and devices.

mod download;
mod manager;
mod staging;
mod tuple_tables;
#[cfg(feature = "safetensors")]
mod weights;

use xla_literal::Shape;

pub use self::download::{Download, DownloadSource};
pub use self::manager::{GenericTransferManager, TransferManager};
pub use self::staging::Staging;
pub use self::tuple_tables::TupleTables;
#[cfg(feature = "safetensors")]
pub use self::weights::WeightLoader;
use crate::Result;

/// Up to this size, a copy costs more to issue than to carry out, so such leaves travel together.
const SMALL_LEAF_BYTES: usize = 64 << 10;

/// The shape that a value has once it is transferred as `wanted`, which may be dynamic.
fn transferred_shape(value: &Shape, wanted: &Shape) -> Result<Shape> {
    wanted.with_sizes_of(value).map_err(|error| {
        error.context(format_args!("a value of shape {value} cannot be transferred as {wanted}"))
    })
}
