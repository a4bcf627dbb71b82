//! Values on devices, and the handles that name them.

mod future_value;
mod origin;
mod tracker;
mod value;

pub(crate) use self::future_value::{FutureValue, Issuer};
pub(crate) use self::origin::Origin;
pub use self::tracker::AllocationTracker;
pub(crate) use self::tracker::Data;
pub use self::value::DeviceValue;
pub(crate) use self::value::{empty_tuple, leaf_of, typed_leaf_of};
