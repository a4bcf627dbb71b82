//! Relayout, against a copy that takes one element at a time.

use proptest::{collection::vec, prelude::*, sample::select};
use xla_literal::{ArrayShape, Code, ElementType, Layout, relayout};

use crate::support::{array_shape, assert_refused, noise, seeded};

const GUARD: u8 = 0xa5;
const LINE_BYTES: usize = 64;

fn reference(source: &[u8], shape: &ArrayShape, layout: &Layout) -> Vec<u8> {
    let (dims, size) = (shape.dims(), shape.element_type().byte_size());
    let mut strides = vec![0; dims.len()];
    shape.layout().minor_to_major().iter().fold(size, |stride, &dim| {
        strides[dim] = stride;
        stride * dims[dim]
    });
    let order = layout.minor_to_major();
    let mut result = Vec::with_capacity(source.len());
    for position in 0..shape.element_count() {
        let (mut rest, mut offset) = (position, 0);
        for &dim in order {
            offset += rest % dims[dim] * strides[dim];
            rest /= dims[dim];
        }
        result.extend_from_slice(&source[offset..offset + size]);
    }
    result
}

/// Relays out to each distance past a cache line, with guard bytes on both sides.
fn check(shape_text: &str, layout: &Layout, misalignments: &[usize]) {
    let literal = noise(shape_text);
    let (shape, source) = (array_shape(&literal), literal.as_bytes().unwrap());
    let expected = reference(source, shape, layout);
    for misalignment in misalignments {
        let mut buffer = vec![GUARD; source.len() + 4 * LINE_BYTES];
        let start = buffer.as_ptr().align_offset(LINE_BYTES) + LINE_BYTES + misalignment;
        let end = start + source.len();
        relayout(source, shape, &mut buffer[start..end], layout).unwrap();
        assert!(buffer[start..end] == expected, "{shape} to {layout}, {misalignment} past a line");
        assert!(buffer[..start].iter().chain(&buffer[end..]).all(|&byte| byte == GUARD));
    }
}

fn layouts(rank: usize) -> impl Strategy<Value = Layout> {
    Just((0..rank).collect::<Vec<_>>())
        .prop_shuffle()
        .prop_map(|order| Layout::new(&order).unwrap())
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_layout_becomes_any_other(
        element_type in select(&["u8", "f16", "f32", "f64", "c128"][..]),
        (dims, from, to) in prop_oneof![vec(0..6usize, 0..6), vec(1..24usize, 3), vec(1..150usize, 2)]
            .prop_flat_map(|dims| (layouts(dims.len()), layouts(dims.len()), Just(dims)))
            .prop_map(|(from, to, dims)| (dims, from, to)),
        misalignment in 0..LINE_BYTES,
    ) {
        let shape = ArrayShape::new(element_type.parse().unwrap(), &dims).unwrap();
        check(&shape.with_layout(from).unwrap().to_string(), &to, &[misalignment]);
    }
}

#[test]
fn matrices_too_large_for_the_cache_are_right_at_every_alignment() {
    for shape in
        ["u8[2051,2112]", "f16[1029,2080]", "f32[1027,1040]", "f64[515,1032]", "c128[257,1028]"]
    {
        check(&format!("{shape}{{0,1}}"), &Layout::row_major(2).unwrap(), &[0, 1, 16, 56]);
    }
    // Rows that do not start on cache lines.
    check("f64[733,727]{0,1}", &Layout::row_major(2).unwrap(), &[0]);
}

#[test]
fn an_empty_array_may_have_huge_dimensions() {
    let shape = ArrayShape::new(ElementType::F32, &[1 << 62, 0, 1 << 62]).unwrap();
    relayout(&[], &shape, &mut [], &Layout::column_major(3).unwrap()).unwrap();
}

#[test]
fn wrong_sizes_are_refused() {
    let (shape, layout) = ("u8[2,3]".parse().unwrap(), Layout::column_major(2).unwrap());
    assert_refused(relayout(&[0; 5], &shape, &mut [0; 6], &layout), Code::InvalidArgument, "but 5");
    assert_refused(relayout(&[0; 6], &shape, &mut [0; 7], &layout), Code::InvalidArgument, "but 7");
    assert_refused(
        relayout(&[0; 6], &shape, &mut [0; 6], &Layout::row_major(3).unwrap()),
        Code::InvalidArgument,
        "rank 3",
    );
}
