//! Executables, and the executions that run them.

mod async_context;
mod async_execution;
mod context;
mod executable;
mod extensions;
mod peers;
mod profile;
mod replica;
mod status;
mod tracker;
mod uncollected;

pub use self::async_context::AsyncRunContext;
pub use self::async_execution::AsyncExecution;
pub(crate) use self::context::Replica;
pub use self::context::RunContext;
pub use self::executable::{Executable, Parameter, Passing, RunFuture, Signature};
pub use self::extensions::{Extension, Extensions};
pub use self::peers::CollectivePart;
pub(crate) use self::peers::Peers;
pub use self::profile::ExecutionProfile;
pub(crate) use self::replica::{Argument, ReplicaRun, Update};
pub(crate) use self::status::ReplicaStatus;
pub use self::tracker::ExecutionTracker;
