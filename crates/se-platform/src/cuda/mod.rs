//! The CUDA backend: the primary context of each GPU, through cust.

/// Calls a driver function with a [`context::Context`] bound, and turns its status into a `Result`.
macro_rules! call {
    ($context:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $context.call(stringify!($function), || $crate::cuda::driver::$function($($argument),*))
    };
}

mod captures;
mod context;
mod device;
mod driver;
mod event;
mod graph;
mod graph_builder;
mod host_function;
mod module;
mod pages;
mod release;
mod stream;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};

use cust::CudaFlags;
use cust::device::Device;
use parking_lot::Mutex;

use self::device::CudaDevice;
use self::driver::{library, status};
use crate::backend::{DeviceBackend, PlatformBackend};
use crate::{Code, Error, Result};

pub(crate) fn platform() -> Result<Arc<dyn PlatformBackend>> {
    library::load().map_err(|complaint| {
        Error::new(Code::Unavailable, format!("no NVIDIA driver could be loaded: {complaint}"))
    })?;
    cust::init(CudaFlags::empty()).map_err(|failure| unavailable("cuInit", failure))?;
    library::watch_for_exit();
    match Device::num_devices().map_err(|failure| unavailable("cuDeviceGetCount", failure))? {
        0 => Err(Error::new(Code::Unavailable, "the NVIDIA driver sees no GPU")),
        devices => Ok(Arc::new(CudaPlatform { devices: devices as usize })),
    }
}

fn unavailable(call: &str, failure: cust::error::CudaError) -> Error {
    let cause = status::from_cust(call, failure);
    let number = cause.driver_code().unwrap_or_default();
    let reason = match number {
        status::STUB_LIBRARY => "libcuda.so.1 is NVIDIA's link-time stub, not a driver",
        status::NO_DEVICE => "the NVIDIA driver sees no GPU",
        _ => "the NVIDIA driver does not start",
    };
    Error::new(Code::Unavailable, format!("{reason}: {cause}")).with_driver_code(number)
}

struct CudaPlatform {
    devices: usize,
}

/// Executors of one ordinal share a device, and so its first fault, but nothing outlives them.
static OPEN: LazyLock<Mutex<HashMap<usize, Weak<CudaDevice>>>> = LazyLock::new(Mutex::default);

impl PlatformBackend for CudaPlatform {
    fn device_count(&self) -> usize {
        self.devices
    }

    fn open(&self, ordinal: usize) -> Result<Arc<dyn DeviceBackend>> {
        // No driver call is made under the lock: making a context is slow.
        let seen = OPEN.lock().get(&ordinal).and_then(Weak::upgrade);
        if let Some(device) = seen.clone().filter(|device| device.context.exists()) {
            return Ok(device);
        }
        let made = CudaDevice::open(ordinal)
            .map_err(|error| error.context(format_args!("opening cuda:{ordinal}")))?;
        let (made, mut open) = (Arc::new(made), OPEN.lock());
        let entry = open.entry(ordinal).or_default();
        let is_new = seen.as_ref().is_none_or(|seen| Arc::as_ptr(seen) != entry.as_ptr());
        if is_new && let Some(rival) = entry.upgrade() {
            return Ok(rival);
        }
        *entry = Arc::downgrade(&made);
        Ok(made)
    }
}
