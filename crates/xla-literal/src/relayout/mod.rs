//! Copies an array from one layout into another.

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod sse2;
mod transpose;

use smallvec::SmallVec;

use crate::{ArrayShape, Layout, Result};
use transpose::Plane;

/// Copies the array in `source` into `destination`, in another layout.
///
/// Every byte of `destination` is written. Neither buffer needs any alignment. If both layouts
/// put the elements in the same order, this is one plain copy.
///
/// # Errors
/// If a buffer's length is not the shape's byte size, or `layout` has another rank.
pub fn relayout(
    source: &[u8],
    shape: &ArrayShape,
    destination: &mut [u8],
    layout: &Layout,
) -> Result<()> {
    shape.check_bytes(source.len())?;
    shape.check_bytes(destination.len())?;
    shape.check_layout(layout)?;
    if shape.layout() == layout || source.is_empty() {
        destination.copy_from_slice(source);
        return Ok(());
    }

    let mut axes = merged_axes(shape, layout);
    // What is contiguous on both sides moves as one cell.
    let mut cell = shape.element_type().byte_size();
    if axes.first().is_some_and(|axis| axis.source_stride == cell) {
        cell *= axes.remove(0).len;
    }
    let Some(source_minor) = axes.iter().position(|axis| axis.source_stride == cell) else {
        destination.copy_from_slice(source);
        return Ok(());
    };
    let columns = axes.remove(source_minor);
    let rows = axes.remove(0);
    let plane = Plane {
        rows: rows.len,
        columns: columns.len,
        cell,
        source_stride: rows.source_stride,
        destination_stride: columns.destination_stride,
    };
    copy_planes(source, destination, &axes, &plane);
    Ok(())
}

/// A dimension, or several that are adjacent in both layouts. Strides are in bytes.
struct Axis {
    len: usize,
    source_stride: usize,
    destination_stride: usize,
}

/// The axes in the destination's order, fastest-varying first, without those of length 1.
fn merged_axes(shape: &ArrayShape, layout: &Layout) -> SmallVec<[Axis; 8]> {
    let element = shape.element_type().byte_size();
    let strides = shape.strides();
    let mut axes = SmallVec::<[Axis; 8]>::new();
    let mut destination_stride = element;
    for &dim in layout.minor_to_major() {
        let (len, source_stride) = (shape.dims()[dim], strides[dim] * element);
        match axes.last_mut() {
            _ if len == 1 => {}
            Some(last) if last.source_stride * last.len == source_stride => last.len *= len,
            _ => axes.push(Axis { len, source_stride, destination_stride }),
        }
        destination_stride *= len;
    }
    axes
}

fn copy_planes(source: &[u8], destination: &mut [u8], outer: &[Axis], plane: &Plane) {
    let Some((axis, inner)) = outer.split_last() else {
        return plane.transpose(source, destination);
    };
    for index in 0..axis.len {
        let destination = &mut destination[index * axis.destination_stride..];
        copy_planes(&source[index * axis.source_stride..], destination, inner, plane);
    }
}
