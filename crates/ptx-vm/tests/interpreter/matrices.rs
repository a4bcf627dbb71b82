//! Tensor cores, against a plain product of small integers, which every type holds exactly.

use half::{bf16, f16};
use ptx_vm::FaultKind;
use rustc_apfloat::Float;
use rustc_apfloat::ieee::{Float8E4M3FN, Float8E5M2};

use crate::harness::{Device, evaluate, kernel_with, line, ptx};

#[derive(Clone)]
struct Matrix(Vec<Vec<i32>>);

impl Matrix {
    fn random(rows: usize, columns: usize, ty: &str, rng: &mut fastrand::Rng) -> Self {
        let range = match ty {
            "u4" => 0..16,
            "u8" => 0..256,
            "s8" => -128..128,
            _ => -8..8,
        };
        Self((0..rows).map(|_| (0..columns).map(|_| rng.i32(range.clone())).collect()).collect())
    }

    fn transposed(&self) -> Self {
        let column = |nth: usize| self.0.iter().map(|row| row[nth]).collect();
        Self((0..self.0[0].len()).map(column).collect())
    }

    fn plus_product(mut self, a: &Self, b: &Self) -> Self {
        for (sums, a) in self.0.iter_mut().zip(&a.0) {
            for (column, sum) in sums.iter_mut().enumerate() {
                *sum += a.iter().zip(&b.0).map(|(a, b)| a * b[column]).sum::<i32>();
            }
        }
        self
    }

    /// Row by row.
    fn bytes(&self, ty: &str) -> Vec<u8> {
        let values = self.0.concat();
        if matches!(ty, "u4" | "s4") {
            return values.chunks(2).map(|pair| (pair[1] << 4 | pair[0] & 15) as u8).collect();
        }
        let bytes = |value: i32| match ty {
            "u8" | "s8" => vec![value as u8],
            "e4m3" => vec![Float8E4M3FN::from_i128(value.into()).value.to_bits() as u8],
            "e5m2" => vec![Float8E5M2::from_i128(value.into()).value.to_bits() as u8],
            "f16" => f16::from_f64(value.into()).to_le_bytes().into(),
            "bf16" => bf16::from_f64(value.into()).to_le_bytes().into(),
            // The hardware ignores the low bits.
            "tf32" => ((value as f32).to_bits() | 0x1fff).to_le_bytes().into(),
            "f32" => (value as f32).to_le_bytes().into(),
            "f64" => f64::from(value).to_le_bytes().into(),
            _ => value.to_le_bytes().into(),
        };
        values.into_iter().flat_map(bytes).collect()
    }
}

fn check(device: &mut Device, name: &str, inputs: [Vec<u8>; 3], expected: &[u8]) {
    let [a, b, c] = inputs.map(|bytes| device.upload(&bytes));
    let d = device.zeros::<u8>(expected.len());
    device.run(name, line(1, 32), &[&a, &b, &c, &d]);
    assert_eq!(device.download(d), expected, "{name}");
}

