//! Loaded GPU code.

use std::fmt;
use std::sync::Arc;

use crate::backend::{Image, ModuleBackend};
use crate::signature::PtxText;
use crate::{DeviceAddress, Result, StreamExecutor};

/// GPU code loaded on one device. Clones share it.
///
/// It is unloaded when the last clone and the last of its kernels are gone, which may block.
#[derive(Clone)]
pub struct Module(Arc<Loaded>);

struct Loaded {
    backend: Box<dyn ModuleBackend>,
    executor: StreamExecutor,
    /// `None` for a binary image.
    text: Option<Arc<PtxText>>,
}

impl Module {
    pub(crate) fn backend(&self) -> &dyn ModuleBackend {
        &*self.0.backend
    }

    pub(crate) fn text(&self) -> Option<&PtxText> {
        self.0.text.as_deref()
    }

    /// The device that it is loaded on.
    pub fn executor(&self) -> &StreamExecutor {
        &self.0.executor
    }

    /// Whether it has another clone or a kernel, so that dropping this one does not unload it.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// The address and size in bytes of a `__device__` or `__constant__` variable.
    ///
    /// # Errors
    /// `NotFound`, or the driver's error.
    pub fn global(&self, name: &str) -> Result<(DeviceAddress, usize)> {
        self.0.backend.global(name)
    }
}

impl PartialEq for Module {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Module {}

impl std::hash::Hash for Module {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Module({})", self.0.executor)
    }
}

impl StreamExecutor {
    /// Compiles PTX text for this device. The host platform needs the `ptx` feature, which `cuda`
    /// includes.
    ///
    /// # Errors
    /// `InvalidArgument` with the line at fault, `Unimplemented` for what the host platform lacks, or
    /// the driver's error.
    pub fn load_ptx(&self, ptx: &str) -> Result<Module> {
        let text = Arc::new(PtxText::new(ptx)?);
        // SAFETY: text has a known length, and the backend checks it.
        let backend = unsafe { self.backend().load_module(Image::Ptx(&text)) }?;
        Ok(Module(Arc::new(Loaded { backend, executor: self.clone(), text: Some(text) })))
    }

    /// Loads a cubin or a fatbin.
    ///
    /// # Safety
    /// The image is whole and well formed: the driver believes the sizes written inside it.
    ///
    /// # Errors
    /// As [`Self::load_ptx`], and `Unimplemented` on the host platform.
    pub unsafe fn load_binary(&self, image: &[u8]) -> Result<Module> {
        // SAFETY: the caller vouches for the image.
        let backend = unsafe { self.backend().load_module(Image::Binary(image)) }?;
        Ok(Module(Arc::new(Loaded { backend, executor: self.clone(), text: None })))
    }
}
