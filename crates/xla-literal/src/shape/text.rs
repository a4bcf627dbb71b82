//! Prints shapes as XLA does. `Debug` and serde use the same text.

use std::fmt;

use super::{ArrayShape, Layout, Shape, TupleShape};

/// XLA marks every fifth element of a tuple with its index.
const INDEX_COMMENT_INTERVAL: usize = 5;

pub(super) struct Commas<'a>(pub &'a [usize]);

impl fmt::Display for Commas<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, number) in self.0.iter().enumerate() {
            write!(f, "{}{number}", if index == 0 { "" } else { "," })?;
        }
        Ok(())
    }
}

impl fmt::Display for ArrayShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[", self.element_type())?;
        for (dimension, size) in self.dims().iter().enumerate() {
            let comma = if dimension == 0 { "" } else { "," };
            let at_most = if self.is_dynamic_dimension(dimension) { "<=" } else { "" };
            write!(f, "{comma}{at_most}{size}")?;
        }
        f.write_str("]")?;
        if self.rank() > 0 {
            write!(f, "{}", self.layout())?;
        }
        Ok(())
    }
}

impl fmt::Display for TupleShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(")?;
        for (index, element) in self.elements().iter().enumerate() {
            if index > 0 {
                f.write_str(", ")?;
                if index % INDEX_COMMENT_INTERVAL == 0 {
                    write!(f, "/*index={index}*/")?;
                }
            }
            element.fmt(f)?;
        }
        f.write_str(")")
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Array(array) => array.fmt(f),
            Self::Tuple(tuple) => tuple.fmt(f),
            Self::Token => f.write_str("token[]"),
        }
    }
}

macro_rules! debug_as_text {
    ($($shape:ty),*) => {$(
        impl fmt::Debug for $shape {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    )*};
}

debug_as_text!(ArrayShape, Layout, Shape, TupleShape);

#[cfg(feature = "serde")]
macro_rules! serde_as_text {
    ($($shape:ty),*) => {$(
        impl serde::Serialize for $shape {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $shape {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}

#[cfg(feature = "serde")]
serde_as_text!(ArrayShape, crate::ElementType, Shape);
