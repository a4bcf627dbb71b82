//! `.npy` files, whole and in batches.

use std::{fs, path::PathBuf};

use xla_literal::{
    Code, Complex32, ElementType, Literal, ReadOptions,
    npy::{self, Reader, Writer},
};

use crate::support::{
    Scratch, array_shape, assert_refused, data, index, noise, npy_bytes, npy_header, peak_bytes,
};

/// Saves a value in its own layout, and again big-endian.
fn save_in_both_byte_orders(scratch: &Scratch, literal: &Literal) -> [PathBuf; 2] {
    let little = scratch.path("little.npy");
    npy::write(&little, &literal.view().unwrap()).unwrap();
    let mut bytes = fs::read(&little).unwrap();
    let start = bytes.len() - literal.shape().byte_size();
    let (header, values) = bytes.split_at_mut(start);
    if let Some(order) = header.iter_mut().find(|byte| **byte == b'<') {
        *order = b'>';
    }
    let element_type = array_shape(literal).element_type();
    let word = element_type.byte_size() >> usize::from(element_type.is_complex());
    values.chunks_mut(word).for_each(<[u8]>::reverse);
    [little, scratch.file("big.npy", bytes)]
}

#[test]
fn we_write_the_bytes_that_numpy_writes() {
    let scratch = Scratch::new();
    let options = ReadOptions::new().untyped_as(ElementType::Bf16);
    let mut compared = 0;
    for (path, entry) in index("arrays") {
        if entry["version"] != "1.0" || entry["descr"] == ">i4" {
            continue;
        }
        let mut literal = npy::read_with(&path, &options).unwrap();
        if entry["fortran_order"] == true {
            literal = literal.relayout(&"f32[2,3]{0,1}".parse().unwrap()).unwrap();
        }
        npy::write(scratch.path("ours.npy"), &literal.view().unwrap()).unwrap();
        assert_eq!(
            fs::read(scratch.path("ours.npy")).unwrap(),
            fs::read(&path).unwrap(),
            "{path:?}"
        );
        compared += 1;
    }
    assert_eq!(compared, 9);
}

#[test]
fn every_type_layout_and_byte_order_reads_as_the_same_values() {
    let scratch = Scratch::new();
    for &element_type in ElementType::ALL {
        let options = ReadOptions::new().untyped_as(element_type);
        for dims in ["[]", "[0,3]{0,1}", "[5]", "[2,3,4]", "[2,3,4]{0,1,2}", "[2,3,4]{0,2,1}"] {
            let literal = noise(&format!("{element_type}{dims}"));
            for path in save_in_both_byte_orders(&scratch, &literal) {
                assert_eq!(
                    npy::read_with(path, &options).unwrap(),
                    literal.clone().into_row_major().unwrap()
                );
            }
        }
    }
}

#[test]
fn batches_and_seeks_give_the_rows_of_any_file() {
    let scratch = Scratch::new();
    // The Fortran-order files take one window and several.
    for text in
        ["s16[40000,3]", "s16[40000,3]{0,1}", "f64[9000,2,3]{0,1,2}", "u8[5,7]{0,1}", "s32[9]"]
    {
        let literal = noise(text);
        let expected = literal.clone().into_row_major().unwrap();
        let (bytes, floats) = (expected.as_bytes().unwrap(), expected.to_f32_vec().unwrap());
        for path in save_in_both_byte_orders(&scratch, &literal) {
            let mut reader = Reader::open(path).unwrap();
            assert_eq!(reader.shape(), array_shape(&expected));
            let (rows, row_bytes) = (reader.rows(), reader.row_shape().byte_size());
            let mut batch = vec![0; 777 * row_bytes];
            for start in [rows / 2, 0, rows - 1, rows] {
                reader.seek(start).unwrap();
                for wanted in bytes[start * row_bytes..].chunks(batch.len()) {
                    assert_eq!(
                        reader.read_rows_bytes(&mut batch).unwrap() * row_bytes,
                        wanted.len()
                    );
                    assert!(batch[..wanted.len()] == *wanted, "{text} from row {start}");
                }
                assert_eq!(reader.read_rows_bytes(&mut batch).unwrap(), 0);
            }

            reader.seek(1).unwrap();
            let mut converted = vec![0.0; floats.len()];
            assert_eq!(reader.read_rows_as_f32(&mut converted).unwrap(), rows - 1);
            let wanted = &floats[floats.len() / rows..];
            assert!(
                wanted.iter().zip(&converted).all(|(a, b)| a.to_bits() == b.to_bits()),
                "{text}"
            );
            assert_eq!((reader.position(), reader.remaining_rows()), (rows, 0));
        }
    }
}

