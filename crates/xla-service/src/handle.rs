//! Numbers that name what a tracker holds.

use std::fmt;

use se_base::sync::atomic::{AtomicI64, Ordering};
use serde::{Deserialize, Serialize};

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident, $noun:literal) => {
        $(#[$doc])*
        ///
        /// A tracker issues them from 1 up and never reuses one. It serializes as its number.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(i64);

        impl $name {
            /// The handle with this number.
            pub const fn new(number: i64) -> Self {
                Self(number)
            }

            /// Its number.
            pub const fn get(self) -> i64 {
                self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, concat!($noun, " handle {}"), self.0)
            }
        }
    };
}

handle!(
    /// Names a value on one or more devices, until it is unregistered.
    GlobalDataHandle,
    "data"
);
handle!(
    /// Names an execution, until it has been waited for or detached.
    ExecutionHandle,
    "execution"
);

#[derive(Default)]
pub(crate) struct Numbering(AtomicI64);

impl Numbering {
    pub(crate) fn issue(&self) -> i64 {
        self.0.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// This is how a freed handle is told from an unknown one without keeping anything for it.
    pub(crate) fn has_issued(&self, number: i64) -> bool {
        (1..=self.0.load(Ordering::Relaxed)).contains(&number)
    }
}
