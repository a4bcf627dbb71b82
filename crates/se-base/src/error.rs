//! The error type that every layer of the runtime shares.

use std::fmt;
use std::sync::Arc;

/// A result whose error is the runtime's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The canonical status code of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Code {
    /// The work was cancelled.
    Cancelled,
    /// An error from the caller's own code, with no better class.
    Unknown,
    /// The request is wrong whatever state the runtime is in.
    InvalidArgument,
    /// A timeout passed first.
    DeadlineExceeded,
    /// No such handle, kernel, global or platform.
    NotFound,
    /// Not enough memory, devices or threads.
    ResourceExhausted,
    /// The request is wrong in the present state, such as sending to a closed queue.
    FailedPrecondition,
    /// The other side went away in the middle of its work.
    Aborted,
    /// A range reaches past the end of a buffer, or a feed ended too early.
    OutOfRange,
    /// This platform or build cannot do that.
    Unimplemented,
    /// A kernel, the device or the driver failed.
    Internal,
    /// Not now: there is no driver, or a call that may not wait would have had to.
    Unavailable,
}

/// A failure, with its [`Code`] and a one-line message that has the numbers involved.
///
/// Cloning is cheap, so that every waiter can receive a stream's first error.
#[derive(Clone, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Error(Arc<Fields>);

#[derive(Clone)]
struct Fields {
    code: Code,
    message: String,
    driver_code: Option<u32>,
    detail: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// Makes an error from a code and a message.
    #[cold]
    pub fn new(code: Code, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self(Arc::new(Fields { code, message, driver_code: None, detail: None }))
    }

    /// Wraps another error, which gives the message and can be had back with [`Self::detail`].
    #[cold]
    pub fn wrap(code: Code, detail: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        let detail = detail.into();
        Self::new(code, &detail).edit(|fields| fields.detail = Some(detail.into()))
    }

    /// Wraps an error of the caller's own, as [`Code::Unknown`].
    pub fn other(detail: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::wrap(Code::Unknown, detail)
    }

    /// Puts what was being done in front of the message, and keeps the rest.
    #[cold]
    #[must_use]
    pub fn context(self, doing: impl fmt::Display) -> Self {
        self.edit(|fields| fields.message = format!("{doing}: {}", fields.message))
    }

    /// The canonical code.
    pub fn code(&self) -> Code {
        self.0.code
    }

    /// The number that the driver answered with (a `CUresult`), if the error came from one.
    pub fn driver_code(&self) -> Option<u32> {
        self.0.driver_code
    }

    /// The wrapped error, if it is a `T`. An allocator's account of exhaustion travels this way.
    pub fn detail<T: std::error::Error + 'static>(&self) -> Option<&T> {
        self.0.detail.as_deref()?.downcast_ref()
    }

    /// Makes an error with [`Code::InvalidArgument`].
    #[cold]
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(Code::InvalidArgument, message)
    }

    /// Attaches the number that the driver answered with.
    #[must_use]
    pub fn with_driver_code(self, number: u32) -> Self {
        self.edit(|fields| fields.driver_code = Some(number))
    }

    /// The same error, holding nothing of the caller's.
    pub(crate) fn without_detail(&self) -> Self {
        self.clone().edit(|fields| fields.detail = None)
    }

    fn edit(mut self, change: impl FnOnce(&mut Fields)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

/// Lets `?` pass on a file's error in a loader or a callback. It stays as the [detail](Error::detail).
impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        use std::io::ErrorKind;

        let code = match error.kind() {
            ErrorKind::NotFound => Code::NotFound,
            ErrorKind::InvalidInput
            | ErrorKind::InvalidData
            | ErrorKind::IsADirectory
            | ErrorKind::NotADirectory
            | ErrorKind::UnexpectedEof => Code::InvalidArgument,
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => Code::FailedPrecondition,
            ErrorKind::OutOfMemory
            | ErrorKind::StorageFull
            | ErrorKind::QuotaExceeded
            | ErrorKind::FileTooLarge => Code::ResourceExhausted,
            ErrorKind::TimedOut => Code::DeadlineExceeded,
            ErrorKind::Unsupported => Code::Unimplemented,
            _ => Code::Unknown,
        };
        Self::wrap(code, error)
    }
}

// One line, because `unwrap` and `fn main() -> Result` show this form.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.code, self.0.message)
    }
}
