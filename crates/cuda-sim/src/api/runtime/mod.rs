//! The CUDA runtime API, as `libcudart.so.12` and `libcudart.so.13`.
//!
//! NVIDIA's runtime uses private parts of the driver, so this one takes its place. It is written over
//! the driver's public functions alone. Both APIs share their handles, flags and error numbers.

/// Calls a driver function, whose arguments are all integers and pointers.
macro_rules! cu {
    ($name:ident($($argument:expr),*)) => {
        $crate::api::runtime::call::driver(
            stringify!($name),
            &[$($crate::api::runtime::call::Word::word($argument)),*],
        )
    };
}

/// Calls a driver function, and gives the value of this type that it writes through its first argument.
macro_rules! get {
    ($type:ty, $name:ident($($argument:expr),*)) => {{
        let mut value = <$type>::default();
        cu!($name(&raw mut value $(, $argument)*)).map(|()| value)
    }};
}

/// Defines the functions of a module that answer with an error code, and `find`, which looks them up.
/// Each says what it [`Needs`](call::Needs). One whose name ends in `_12` is CUDA 12's form.
macro_rules! functions {
    ($($needs:ident fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {
        $(
            #[allow(clippy::too_many_arguments)]
            fn $name($($argument: $type),*) -> crate::code::Result $body
        )*

        pub(super) fn find(name: &str, per_thread: bool) -> Option<crate::api::Entry> {
            $(if name == stringify!($name) {
                extern "C" fn entry<const PER_THREAD: bool>($($argument: $type),*) -> crate::code::Code {
                    use super::call::{Needs, enter};
                    enter(stringify!($name), Needs::$needs, PER_THREAD, &|| $name($($argument),*))
                }
                let entry = if per_thread { entry::<true> as *const () } else { entry::<false> as _ };
                return Some(crate::api::Entry(entry));
            })*
            None
        }
    };
}

mod call;
mod copy;
mod device;
mod errors;
mod forwarded;
mod graph;
mod launch;
mod memory;
mod registration;

use super::Entry;
use crate::code::Code;
use crate::process;

/// The function that a release of the runtime exports under this name.
pub fn entry(release: u32, export: &str) -> Entry {
    extern "C" fn unsupported() -> Code {
        errors::remember(Code::NOT_SUPPORTED)
    }
    let name = export.trim_end_matches("_ptsz").trim_end_matches("_ptds");
    let chapters =
        [copy::find, device::find, forwarded::find, graph::find, launch::find, memory::find];
    let find = |form: &str| chapters.iter().find_map(|find| find(form, name != export));
    let own_form = (release == 12).then(|| find(&format!("{name}_12"))).flatten();
    let found = own_form.or_else(|| find(name));
    found.or_else(|| errors::find(name)).or_else(|| registration::find(name)).unwrap_or_else(|| {
        process::warn(format!("the simulator does not support {name}"));
        Entry(unsupported as *const ())
    })
}
