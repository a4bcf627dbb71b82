//! The error type of the layers that know both devices and literals.

use std::fmt;

use se_memory::{Code, Rejected};

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with its [`Code`] and a one-line message that has the numbers involved.
///
/// It is [`se_memory::Error`] under a name of its own, so that `?` converts the errors of
/// `xla-literal` too. `?` also converts it back.
#[derive(Clone, thiserror::Error)]
#[error(transparent)]
pub struct Error(#[from] se_memory::Error);

impl Error {
    /// Makes an error from a code and a message.
    pub fn new(code: Code, message: impl fmt::Display) -> Self {
        Self(se_memory::Error::new(code, message))
    }

    /// Wraps another error, which gives the message and can be had back with [`Self::detail`].
    pub fn wrap(code: Code, detail: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self(se_memory::Error::wrap(code, detail))
    }

    /// Wraps an error of the caller's own, as [`Code::Unknown`].
    pub fn other(detail: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self(se_memory::Error::other(detail))
    }

    /// Puts what was being done in front of the message, and keeps the rest.
    #[must_use]
    pub fn context(self, doing: impl fmt::Display) -> Self {
        Self(self.0.context(doing))
    }

    /// The canonical code.
    pub fn code(&self) -> Code {
        self.0.code()
    }

    /// The number that the driver answered with, if the error came from one.
    pub fn driver_code(&self) -> Option<u32> {
        self.0.driver_code()
    }

    /// The wrapped error, if it is a `T`.
    pub fn detail<T: std::error::Error + 'static>(&self) -> Option<&T> {
        self.0.detail()
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(Code::InvalidArgument, message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

impl From<Error> for se_memory::Error {
    fn from(error: Error) -> Self {
        error.0
    }
}

impl<T> From<Rejected<T>> for Error {
    fn from(rejected: Rejected<T>) -> Self {
        Self(rejected.into())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self(error.into())
    }
}

impl From<xla_literal::Error> for Error {
    fn from(error: xla_literal::Error) -> Self {
        let code = match error.code() {
            xla_literal::Code::InvalidArgument => Code::InvalidArgument,
            xla_literal::Code::NotFound => Code::NotFound,
            xla_literal::Code::PermissionDenied => Code::FailedPrecondition,
            xla_literal::Code::ResourceExhausted => Code::ResourceExhausted,
            xla_literal::Code::OutOfRange => Code::OutOfRange,
            xla_literal::Code::Unimplemented => Code::Unimplemented,
            _ => Code::Unknown,
        };
        Self::wrap(code, error)
    }
}