#[test]
fn every_type_multiplies() {
    let (mut device, rng) = (Device::new(ptx!("matrices")), &mut fastrand::Rng::with_seed(1));
    for (name, [m, n, k], [left, right, sum]) in [
        ("wmma_f16", [16, 16, 16], ["f16", "f16", "f32"]),
        ("wmma_f16_transposed", [8, 32, 16], ["f16", "f16", "f16"]),
        ("wmma_bf16", [32, 8, 16], ["bf16", "bf16", "f32"]),
        ("wmma_tf32_transposed", [16, 16, 8], ["tf32", "tf32", "f32"]),
        ("wmma_f64", [8, 8, 4], ["f64", "f64", "f64"]),
        ("wmma_s8_transposed", [16, 16, 16], ["s8", "s8", "s32"]),
        ("wmma_u4", [8, 8, 32], ["u4", "u4", "s32"]),
        ("mma_bf16", [16, 8, 16], ["bf16", "bf16", "f32"]),
        ("mma_tf32", [16, 8, 8], ["tf32", "tf32", "f32"]),
        ("mma_f64", [16, 8, 8], ["f64", "f64", "f64"]),
        ("mma_s8_u8", [16, 8, 32], ["s8", "u8", "s32"]),
        ("mma_s4", [16, 8, 64], ["s4", "s4", "s32"]),
        ("mma_e4m3_e5m2", [16, 8, 32], ["e4m3", "e5m2", "f32"]),
    ] {
        let (a, b) = (Matrix::random(m, k, left, rng), Matrix::random(k, n, right, rng));
        let c = Matrix::random(m, n, sum, rng);
        let d = c.clone().plus_product(&a, &b);
        let stored = |matrix: &Matrix, ty| match name.ends_with("_transposed") {
            true => matrix.transposed().bytes(ty),
            false => matrix.bytes(ty),
        };
        let inputs = [stored(&a, left), stored(&b.transposed(), right), stored(&c, sum)];
        check(&mut device, name, inputs, &stored(&d, sum));
    }
}

#[test]
fn each_pair_of_quads_has_its_own_product() {
    let rng = &mut fastrand::Rng::with_seed(2);
    let (mut inputs, mut expected): ([Vec<u8>; 3], _) = (Default::default(), Vec::new());
    for _ in 0..4 {
        let [a, b, c] = [(8, 4), (4, 8), (8, 8)].map(|(m, n)| Matrix::random(m, n, "f16", rng));
        for (input, matrix) in inputs.iter_mut().zip([&a.transposed(), &b, &c]) {
            input.extend(matrix.bytes("f16"));
        }
        expected.extend(c.plus_product(&a, &b).bytes("f32"));
    }
    check(&mut Device::new(ptx!("matrices")), "mma_quads", inputs, &expected);
}

#[test]
fn matrices_pass_through_shared_memory_and_short_copies_fill_with_zeros() {
    let (mut device, rng) = (Device::new(ptx!("matrices")), &mut fastrand::Rng::with_seed(3));
    let (a, b) = (Matrix::random(32, 16, "f16", rng), Matrix::random(16, 8, "f16", rng));
    for depth in 1..=16 {
        // The last row ends where the copy must.
        let left = device.upload(&a.bytes("f16")[..2 * (31 * 16 + depth)]);
        let (right, d) = (device.upload(&b.bytes("f16")), device.zeros::<u8>(32 * 8 * 2));
        device.run("pipeline", line(1, 64), &[&left, &right, &d, &(depth as i32)]);
        let expected = Matrix(vec![vec![0; 8]; 32]).plus_product(&a, &Matrix(b.0[..depth].into()));
        assert_eq!(device.download(d), expected.bytes("f16"), "{depth} columns");
    }
}

#[test]
fn an_integer_sum_wraps_unless_it_saturates() {
    for (modifier, expected) in [("", 0x8000_000f), (".satfinite", 0x7fff_ffff)] {
        let instruction = format!(
            ".reg .b32 e; mma.sync.aligned.m8n8k16.row.col{modifier}.s32.s8.s8.s32 \
             {{d, e}}, {{a}}, {{b}}, {{c, c}}"
        );
        let rows = [[0x0101_0101, 0x0101_0101, 0x7fff_ffff]; 32];
        assert_eq!(evaluate(&instruction, &[32; 4], &rows), [expected; 32]);
    }
}

#[test]
fn a_matrix_needs_its_whole_warp() {
    let body = ".reg .b32 r; mov.u32 r, 0; movmatrix.sync.aligned.m8n8.trans.b16 r, r;";
    let fault = Device::new(&kernel_with(body)).try_run("k", line(1, 40), &[&0u64]).unwrap_err();
    assert_eq!((fault.kind(), fault.thread()), (FaultKind::IllegalInstruction, Some([32, 0, 0])));
    assert!(fault.message().contains("only lanes 0x000000ff"), "{fault}");
}
