//! Options for reading files.

use crate::{ElementType, Result, error::check_limit};

/// By default, any `.npz` archive may expand to this many bytes, and a pipe may deliver as many.
const DEFAULT_EXPANDED_BYTES: u64 = 1 << 30;

/// By default, an archive may also expand to this many times its own size.
const DEFAULT_EXPANSION_RATIO: u64 = 32;

/// How to read a file. The defaults suit files that nobody vouches for.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    #[cfg_attr(not(feature = "npy"), allow(dead_code))]
    pub(crate) untyped_as: Option<ElementType>,
    max_expanded_bytes: Option<u64>,
}

impl ReadOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the elements of NumPy arrays that give only their size.
    ///
    /// NumPy saves `bfloat16` and the 8-bit floats as opaque bytes. Without this option such an
    /// array is refused. Arrays that do name their type are not affected.
    #[must_use]
    pub fn untyped_as(mut self, element_type: ElementType) -> Self {
        self.untyped_as = Some(element_type);
        self
    }

    /// Sets how many bytes an archive may expand to, and how many a pipe may deliver.
    ///
    /// The default is 1 GiB, or 32 times the archive's size if that is more.
    #[must_use]
    pub fn max_expanded_bytes(mut self, bytes: u64) -> Self {
        self.max_expanded_bytes = Some(bytes);
        self
    }

    pub(crate) fn check_expansion(
        &self,
        what: &'static str,
        bytes: u64,
        file_bytes: u64,
    ) -> Result<()> {
        check_limit(what, bytes, self.expansion_limit(file_bytes))
            .map_err(|error| error.context("more than `ReadOptions::max_expanded_bytes` allows"))
    }

    pub(super) fn expansion_limit(&self, file_bytes: u64) -> u64 {
        let by_ratio = file_bytes.saturating_mul(DEFAULT_EXPANSION_RATIO);
        self.max_expanded_bytes.unwrap_or(by_ratio.max(DEFAULT_EXPANDED_BYTES))
    }
}