#[test]
fn a_wide_fortran_file_is_read_in_bounded_memory() {
    let (rows, columns) = (48, 65_536);
    let value = |row: usize, column: usize| (row * columns + column) as u128;
    let mut values = Vec::with_capacity(rows * columns * 16);
    for column in 0..columns {
        (0..rows).for_each(|row| values.extend_from_slice(&value(row, column).to_le_bytes()));
    }
    let header = npy_header("<c16", &format!("({rows}, {columns})")).replace("False", "True");
    let scratch = Scratch::new();
    let mut reader = Reader::open(scratch.file("wide.npy", npy_bytes(&header, &values))).unwrap();

    let mut batch = vec![0u8; columns * 16];
    let ((), peak) = peak_bytes(|| {
        for row in [7, 8, 47] {
            reader.seek(row).unwrap();
            assert_eq!(reader.read_rows_bytes(&mut batch).unwrap(), 1);
            let found = batch.as_chunks().0.iter().map(|&cell| u128::from_le_bytes(cell));
            assert!(found.eq((0..columns).map(|column| value(row, column))));
        }
    });
    assert!(peak < 33 << 20, "{peak} bytes for a file of 48 MiB");
}

#[test]
fn a_plain_file_is_read_without_allocating() {
    let mut reader = Reader::open(data("arrays/f32_c_order.npy")).unwrap();
    let mut row = [0.0f32; 3];
    let (rows, peak) = peak_bytes(|| {
        [reader.read_rows(&mut row), reader.read_rows_as_f32(&mut row)].map(Result::unwrap)
    });
    assert_eq!((rows, peak, row), ([1, 1], 0, [4.0, 5.0, 6.0]));
}

#[test]
fn scalars_and_empty_arrays_have_rows_too() {
    let mut scalar = Reader::open(data("arrays/f64_scalar.npy")).unwrap();
    let mut values = [0.0; 4];
    assert_eq!((scalar.read_rows_as_f32(&mut values).unwrap(), values[0]), (1, 2.5));
    assert_eq!(
        Reader::open(data("arrays/f32_empty.npy")).unwrap().read_rows(&mut values).unwrap(),
        0
    );

    let scratch = Scratch::new();
    let mut hollow =
        Reader::open(scratch.file("a.npy", npy_bytes(&npy_header("<i4", "(7, 0)"), &[]))).unwrap();
    assert_eq!([(); 2].map(|()| hollow.read_rows_as_f32(&mut []).unwrap()), [7, 0]);
}

#[test]
fn an_empty_array_with_impossible_rows_is_read_whole_but_not_by_rows() {
    let (scratch, huge) = (Scratch::new(), 1 << 62);
    let path = scratch.file("a.npy", npy_bytes(&npy_header(">i2", &format!("(0, {huge})")), &[]));
    assert_eq!(array_shape(&npy::read(&path).unwrap()).dims(), [0, huge]);
    let cause = format!("s16[{huge}] overflows");
    assert_refused(Reader::open(&path), Code::InvalidArgument, &cause);
    assert_refused(Writer::create(&path, ElementType::S16, &[huge]), Code::InvalidArgument, &cause);
}

#[test]
fn a_refused_read_keeps_the_position() {
    let mut reader = Reader::open(data("arrays/f32_c_order.npy")).unwrap();
    assert_refused(reader.read_rows(&mut [0i32; 3]), Code::InvalidArgument, "f32, not s32");
    assert_refused(reader.read_rows(&mut [0f32; 4]), Code::InvalidArgument, "rows of 3 values");
    assert_refused(reader.seek(3), Code::OutOfRange, "row 3 of 2");
    assert_eq!(reader.position(), 0);

    let mut complex = Reader::open(data("arrays/c64_vector.npy")).unwrap();
    assert_refused(complex.read_rows_as_f32(&mut [0.0]), Code::InvalidArgument, "complex");
    assert_eq!(complex.read_rows(&mut [Complex32::ZERO; 5]).unwrap(), 2);
}

#[test]
fn a_file_cut_anywhere_is_refused_at_open_or_when_it_shrinks() {
    let (scratch, whole) = (Scratch::new(), fs::read(data("arrays/f32_c_order.npy")).unwrap());
    let mut opened_whole = Reader::open(scratch.file("cut.npy", &whole)).unwrap();
    for len in 1..whole.len() {
        assert_refused(
            Reader::open(scratch.file("cut.npy", &whole[..len])),
            Code::InvalidArgument,
            "truncated",
        );
    }
    assert_refused(
        opened_whole.read_rows(&mut [0f32; 6]),
        Code::InvalidArgument,
        "truncated while",
    );
}

