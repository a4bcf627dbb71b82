//! A lease's state, and running the work queued on its streams, on a device thread and a callback
//! thread per lease.

mod capture;
mod collect;
mod flag;
mod kernel;
mod pages;
mod release;
mod resources;
mod schedule;
mod stream;
mod view;
mod wait;
mod watch;
mod work;
mod worker;
mod world;

pub use capture::{CaptureMode, Executable};
pub use flag::{Condition, Flag};
pub use kernel::Kernel;
pub use resources::{Event, Function, Module, Pool, Record};
pub use stream::{Role, Stream};
use view::View;
pub use work::{Body, HostCall, Launch, StandIn, Work};
pub use worker::{refuse_inside_callback, start};
pub use world::{Locked, World};
