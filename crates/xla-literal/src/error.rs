//! The errors that several modules give.

use std::fmt;

pub use se_base::{Code, Error, Result};

/// The [detail](Error::detail) of an error for input past one of the [limits](crate#limits).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{what} is {found}, above the limit of {limit}")]
#[non_exhaustive]
pub struct LimitExceeded {
    /// The quantity that is limited.
    pub what: &'static str,
    /// How much was seen before the input was refused.
    pub found: u64,
    /// The most that is allowed.
    pub limit: u64,
}

pub(crate) fn limit_exceeded(what: &'static str, found: u64, limit: u64) -> Error {
    Error::wrap(Code::ResourceExhausted, LimitExceeded { what, found, limit })
}

pub(crate) fn check_limit(what: &'static str, found: u64, limit: u64) -> Result<()> {
    if found > limit { Err(limit_exceeded(what, found, limit)) } else { Ok(()) }
}

pub(crate) fn invalid_shape(message: impl fmt::Display) -> Error {
    Error::invalid(format_args!("invalid shape: {message}"))
}

/// For valid input that this crate cannot represent.
pub(crate) fn unsupported(message: impl fmt::Display) -> Error {
    Error::new(Code::Unimplemented, message)
}

/// Shows the start of untrusted text, quoted and escaped, so that a message stays one short line.
///
/// A precision, as in `{:.200}`, sets how many characters are shown.
pub(crate) struct Excerpt<'a>(pub &'a str);

impl fmt::Display for Excerpt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(f.precision().unwrap_or(60)) {
            Some((end, _)) => write!(f, "{:?}...", &self.0[..end]),
            None => write!(f, "{:?}", self.0),
        }
    }
}