#[test]
fn headers_of_other_writers_are_understood() {
    let scratch = Scratch::new();
    for header in [
        "{'descr': '|u1', 'fortran_order': False, 'shape': (1L, 2L), }  \n",
        r#"{"shape":(1,2,),"fortran_order":True,"descr":"<u1"}"#,
        " { 'descr' : 'u1' , 'fortran_order' : False , 'shape' : ( 1 , 2 ) }\r\n",
    ] {
        // NumPy appends a second array to an open file, and reads the first.
        let path = scratch.file("a.npy", npy_bytes(header, b"\x07\x09\x93NUMPY"));
        assert_eq!(npy::read(path).unwrap(), Literal::from_vec(vec![7u8, 9], &[1, 2]).unwrap());
    }
}

#[test]
fn bad_headers_are_refused_before_memory_is_taken() {
    let scratch = Scratch::new();
    let (invalid, unimplemented) = (Code::InvalidArgument, Code::Unimplemented);
    let file = |descr, dims| npy_bytes(&npy_header(descr, dims), &[0; 16]);
    let long_header = [b"\x93NUMPY\x02\x00\x00\x00\x02\x00", &[b' '; 1 << 17][..]].concat();
    for (bytes, code, cause) in [
        (file("<f4", "(1000000000,)"), invalid, "takes 4000000000 bytes, but only 16"),
        (file("<f4", "(4294967296, 4294967296)"), invalid, "overflows"),
        (file("<f4", "(-1,)"), invalid, "'shape'"),
        (file("<f4", "3"), invalid, "'shape'"),
        (file("<q9", "()"), invalid, "unknown dtype"),
        (file("<f1", "()"), invalid, "8-bit floats"),
        (file("<f16", "()"), unimplemented, "long doubles"),
        (file("<M8[ns]", "()"), unimplemented, "datetimes"),
        (npy_bytes(&"{".repeat(60_000), &[]), invalid, "not a Python dictionary"),
        (file("<f4", "(4)"), invalid, "'shape'"),
        (file("<f4", "(2,,2)"), invalid, "'shape'"),
        (file("<f4", "(2, 2) 3"), invalid, "not a Python dictionary"),
        (npy_bytes("{'descr': '<f4', 'shape': ()}", &[0; 4]), invalid, "'fortran_order'"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff".into(), invalid, "truncated"),
        (b"\x93NUMPY\x04\x00\x00\x00".into(), unimplemented, "version 4.0"),
        (long_header, Code::ResourceExhausted, "limit of 65536"),
    ] {
        let path = scratch.file("bad.npy", bytes);
        let (result, peak) = peak_bytes(|| npy::read(path));
        assert_refused(result, code, cause);
        assert!(peak < 1 << 17, "{cause}: {peak} bytes");
    }
    let options = ReadOptions::new().untyped_as(ElementType::F32);
    assert_refused(
        npy::read_with(data("arrays/bf16_ml_dtypes.npy"), &options),
        invalid,
        "2-byte elements",
    );
}

#[test]
fn rows_written_in_batches_make_the_same_file_as_a_whole_write() {
    let scratch = Scratch::new();
    for text in ["s32[0,3]", "s32[100000]", "s32[1234,2,5]"] {
        let literal = noise(text);
        let row_dims = &array_shape(&literal).dims()[1..];
        let mut writer =
            Writer::create(scratch.path("rows.npy"), ElementType::S32, row_dims).unwrap();
        assert_refused(writer.write_rows(&[0.5f32]), Code::InvalidArgument, "s32, not f32");
        assert_refused(
            writer.write_rows_bytes(&[0]),
            Code::InvalidArgument,
            "whole number of rows",
        );
        for batch in literal.as_slice::<i32>().unwrap().chunks(990) {
            writer.write_rows(batch).unwrap();
        }
        assert_eq!(writer.rows(), array_shape(&literal).dims()[0]);
        writer.finish().unwrap();
        npy::write(scratch.path("whole.npy"), &literal.view().unwrap()).unwrap();
        assert!(
            fs::read(scratch.path("rows.npy")).unwrap()
                == fs::read(scratch.path("whole.npy")).unwrap()
        );
    }
}
