//! Owned and borrowed values.

use std::fs;

use xla_literal::{
    ArrayShape, ArrayView, Code, Complex32, Complex64, ElementType, Literal, NativeType, Pred,
    Shape, bf16, f16,
};

use crate::support::{assert_refused, data, noise, shape, unhex};

fn moves_without_a_copy<T: NativeType>(value: T, name: &str) {
    let values = vec![value; 6];
    let address = values.as_ptr();
    let literal = Literal::from_vec(values, &[2, 3]).unwrap();
    assert_eq!(literal.shape().to_string(), format!("{name}[2,3]{{1,0}}"));
    assert_eq!(literal.as_slice::<T>().unwrap().as_ptr(), address);
    assert_eq!(literal.as_bytes().unwrap().len(), literal.shape().byte_size());
    assert_eq!(literal.clone().as_slice::<T>().unwrap(), [value; 6]);
    let back = literal.into_vec::<T>().unwrap();
    assert_eq!((back.as_ptr(), &back[..]), (address, &[value; 6][..]));

    assert_eq!(Literal::scalar(value).to_scalar::<T>().unwrap(), value);
    for len in [0, 3] {
        let zeros = Literal::zeros(&Shape::array::<T>(&[len]).unwrap()).unwrap();
        assert_eq!(zeros.as_slice::<T>().unwrap(), vec![T::zeroed(); len]);
    }
}

#[test]
fn vectors_of_every_native_type_move_in_and_out_without_a_copy() {
    moves_without_a_copy(Pred::TRUE, "pred");
    moves_without_a_copy(-1i8, "s8");
    moves_without_a_copy(-2i16, "s16");
    moves_without_a_copy(-3i32, "s32");
    moves_without_a_copy(-4i64, "s64");
    moves_without_a_copy(1u8, "u8");
    moves_without_a_copy(2u16, "u16");
    moves_without_a_copy(3u32, "u32");
    moves_without_a_copy(4u64, "u64");
    moves_without_a_copy(f16::PI, "f16");
    moves_without_a_copy(bf16::PI, "bf16");
    moves_without_a_copy(0.5f32, "f32");
    moves_without_a_copy(0.25f64, "f64");
    moves_without_a_copy(Complex32::new(1.0, -2.0), "c64");
    moves_without_a_copy(Complex64::new(3.0, -4.0), "c128");
}

