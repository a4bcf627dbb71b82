//! Moving values between the host and devices.

mod download;
mod manager;
mod staging;
mod tuple_tables;
#[cfg(feature = "safetensors")]
mod weights;

use xla_literal::Shape;

pub use self::download::Download;
pub use self::manager::{GenericTransferManager, TransferManager};
pub use self::staging::Staging;
pub use self::tuple_tables::TupleTables;
#[cfg(feature = "safetensors")]
pub use self::weights::WeightLoader;
use crate::{Error, Result};

/// Up to this size, a copy costs more to issue than to carry out, so such leaves travel together.
const SMALL_LEAF_BYTES: usize = 64 << 10;

fn check_compatible(value: &Shape, wanted: &Shape) -> Result<()> {
    if value.is_compatible(wanted) {
        return Ok(());
    }
    Err(Error::invalid(format_args!("a value of shape {value} cannot be transferred as {wanted}")))
}
