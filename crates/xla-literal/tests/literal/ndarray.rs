//! Conversions to and from `ndarray`.

use ndarray::{Array, Array2, Array3, Ix2, Ix3, IxDyn, s};
use xla_literal::{ArrayView, Code, Literal};

use crate::support::{assert_refused, noise};

fn cube() -> Array3<i32> {
    Array::from_iter(0..24).into_shape_with_order((2, 3, 4)).unwrap()
}

#[test]
fn a_standard_array_moves_both_ways_without_a_copy() {
    let array = cube();
    let address = array.as_ptr();
    let back: Array3<i32> = Literal::from_ndarray(array).unwrap().into_ndarray().unwrap();
    assert_eq!((back.as_ptr(), &back), (address, &cube()));
}

#[test]
fn permuted_sliced_reversed_and_empty_arrays_keep_their_values() {
    for array in [
        cube().permuted_axes([2, 0, 1]),
        cube().slice_move(s![1.., .., ..]),
        cube().slice_move(s![..1, 1..2, ..]),
        cube().slice_move(s![.., ..;2, 1..]),
        cube().slice_move(s![.., ..;-1, ..]),
        cube().slice_move(s![.., 1..1, ..]),
    ] {
        let literal = Literal::from_ndarray(array.clone()).unwrap();
        assert_eq!(literal.as_slice::<i32>().unwrap(), array.iter().copied().collect::<Vec<_>>());
        assert_eq!(literal.as_ndarray::<i32, Ix3>().unwrap(), array);
    }
}

#[test]
fn the_order_of_axes_in_memory_becomes_the_layout() {
    let array = cube().permuted_axes([2, 0, 1]);
    let view = ArrayView::from_ndarray(&array).unwrap();
    assert_eq!(view.shape().to_string(), "s32[4,2,3]{0,2,1}");
    let back = view.as_ndarray::<i32, Ix3>().unwrap();
    assert_eq!((back.as_ptr(), back), (array.as_ptr(), array.view()));

    for refused in [array.slice(s![..;2, .., ..]), array.slice(s![..;-1, .., ..])] {
        assert_refused(ArrayView::from_ndarray(&refused), Code::InvalidArgument, "no dense layout");
    }
}

#[test]
fn a_column_major_literal_is_indexed_logically() {
    let mut literal = Literal::new("u8[2,2]{0,1}".parse().unwrap(), vec![1u8, 3, 2, 4]).unwrap();
    literal.as_ndarray_mut::<u8, Ix2>().unwrap()[[0, 1]] = 9;
    let array: Array2<u8> = literal.into_ndarray().unwrap();
    assert_eq!(array, ndarray::array![[1, 9], [3, 4]]);
}

#[test]
fn the_wrong_rank_or_type_is_refused() {
    assert_refused(noise("f32[2]").into_ndarray::<f32, Ix2>(), Code::InvalidArgument, "rank 2");
    assert_refused(noise("f32[2]").as_ndarray::<u8, IxDyn>(), Code::InvalidArgument, "not u8");
}
