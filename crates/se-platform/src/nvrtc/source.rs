//! What to compile, and how.

use std::fmt::{self, Display};
use std::fs;
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// Options that make the compiler read files which the cache would not know of.
const READ_FILES: [&str; 8] =
    ["-I", "--include-path", "-include", "--pre-include", "-pch", "--pch", "-use-pch", "--use-pch"];

/// CUDA C++ for [`Nvrtc`](super::Nvrtc), with its headers and options.
#[derive(Clone, Hash)]
#[must_use]
pub struct CudaSource {
    pub(super) name: String,
    pub(super) text: String,
    /// Each with the name by which it is included.
    pub(super) headers: Vec<(String, String)>,
    pub(super) include_folders: Vec<PathBuf>,
    pub(super) options: Vec<String>,
    pub(super) symbols: Vec<String>,
}

pub(super) fn utf8(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| Error::invalid(format_args!("the path {path:?} is not UTF-8")))
}

fn without_bom(text: &str) -> String {
    text.trim_start_matches('\u{feff}').into()
}

impl CudaSource {
    /// Source text, and the file name that the compiler's log calls it by.
    pub fn new(name: impl Into<String>, text: &str) -> Self {
        Self {
            name: name.into(),
            text: without_bom(text),
            headers: Vec::new(),
            include_folders: Vec::new(),
            options: Vec::new(),
            symbols: Vec::new(),
        }
    }

    /// Reads a file, which can include those beside it.
    ///
    /// # Errors
    /// The file's, or `InvalidArgument` unless it and its path are UTF-8.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let name = utf8(path.as_ref())?;
        let text = fs::read_to_string(name)
            .map_err(|error| Error::from(error).context(format_args!("reading {name}")))?;
        Ok(Self::new(name, &text))
    }

    /// Supplies the text of a header that the source includes as `name`.
    pub fn header(mut self, name: impl Into<String>, text: &str) -> Self {
        self.headers.push((name.into(), without_bom(text)));
        self
    }

    /// Adds a folder of headers, which is searched before the toolkit's.
    pub fn include_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.include_folders.push(folder.into());
        self
    }

    /// Defines a macro.
    pub fn define(self, name: &str, value: impl Display) -> Self {
        self.option(format!("--define-macro={name}={value}"))
    }

    /// Adds one of NVRTC's options, such as `--use_fast_math` or `--std=c++20`. An `-arch` takes the
    /// place of the device's. Compiling refuses an option that names headers.
    pub fn option(mut self, option: impl Into<String>) -> Self {
        self.options.push(option.into());
        self
    }

    /// Instantiates a kernel that is not `extern "C"`, such as `scale<float>`, so that
    /// [`Compiled::symbol`](super::Compiled::symbol) can give its name.
    pub fn instantiate(mut self, expression: impl Into<String>) -> Self {
        self.symbols.push(expression.into());
        self
    }

    fn option_among(&self, prefixes: &[&str]) -> Option<&String> {
        let is_among = |option: &str| prefixes.iter().any(|prefix| option.starts_with(prefix));
        self.options.iter().find(|option| is_among(option.trim_start()))
    }

    pub(super) fn names_architecture(&self) -> bool {
        self.option_among(&["-arch", "--gpu-architecture"]).is_some()
    }

    pub(super) fn check_options(&self) -> Result<()> {
        self.option_among(&READ_FILES).map_or(Ok(()), |option| {
            Err(Error::invalid(format_args!(
                "the option {option:?} would hide headers from the cache: use `include_folder`, \
                 `header` and `#include`"
            )))
        })
    }
}

impl fmt::Debug for CudaSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CudaSource({:?}, {:?})", self.name, self.options)
    }
}
