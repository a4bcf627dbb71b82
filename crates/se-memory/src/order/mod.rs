//! Order and failure: when queued work has stopped, how it fared, and what must wait for it.
//!
//! A backend says only whether the work on one stream is pending, done, failed or lost with its device.
//! What that means for other streams, for buffers and for memory is decided here and nowhere else.
//!
//! | Type | Is | Owned by |
//! |---|---|---|
//! | [`StreamTimeline`] | What the host knows of one stream's work, and the stream's first error | Its stream, and every fence on it |
//! | [`Fence`] | An operation of a timeline, and all before it | Whoever must come after it: a history, a freed block, an event |
//! | [`History`] | The fences of a buffer's last write and of the reads since | The buffer |
//! | [`StandingReader`] | The fence of a graph's last replay | The graph, and the histories of the buffers that it only reads |
//! | [`Waits`] | How far a stream already comes after each other stream | The stream, under its lock |
//! | `Edge` | An unsettled wait for work on another device | The waiting timeline |
//!
//! Each operation gets a number, which is the raw stream's checkpoint after it. A number is *issued* once its work is
//! queued. It has *settled* once that work and all before it are proven to have stopped touching
//! memory, whether or not they succeeded. Its *outcome* says whether they did.
//!
//! Locks are taken in this order: a stream's, a timeline's `event_lock`, and then any one of the others.

mod completion;
mod edges;
mod event_pool;
mod fence;
mod history;
mod label;
mod loss;
mod recorded;
mod standing;
mod timeline;
mod waits;

pub(crate) use self::completion::Settling;
pub(crate) use self::event_pool::SharedEvent;
pub(crate) use self::fence::{Fence, Fences, add_fence};
pub(crate) use self::history::History;
pub(crate) use self::label::StreamLabel;
pub(crate) use self::loss::{DeviceTimelines, KnownKernels};
pub(crate) use self::standing::StandingReader;
pub(crate) use self::timeline::StreamTimeline;
pub(crate) use self::waits::{Dependency, Waits};
