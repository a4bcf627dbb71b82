//! XLA's way of passing a tuple to a kernel as one pointer.

use se_memory::{DeviceAddress, DeviceBuffer, Stream};
use xla_literal::Shape;

use crate::{DeviceValue, Error, Result};

/// A tuple's table on the device: the 8-byte address of each element, in order.
///
/// A nested tuple's entry points to its own table, and that of a token or anything empty is null.
/// The tables keep no leaf alive: launch with the leaves as [`Indirect`](se_memory::Indirect).
#[derive(Debug)]
pub struct TupleTables(DeviceBuffer<DeviceAddress>);

impl TupleTables {
    /// Queues writing all of a value's tables, in one copy.
    ///
    /// # Errors
    /// `InvalidArgument` if it is no tuple or is on another device, or those of [`Stream::upload`].
    pub fn write(stream: &Stream, value: &DeviceValue) -> Result<Self> {
        value.check_on(stream.device())?;
        Self::write_addresses(
            stream,
            value.shape(),
            value.leaves().iter().map(|leaf| leaf.address()),
        )
    }

    /// Like [`Self::write`], for leaves that are not held in a [`DeviceValue`].
    ///
    /// # Errors
    /// As [`Self::write`], and `InvalidArgument` unless there is one address for each leaf.
    pub fn write_addresses(
        stream: &Stream,
        shape: &Shape,
        mut leaves: impl ExactSizeIterator<Item = DeviceAddress>,
    ) -> Result<Self> {
        let Some(elements) = shape.as_tuple().filter(|_| leaves.len() == shape.leaves().len())
        else {
            return Err(Error::invalid(format_args!(
                "{shape} is not a tuple of {} leaves",
                leaves.len()
            )));
        };
        let mut tables = stream.allocate(entry_count(elements))?;
        let mut entries = Vec::with_capacity(tables.len());
        append_table(elements, tables.address(), &mut leaves, &mut entries);
        stream.write(&entries, &mut tables)?;
        Ok(Self(tables))
    }

    /// All the tables, with the outermost first, so that this is the argument to pass.
    pub fn buffer(&self) -> &DeviceBuffer<DeviceAddress> {
        &self.0
    }
}

fn entry_count(elements: &[Shape]) -> usize {
    elements.len() + elements.iter().filter_map(Shape::as_tuple).map(entry_count).sum::<usize>()
}

fn append_table(
    elements: &[Shape],
    base: DeviceAddress,
    leaves: &mut impl Iterator<Item = DeviceAddress>,
    entries: &mut Vec<DeviceAddress>,
) {
    let first = entries.len();
    entries.resize(first + elements.len(), DeviceAddress::NULL);
    for (index, element) in elements.iter().enumerate() {
        if element.as_array().is_some() {
            entries[first + index] = leaves.next().unwrap_or_default();
        } else if let Some(nested @ [_, ..]) = element.as_tuple() {
            entries[first + index] = base.offset(size_of_val(&entries[..]));
            append_table(nested, base, leaves, entries);
        }
    }
}
