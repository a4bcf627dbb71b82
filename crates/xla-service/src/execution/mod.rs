//! Executables, and the executions that run them.

mod async_execution;
mod context;
mod executable;
mod extensions;
mod profile;
mod replica;
mod tracker;

pub use self::async_execution::AsyncExecution;
pub use self::context::RunContext;
pub use self::executable::{Executable, Parameter, Passing, Signature};
pub use self::extensions::{Extension, Extensions};
pub use self::profile::ExecutionProfile;
pub(crate) use self::replica::{Argument, Issue, ReplicaRun};
pub use self::tracker::ExecutionTracker;
