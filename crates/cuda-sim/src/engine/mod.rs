//! Queues work on streams and runs it later, on a device thread and a callback thread per lease.

mod capture;
mod flag;
mod pages;
mod schedule;
mod stream;
mod view;
mod wait;
mod watch;
mod work;
mod worker;

pub use capture::{Capture, CaptureMode, Executable, Graph};
pub use flag::{Condition, Flag};
pub use schedule::Scheduler;
pub use stream::{Role, Stream};
pub use view::View;
pub use work::{Body, HostCall, Launch, StandIn, Work};
pub use worker::{refuse_inside_callback, start};
