//! The compiler's result, and loading it.

use std::fmt;

use ptx_vm::{ParseError, ParseErrorKind};

use super::CudaSource;
use crate::{Code, Error, Module, Result, StreamExecutor};

/// `CUDA_ERROR_UNSUPPORTED_PTX_VERSION`
const UNSUPPORTED_PTX_VERSION: u32 = 222;

/// What the compiler gives, and the cache keeps. No part has a NUL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Output {
    pub(super) ptx: String,
    pub(super) log: String,
    /// One for each expression that was instantiated.
    pub(super) mangled: Vec<String>,
}

/// PTX for one device, from [`Nvrtc::compile`](super::Nvrtc::compile).
#[derive(Clone)]
pub struct Compiled {
    executor: StreamExecutor,
    expressions: Vec<String>,
    output: Output,
    is_cached: bool,
}

impl Compiled {
    pub(super) fn new(
        executor: &StreamExecutor,
        source: &CudaSource,
        output: Output,
        is_cached: bool,
    ) -> Self {
        Self { executor: executor.clone(), expressions: source.symbols.clone(), output, is_cached }
    }

    /// Loads it on its device.
    ///
    /// A compiler marks PTX with its own version, whatever that uses. So if the driver is older, the
    /// mark is lowered to one that it knows. It then refuses only instructions that it really lacks.
    ///
    /// # Errors
    /// Those of [`StreamExecutor::load_ptx`].
    pub fn load(&self) -> Result<Module> {
        let mut module = self.executor.load_ptx(self.ptx());
        let mut older = with_older_versions(self.ptx());
        while module.as_ref().is_err_and(is_too_new)
            && let Some(ptx) = older.next()
        {
            module = self.executor.load_ptx(&ptx);
        }
        module
    }

    /// The name in the module of what was [instantiated](CudaSource::instantiate) as `expression`.
    ///
    /// # Errors
    /// `NotFound` if it was not.
    pub fn symbol(&self, expression: &str) -> Result<&str> {
        let mut symbols = self.expressions.iter().zip(&self.output.mangled);
        symbols.find(|it| it.0 == expression).map(|it| it.1.as_str()).ok_or_else(|| {
            let message = format!("{expression:?} is not among {:?}", self.expressions);
            Error::new(Code::NotFound, message)
        })
    }

    /// The PTX text.
    pub fn ptx(&self) -> &str {
        &self.output.ptx
    }

    /// The compiler's warnings.
    pub fn log(&self) -> &str {
        &self.output.log
    }

    /// Whether it came from the cache.
    pub fn is_cached(&self) -> bool {
        self.is_cached
    }
}

fn is_too_new(error: &Error) -> bool {
    error.driver_code() == Some(UNSUPPORTED_PTX_VERSION)
        || error.detail().map(ParseError::kind) == Some(ParseErrorKind::VersionTooNew)
}

/// `ptx` under each earlier `.version`, newest first, down to 7.0.
fn with_older_versions(ptx: &str) -> impl Iterator<Item = String> {
    let line = ptx.lines().find(|line| line.starts_with(".version ")).unwrap_or_default();
    let own = line.split([' ', '.']).filter_map(|number| number.parse::<u32>().ok());
    let own = <[u32; 2]>::try_from(Vec::from_iter(own)).ok();
    let before = |&[major, minor]: &[u32; 2]| match minor {
        0 => (major > 7).then(|| [major - 1, 8]),
        _ => Some([major, minor - 1]),
    };
    std::iter::successors(own, before)
        .skip(1)
        .map(move |[major, minor]| ptx.replacen(line, &format!(".version {major}.{minor}"), 1))
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Compiled({} bytes of PTX for {})", self.ptx().len(), self.executor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Platform;

    #[test]
    fn ptx_from_a_newer_compiler_loads() -> Result<()> {
        let ptx =
            "// A comment.\n.version 12.1\n.target sm_80\n.address_size 64\n.entry k() { ret; }";
        let executor = Platform::host().executor(0)?;
        assert!(executor.load_ptx(ptx).is_err_and(|error| is_too_new(&error)));
        assert!(with_older_versions(ptx).last().unwrap().contains("\n.version 7.0\n"));

        let output = Output { ptx: ptx.into(), log: String::new(), mangled: Vec::new() };
        Compiled::new(&executor, &CudaSource::new("", ""), output, false)
            .load()?
            .kernel("k")
            .map(drop)
    }
}
