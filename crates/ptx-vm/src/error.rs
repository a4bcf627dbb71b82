//! What can go wrong while reading PTX, and while running it.

use std::fmt;

pub(crate) type Parsed<T> = Result<T, ParseError>;

/// Why PTX text was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ParseErrorKind {
    /// The text is not valid PTX.
    Malformed,
    /// The text may be valid, but it needs something that the interpreter lacks or exceeds a limit.
    Unsupported,
    /// The `.version` is later than the newest that this release accepts, 9.5.
    VersionTooNew,
}

/// PTX text that was refused, with the line at fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("PTX line {line}: {message}")]
pub struct ParseError {
    kind: ParseErrorKind,
    line: u32,
    message: String,
}

impl ParseError {
    pub(crate) fn new(kind: ParseErrorKind, line: u32, message: impl Into<String>) -> Self {
        // Messages quote the text, whose names can be of any length.
        Self { kind, line, message: format!("{:.400}", message.into()) }
    }

    pub(crate) fn malformed(line: u32, message: impl Into<String>) -> Self {
        Self::new(ParseErrorKind::Malformed, line, message)
    }

    pub(crate) fn unsupported(line: u32, what: impl fmt::Display) -> Self {
        Self::new(ParseErrorKind::Unsupported, line, format!("{what} is not supported"))
    }

    pub(crate) fn over_limit<T: fmt::Display>(line: u32, what: &str, count: T, limit: T) -> Self {
        let message = format!("{count} {what} exceed the limit of {limit}");
        Self::new(ParseErrorKind::Unsupported, line, message)
    }

    /// The class of the error.
    pub fn kind(&self) -> ParseErrorKind {
        self.kind
    }

    /// The line of the PTX text, counted from 1.
    pub fn line(&self) -> u32 {
        self.line
    }

    /// What is wrong, without the line.
    pub fn message(&self) -> &str {
        &self.message
    }
}

/// Why a launch stopped early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FaultKind {
    /// The launch does not fit the kernel or the limits of a GPU. Nothing ran.
    InvalidLaunch,
    /// The kernel needs something that the interpreter lacks.
    Unsupported,
    /// An access outside global, shared, local or parameter memory, or a call through a bad pointer.
    IllegalAddress,
    /// An access whose address is not a multiple of its size.
    MisalignedAddress,
    /// An instruction used in a way that PTX leaves undefined, such as a shuffle whose mask leaves
    /// out the calling thread.
    IllegalInstruction,
    /// A `trap` instruction.
    Trap,
    /// A failed device-side `assert`.
    Assert,
    /// Threads wait at barriers that can never complete.
    BarrierDeadlock,
    /// Calls were nested too deeply.
    StackOverflow,
    /// The launch used up its [instruction budget](crate::Launch::instruction_budget).
    BudgetExhausted,
}

/// The thread that caused a [`Fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Culprit {
    pub block: [u32; 3],
    pub thread: [u32; 3],
}

/// A launch that stopped early. Writes made before the fault have reached memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault(pub(crate) Box<FaultDetails>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FaultDetails {
    pub kind: FaultKind,
    pub kernel: String,
    pub line: u32,
    pub source: Option<(String, u32)>,
    pub culprit: Option<Culprit>,
    pub address: Option<u64>,
    pub message: String,
}

impl Fault {
    /// The class of the fault.
    pub fn kind(&self) -> FaultKind {
        self.0.kind
    }

    /// The PTX line of the instruction, or of the kernel's header for an invalid launch.
    pub fn line(&self) -> u32 {
        self.0.line
    }

    /// The source file and line of the instruction, if the PTX was compiled with `-lineinfo` or `-G`.
    pub fn source_line(&self) -> Option<(&str, u32)> {
        self.0.source.as_ref().map(|(file, line)| (&**file, *line))
    }

    /// The `blockIdx` of the faulting thread. `None` if nothing ran.
    pub fn block(&self) -> Option<[u32; 3]> {
        self.0.culprit.map(|culprit| culprit.block)
    }

    /// The `threadIdx` of the faulting thread. `None` if nothing ran.
    pub fn thread(&self) -> Option<[u32; 3]> {
        self.0.culprit.map(|culprit| culprit.thread)
    }

    /// The address of an illegal or misaligned access.
    pub fn address(&self) -> Option<u64> {
        self.0.address
    }

    /// What happened, without the kernel, line, block and thread.
    pub fn message(&self) -> &str {
        &self.0.message
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kernel `{}`, PTX line {}", self.0.kernel, self.0.line)?;
        if let Some((file, line)) = &self.0.source {
            write!(f, " ({file}:{line})")?;
        }
        if let Some(Culprit { block, thread }) = self.0.culprit {
            write!(f, ", block {block:?}, thread {thread:?}")?;
        }
        write!(f, ": {}", self.0.message)
    }
}

impl std::error::Error for Fault {}
