//! The kinds of access, and which of them race.

use crate::exec::access::Verb;
use crate::ir::Access;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Touch {
    #[default]
    Read,
    Write,
    AtomicRead,
    AtomicWrite,
    Update,
    CompareAndSwap,
}

impl Touch {
    pub const ALL: [Self; 6] = [
        Self::Read,
        Self::Write,
        Self::AtomicRead,
        Self::AtomicWrite,
        Self::Update,
        Self::CompareAndSwap,
    ];

    pub fn of(verb: Verb, access: Access) -> Self {
        match (verb, access) {
            (Verb::Read, Access::Plain) => Self::Read,
            (Verb::Write, Access::Plain) => Self::Write,
            (Verb::Read, _) => Self::AtomicRead,
            (Verb::Write, _) => Self::AtomicWrite,
            (Verb::Update, Access::CompareAndSwap) => Self::CompareAndSwap,
            (Verb::Update, _) => Self::Update,
        }
    }

    #[inline]
    pub fn is_atomic(self) -> bool {
        !matches!(self, Self::Read | Self::Write)
    }

    #[inline]
    pub fn stores(self) -> bool {
        matches!(self, Self::Write | Self::AtomicWrite)
    }

    #[inline]
    pub fn reads(self) -> bool {
        !self.stores()
    }

    #[inline]
    pub fn writes(self) -> bool {
        !matches!(self, Self::Read | Self::AtomicRead)
    }

    /// A plain read does not race with a compare-and-swap: it is the usual first guess of its loop.
    #[inline]
    pub fn races_with(self, other: Self) -> bool {
        let one_way = |a, b| {
            a == Self::Write || a == Self::Read && matches!(b, Self::AtomicWrite | Self::Update)
        };
        one_way(self, other) || one_way(other, self)
    }

    pub fn action(self) -> &'static str {
        match self {
            Self::Read => "reads",
            Self::Write => "writes",
            Self::AtomicRead => "reads atomically",
            Self::AtomicWrite => "writes atomically",
            Self::Update | Self::CompareAndSwap => "updates atomically",
        }
    }
}
