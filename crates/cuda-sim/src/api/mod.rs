//! The driver's C API, a module per chapter.
//!
//! The entry points are not `unsafe fn`s because Rust code never calls them: they are reached only
//! through [`ENTRIES`], by callers that are bound by the C API's rules for pointers.

#![allow(non_snake_case)]

mod array;
mod blocks;
mod call;
mod capture;
mod context;
mod copy;
mod device;
mod event;
mod executable;
mod fill;
mod for_nccl;
mod function;
mod graph;
mod graph_memory;
mod header;
mod jit;
mod launch;
mod library;
mod link;
mod lookup;
mod managed;
mod mapping;
mod memory;
mod module;
mod node;
mod node_params;
mod per_thread;
mod pointer;
mod pointer_attributes;
mod pool;
pub mod runtime;
mod stream;
mod transfer;
mod update;

pub use blocks::{cudaSimBlockAllocated, cudaSimBlocksForgotten};
pub use for_nccl::{find_device, find_stream};
pub use pointer::{In, Out};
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
            array::*, capture::*, context::*, copy::*, device::*, event::*, executable::*, fill::*,
            function::*, graph::*, launch::*, library::*, link::*, lookup::*, managed::*,
            mapping::*, memory::*, module::*, node::*, node_params::*, per_thread::*,
            pointer_attributes::*, pool::*, stream::*,
        };
    }

    include!(concat!(env!("OUT_DIR"), "/table.rs"));
}