#[test]
fn elements_are_stored_in_layout_order() {
    let columns = Literal::new("s32[2,3]{0,1}".parse().unwrap(), vec![1, 4, 2, 5, 3, 6]).unwrap();
    let rows = Literal::from_vec(vec![1, 2, 3, 4, 5, 6], &[2, 3]).unwrap();
    assert_eq!(rows.relayout(columns.shape()).unwrap(), columns);
    assert_eq!(columns.to_f32_vec().unwrap(), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    assert_eq!(columns.clone().into_vec::<i32>().unwrap(), [1, 2, 3, 4, 5, 6]);

    let nest =
        |matrix| Literal::tuple([Literal::token(), Literal::tuple([matrix]).unwrap()]).unwrap();
    assert_eq!(nest(columns).into_row_major().unwrap(), nest(rows.clone()));
    assert_refused(
        rows.relayout(&shape("s32[3,2]")),
        Code::InvalidArgument,
        "s32[3,2]{1,0}, found s32[2,3]",
    );
}

#[test]
fn any_byte_but_zero_is_a_true_predicate() {
    let flags = Literal::from_bytes("pred[3]".parse().unwrap(), &[0, 1, 200]).unwrap();
    assert_eq!(flags.to_bools().unwrap(), [false, true, true]);
    assert_eq!(flags.to_f32_vec().unwrap(), [0.0, 1.0, 1.0]);
    assert_eq!(Literal::from_bools(&[true, false], &[2]).unwrap().as_bytes().unwrap(), [1, 0]);
}

#[test]
fn leaves_are_visited_depth_first_without_allocating() {
    let mut value =
        Literal::zeros(&shape("((u8[1], (token[], u8[2])), (), u8[0], u8[3])")).unwrap();
    let shape = value.shape().clone();
    let usage = allocation_counter::measure(|| {
        assert_eq!(value.leaves().len(), 4);
        for (index, (_, bytes)) in value.leaves_mut().enumerate() {
            bytes.fill(index as u8);
        }
        assert!(value.leaves().map(|(shape, _)| shape).eq(shape.leaves()));
    });
    assert_eq!(usage.count_total, 0);
    let bytes: Vec<_> = value.leaves().map(|(_, bytes)| bytes).collect();
    assert_eq!(bytes, [&[0][..], &[1, 1], &[], &[3, 3, 3]]);
    assert_eq!(value.into_elements().unwrap()[3], Literal::from(vec![3u8; 3]));
}

#[test]
fn equality_is_bit_for_bit() {
    assert_eq!(Literal::scalar(f32::NAN), Literal::scalar(f32::NAN));
    assert_ne!(Literal::scalar(0.0f32), Literal::scalar(-0.0f32));
    assert_ne!(Literal::scalar(0u32), Literal::scalar(0i32));
}

#[test]
fn misuse_is_an_error_with_the_numbers() {
    let invalid = Code::InvalidArgument;
    assert_refused(Literal::from_vec(vec![0u8; 5], &[2, 3]), invalid, "takes 6 values, but 5");
    assert_refused(
        Literal::from_bytes("f32[2]".parse().unwrap(), &[0; 9]),
        invalid,
        "8 bytes, but 9",
    );
    assert_refused(noise("f32[2]").as_slice::<i32>(), invalid, "are f32, not s32");
    assert_refused(noise("f32[2]").to_scalar::<f32>(), invalid, "one element");
    assert_refused(noise("f32[2]").into_elements(), invalid, "expected a tuple");
    assert_refused(noise("()").as_bytes(), invalid, "expected an array, found ()");
    assert_refused(noise("c64[1]").to_f32_vec(), invalid, "complex");
}

#[test]
fn running_out_of_memory_is_an_error() {
    let huge = Shape::array::<f32>(&[1 << 60]).unwrap();
    assert_refused(Literal::zeros(&huge), Code::ResourceExhausted, "4611686018427387904 bytes");
}

#[test]
fn a_view_borrows_at_any_alignment() {
    let words = [0x0101_0101u32; 3];
    let view = ArrayView::from_slice(&words, &[3, 1]).unwrap();
    assert_eq!(view.as_slice::<u32>().unwrap().as_ptr(), words.as_ptr());
    assert_eq!(view.to_literal().unwrap().view().unwrap(), view);

    let shifted = ArrayView::from_bytes("u32[2]".parse().unwrap(), &view.as_bytes()[1..9]).unwrap();
    assert_refused(shifted.as_slice::<u32>(), Code::InvalidArgument, "not aligned to 4");
    assert_eq!(shifted.to_vec::<u32>().unwrap(), words[..2]);
    let half = ArrayView::from_bytes("f16[]".parse().unwrap(), &view.as_bytes()[1..3]).unwrap();
    assert_eq!(half.to_f32_vec().unwrap(), [f16::from_bits(0x0101).to_f32()]);
}

#[test]
fn every_8_bit_float_converts_as_ml_dtypes_does() {
    let tables: serde_json::Value =
        serde_json::from_slice(&fs::read(data("float8.json")).unwrap()).unwrap();
    let patterns: Vec<u8> = (0..=255).collect();
    for &element_type in ElementType::ALL.iter().filter(|known| known.name().starts_with("f8")) {
        let view = ArrayView::from_bytes(ArrayShape::new(element_type, &[256]).unwrap(), &patterns);
        let table = unhex(&tables[element_type.name()]);
        for (bits, ours) in view.unwrap().to_f32_vec().unwrap().into_iter().enumerate() {
            let theirs = f32::from_le_bytes(table.as_chunks().0[bits]);
            let same = ours.to_bits() == theirs.to_bits() || (ours.is_nan() && theirs.is_nan());
            assert!(same, "{element_type} {bits:#x}: {ours} is not {theirs}");
        }
    }
}

#[test]
fn wider_types_convert_to_the_nearest_f32() {
    for (literal, expected) in [
        (Literal::scalar(-3i8), -3.0),
        (Literal::scalar(-300i16), -300.0),
        (Literal::scalar(-16_777_217i32), -16_777_216.0),
        (Literal::scalar(i64::MIN), -(2f32.powi(63))),
        (Literal::scalar(u8::MAX), 255.0),
        (Literal::scalar(u16::MAX), 65535.0),
        (Literal::scalar(u32::MAX), 2f32.powi(32)),
        (Literal::scalar(u64::MAX), 2f32.powi(64)),
        (Literal::scalar(f16::MAX), 65504.0),
        (Literal::scalar(bf16::NEG_ONE), -1.0),
        (Literal::scalar(0.1f64), 0.1),
    ] {
        assert_eq!(literal.to_f32_vec().unwrap(), [expected], "{literal:?}");
    }
}

#[test]
fn debug_output_shows_the_first_elements() {
    let long = Literal::from((1..=9).collect::<Vec<i64>>());
    let shown = "s64[9]{0} = [1, 2, 3, 4, 5, 6, 7, 8, ..]";
    assert_eq!(format!("{long:?}"), format!("Literal({shown})"));
    assert_eq!(format!("{:?}", long.view().unwrap()), format!("ArrayView({shown})"));

    let byte = Literal::from_bytes(ArrayShape::scalar(ElementType::F8E5M2), &[0x3c]).unwrap();
    let members = [Literal::scalar(1.5f32), Literal::scalar(Pred::TRUE), byte, Literal::token()];
    assert_eq!(
        format!("{:?}", Literal::tuple(members).unwrap()),
        "Literal((f32[], pred[], f8e5m2[], token[]) = ([1.5], [true], [0x3c], token))"
    );
}
