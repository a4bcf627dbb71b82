//! The crate's error type.

use std::{fmt, io, path::PathBuf, sync::Arc};

use crate::{ElementType, Shape};

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The canonical status code of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Code {
    /// The input is malformed, or does not fit the request.
    InvalidArgument,
    /// There is no such file, or no array of that name.
    NotFound,
    /// The file may not be read or written.
    PermissionDenied,
    /// Memory or disk space ran out, or a stated limit was passed.
    ResourceExhausted,
    /// A position lies past the end of the data.
    OutOfRange,
    /// The input is valid, but uses something that this crate does not support.
    Unimplemented,
    /// The operating system reported an error with no closer match.
    Unknown,
}

/// Why an operation failed. It prints as one line that includes the cause.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Shape text, dimensions or a layout that describe no valid shape.
    #[error("invalid shape: {message}")]
    #[non_exhaustive]
    InvalidShape {
        /// What is wrong, for a person to read.
        message: String,
    },
    /// A value of one shape where another was needed.
    #[error("expected a value of shape {expected}, found {found}")]
    #[non_exhaustive]
    ShapeMismatch {
        /// The shape that was needed.
        expected: Shape,
        /// The value's shape.
        found: Shape,
    },
    /// Elements were accessed as a type they do not have.
    #[error("the elements are {found}, not {expected}")]
    #[non_exhaustive]
    TypeMismatch {
        /// The type that was asked for.
        expected: ElementType,
        /// The elements' type.
        found: ElementType,
    },
    /// A buffer that is too long or too short for its shape.
    #[error("{shape} takes {expected} {unit}, but {found} were given")]
    #[non_exhaustive]
    SizeMismatch {
        /// The shape that the buffer was to have.
        shape: Shape,
        /// The length that the shape takes.
        expected: usize,
        /// The buffer's length.
        found: usize,
        /// What both lengths count: `"bytes"` or `"values"`.
        unit: &'static str,
    },
    /// A request that makes no sense for its value, such as the elements of a scalar.
    #[error("{message}")]
    #[non_exhaustive]
    InvalidArgument {
        /// What is wrong, for a person to read.
        message: String,
    },
    /// Stored data that breaks the rules of its format.
    #[error("{message}")]
    #[non_exhaustive]
    Malformed {
        /// What is wrong, for a person to read.
        message: String,
    },
    /// A name that none of a file's arrays has.
    #[error("{message}")]
    #[non_exhaustive]
    NotFound {
        /// What is wrong, for a person to read.
        message: String,
    },
    /// A position past the end of the data.
    #[error("{message}")]
    #[non_exhaustive]
    OutOfRange {
        /// What is wrong, for a person to read.
        message: String,
    },
    /// Valid input that this crate cannot represent.
    #[error("{message}")]
    #[non_exhaustive]
    Unsupported {
        /// What is wrong, for a person to read.
        message: String,
    },
    /// Input past one of the [limits](crate#limits).
    #[error("{what} is {found}, above the limit of {limit}")]
    #[non_exhaustive]
    LimitExceeded {
        /// The quantity that is limited.
        what: &'static str,
        /// How much was seen before the input was refused.
        found: u64,
        /// The most that is allowed.
        limit: u64,
    },
    /// The host could not supply the memory.
    #[error("could not allocate {bytes} bytes of host memory")]
    #[non_exhaustive]
    OutOfMemory {
        /// The size of the request.
        bytes: usize,
    },
    /// Reading or writing failed.
    #[error("{cause}")]
    #[non_exhaustive]
    Io {
        /// The operating system's error.
        cause: Arc<io::Error>,
    },
    /// An error in one of a file's named arrays.
    #[error("array {name:?}: {cause}")]
    #[non_exhaustive]
    Member {
        /// The array's name.
        name: String,
        /// What went wrong with it.
        cause: Box<Error>,
    },
    /// An error in a file.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    File {
        /// The path as the caller gave it.
        path: PathBuf,
        /// What went wrong with it.
        cause: Box<Error>,
    },
}

impl Error {
    /// The canonical code, for callers that handle classes of errors.
    pub fn code(&self) -> Code {
        match self {
            Self::InvalidShape { .. }
            | Self::ShapeMismatch { .. }
            | Self::TypeMismatch { .. }
            | Self::SizeMismatch { .. }
            | Self::InvalidArgument { .. }
            | Self::Malformed { .. } => Code::InvalidArgument,
            Self::NotFound { .. } => Code::NotFound,
            Self::OutOfRange { .. } => Code::OutOfRange,
            Self::Unsupported { .. } => Code::Unimplemented,
            Self::LimitExceeded { .. } | Self::OutOfMemory { .. } => Code::ResourceExhausted,
            Self::Io { cause } => io_code(cause.kind()),
            Self::Member { cause, .. } | Self::File { cause, .. } => cause.code(),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io { cause: Arc::new(error) }
    }
}

fn io_code(kind: io::ErrorKind) -> Code {
    use io::ErrorKind as Kind;
    match kind {
        Kind::NotFound => Code::NotFound,
        Kind::PermissionDenied | Kind::ReadOnlyFilesystem => Code::PermissionDenied,
        Kind::StorageFull | Kind::QuotaExceeded | Kind::FileTooLarge | Kind::OutOfMemory => {
            Code::ResourceExhausted
        }
        Kind::InvalidData
        | Kind::InvalidInput
        | Kind::IsADirectory
        | Kind::NotADirectory
        | Kind::UnexpectedEof => Code::InvalidArgument,
        Kind::Unsupported => Code::Unimplemented,
        _ => Code::Unknown,
    }
}

pub(crate) fn check_limit(what: &'static str, found: u64, limit: u64) -> Result<()> {
    if found > limit {
        return Err(Error::LimitExceeded { what, found, limit });
    }
    Ok(())
}

/// Shows the start of untrusted text, quoted and escaped, so that a message stays one short line.
pub(crate) struct Excerpt<'a>(pub &'a str);

impl fmt::Display for Excerpt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(60) {
            Some((end, _)) => write!(f, "{:?}...", &self.0[..end]),
            None => write!(f, "{:?}", self.0),
        }
    }
}

impl From<Error> for se_base::Error {
    fn from(error: Error) -> Self {
        let code = match error.code() {
            Code::InvalidArgument => se_base::Code::InvalidArgument,
            Code::NotFound => se_base::Code::NotFound,
            Code::PermissionDenied => se_base::Code::FailedPrecondition,
            Code::ResourceExhausted => se_base::Code::ResourceExhausted,
            Code::OutOfRange => se_base::Code::OutOfRange,
            Code::Unimplemented => se_base::Code::Unimplemented,
            Code::Unknown => se_base::Code::Unknown,
        };
        Self::wrap(code, error)
    }
}
