//! Compiling CUDA C++ at run time, with NVIDIA's NVRTC.

mod cache;
mod compiled;
mod includes;
mod installation;
mod library;
mod source;

use std::fmt;
use std::hash::Hash;
use std::path::Path;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3Default;

use self::cache::Cache;
pub use self::compiled::Compiled;
use self::installation::Installation;
use self::library::Library;
pub use self::source::CudaSource;
use crate::{Code, Error, Result, StreamExecutor};

/// What the host platform is compiled for: the first architecture with `bf16` instructions.
const HOST_ARCHITECTURE: u32 = 80;

/// NVIDIA's compiler for CUDA C++, with a cache on disk. Clones share it, and any thread may use it.
///
/// ```no_run
/// use se_platform::{CudaSource, Nvrtc, Platform};
///
/// let executor = Platform::discover().platform.executor(0)?;
/// let source = CudaSource::read("kernels.cu")?.define("TILE", 16);
/// let module = Nvrtc::find()?.compile(&executor, &source)?.load()?;
/// # Ok::<(), se_platform::Error>(())
/// ```
#[derive(Clone)]
pub struct Nvrtc {
    library: Arc<Library>,
    installation: Installation,
    cache: Option<Cache>,
}

impl Nvrtc {
    /// Loads NVRTC 12 or later, and finds the toolkit's headers beside it.
    ///
    /// `SE_NVRTC` can name the library, or the folder that it was installed to. Otherwise this looks
    /// under `CUDA_HOME`, `CUDA_PATH`, `VIRTUAL_ENV` and `CONDA_PREFIX`, in `LD_LIBRARY_PATH`, beside
    /// `nvcc`, in `/usr/local/cuda`, `/opt/cuda` and `/usr`, and among the packages of `python3`.
    ///
    /// # Errors
    /// `Unavailable`, with how to install it.
    pub fn find() -> Result<Self> {
        let (installation, library) = installation::find(Library::open)?;
        Ok(Self { library: Arc::new(library), installation, cache: Cache::for_user() })
    }

    /// Keeps results in this folder, or nowhere.
    ///
    /// The default is `SE_KERNEL_CACHE` if that is set, where nothing means nowhere, and otherwise
    /// `se-platform/kernels` in the user's cache folder. A folder that cannot be written is no error.
    #[must_use]
    pub fn with_cache(self, folder: Option<&Path>) -> Self {
        Self { cache: folder.map(Cache::new), ..self }
    }

    /// Its major and minor version.
    pub fn version(&self) -> (u32, u32) {
        self.library.version
    }

    /// Compiles to PTX for a device of either platform, unless the cache has the result.
    ///
    /// # Errors
    /// `InvalidArgument` with the compiler's log, which has files and lines, or `Unimplemented` if the
    /// device is too old for this NVRTC.
    pub fn compile(&self, executor: &StreamExecutor, source: &CudaSource) -> Result<Compiled> {
        self.compile_or_fetch(executor, source)
            .map_err(|error| error.context(format_args!("compiling {}", source.name)))
    }

    fn compile_or_fetch(&self, executor: &StreamExecutor, source: &CudaSource) -> Result<Compiled> {
        let options = self.options(executor, source)?;
        let slot = self.cache.as_ref().and_then(|cache| Some((cache, self.key(source, &options)?)));
        let cached = slot.and_then(|(cache, key)| cache.fetch(key));
        if let Some(output) = cached {
            return Ok(Compiled::new(executor, source, output, true));
        }
        let output = self.library.compile(source, &options).map_err(|it| self.advise(it))?;
        // A header may have been edited while the compiler ran.
        if let Some((cache, key)) = slot.filter(|it| self.key(source, &options) == Some(it.1)) {
            cache.store(key, &output);
        }
        Ok(Compiled::new(executor, source, output, false))
    }

    fn options(&self, executor: &StreamExecutor, source: &CudaSource) -> Result<Vec<String>> {
        source.check_options()?;
        let mut options = source.options.clone();
        if !source.names_architecture() {
            options.push(format!("--gpu-architecture=compute_{}", self.architecture(executor)?));
        }
        // It would raise the limit for the whole process. Its thread has a large stack instead.
        options.push("--modify-stack-limit=false".into());
        if self.version() >= (12, 9) {
            // Its own cache starts the driver, and holds only machine code.
            options.push("--no-cache".into());
        }
        for folder in source.include_folders.iter().chain(&self.installation.headers) {
            options.push(format!("--include-path={}", source::utf8(folder)?));
        }
        Ok(options)
    }

    /// The newest that both the device and the compiler have.
    fn architecture(&self, executor: &StreamExecutor) -> Result<u32> {
        let capability = executor.description().compute_capability;
        let device = capability.map_or(HOST_ARCHITECTURE, |(major, minor)| 10 * major + minor);
        let (known, (major, minor)) = (&self.library.architectures, self.version());
        known.iter().copied().filter(|&known| known <= device).max().ok_or_else(|| {
            let message =
                format!("{executor} is sm_{device}, but NVRTC {major}.{minor} has {known:?}");
            Error::new(Code::Unimplemented, message)
        })
    }

    /// A hash of all that the result depends on, if that can be known.
    fn key(&self, source: &CudaSource, options: &[String]) -> Option<u128> {
        let mut hasher = Xxh3Default::new();
        (cache::FORMAT, self.version(), &self.library.files, source, options).hash(&mut hasher);
        includes::hash_all(source, &self.installation.headers, &mut hasher)?;
        Some(hasher.digest128())
    }

    /// Adds what the compiler's log does not say.
    fn advise(&self, error: Error) -> Error {
        let (log, headers) = (error.to_string(), &self.installation.headers);
        let advice = if log.contains('\u{feff}') {
            "That header starts with a byte order mark, which NVRTC cannot read. Save it without."
                .into()
        } else if log.contains("open source file") {
            format!("The toolkit's headers are in {headers:?}. {}", installation::HOW_TO_INSTALL)
        } else {
            return error;
        };
        Error::new(error.code(), format_args!("{log}\n{advice}"))
    }
}

impl fmt::Debug for Nvrtc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ((major, minor), path) = (self.version(), &self.installation.library);
        write!(f, "Nvrtc({major}.{minor}, {path:?})")
    }
}
