//! The driver's C API, a module per chapter.
//!
//! The entry points are not `unsafe fn`s because Rust code never calls them: they are reached only
//! through [`ENTRIES`], by callers that are bound by the C API's rules for pointers.

#![allow(non_snake_case)]

mod call;
mod context;
mod copy;
mod device;
mod event;
mod function;
mod graph;
mod header;
mod launch;
mod lookup;
mod mapping;
mod memory;
mod module;
mod per_thread;
mod pointer;
mod pool;
mod stream;

pub use stream::submit_unseen;
pub use table::{ENTRIES, SYMBOLS};

/// The address of an entry point.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Entry(pub(crate) *const ());

// SAFETY: it points at code.
unsafe impl Sync for Entry {}

mod table {
    use super::Entry;
    use super::lookup::missing;
    use crate::code::Code;

    mod implemented {
        pub use crate::api::{
            context::*, copy::*, device::*, event::*, function::*, graph::*, launch::*, lookup::*,
            mapping::*, memory::*, module::*, per_thread::*, pool::*, stream::*,
        };
    }

    include!(concat!(env!("OUT_DIR"), "/table.rs"));
}
