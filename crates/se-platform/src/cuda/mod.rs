//! The CUDA backend.

use std::sync::Arc;

use crate::backend::PlatformBackend;
use crate::{Code, Error, Result};

pub(crate) fn platform() -> Result<Arc<dyn PlatformBackend>> {
    Err(Error::new(Code::Unavailable, "the CUDA backend is not built yet"))
}
