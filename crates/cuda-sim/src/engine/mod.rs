//! A lease's state, and running the work queued on its streams, on a device thread and a callback
//! thread per lease.

mod blocks;
mod capture;
mod collect;
mod exchange;
mod flag;
mod graph;
mod graph_memory;
mod heap;
mod kernel;
mod plan;
mod ptx;
mod release;
mod replay;
mod resources;
mod schedule;
mod stream;
mod timing;
mod view;
mod wait;
mod watch;
mod work;
mod worker;
mod world;

pub use blocks::Blocks;
pub use capture::CaptureMode;
pub use exchange::Exchange;
pub use flag::{Condition, Flag};
pub use graph::{Action, Graph, Node, Task};
pub use graph_memory::GraphAllocation;
pub use heap::HEAP_BYTES;
pub use kernel::Kernel;
pub use replay::{Executable, Step, exits};
pub use resources::{
    Array, Event, Function, JitLog, JitOptions, Library, LibraryKernel, Link, Module, Pool, Record,
    Settings,
};
pub use stream::{Role, Stream};
pub use view::View;
pub use work::{Body, HostCall, Launch, StandIn, Work};
pub use worker::{refuse_inside_callback, start};
pub use world::{Locked, World};
