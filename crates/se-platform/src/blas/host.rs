//! Matrix products on a host stream's thread.

use std::slice;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::gemm::{Gemm, RawGemm};
use crate::{
    Code, DeviceAddress, ElementType, Error, HostKernel, LaunchDims, RawArguments, RawStream,
    Result,
};

/// A product is a kernel to its stream, and so is ordered, skipped and captured as one.
///
/// # Safety
/// As [`super::RawBlas::gemm`].
pub(super) unsafe fn gemm(stream: &RawStream, product: RawGemm) -> Result<()> {
    // SAFETY: the caller lends the memory until the kernel has run.
    let kernel = HostKernel::new("gemm", move || unsafe { run(product) });
    // SAFETY: as above.
    unsafe { stream.launch(&kernel, LaunchDims::single(), &RawArguments::new()) }
}

/// # Safety
/// The promises made when it was queued hold.
unsafe fn run(RawGemm { gemm, input, output, addresses: [a, b, c] }: RawGemm) -> Result<()> {
    let Gemm { m, n, k, alpha, beta, .. } = gemm;
    let strides = |is_transposed, rows: usize, columns: usize| match is_transposed {
        true => (1, rows as isize),
        false => (columns as isize, 1),
    };
    let (a_row, a_column) = strides(gemm.is_a_transposed, m, k);
    let (b_row, b_column) = strides(gemm.is_b_transposed, k, n);
    macro_rules! multiply {
        ($function:ident, $a:expr, $b:expr, $c:expr) => {
            matrixmultiply::$function(
                m, k, n, alpha as _, $a, a_row, a_column, $b, b_row, b_column, beta as _, $c,
                n as isize, 1,
            )
        };
    }
    // Half precision is widened one matrix at a time.
    let (mut wide_a, mut wide_b, mut wide_c) = (Vec::new(), Vec::new(), Vec::new());
    for index in 0..gemm.batch {
        let a = a.offset(index * m * k * input.size());
        let b = b.offset(index * k * n * input.size());
        let c = c.offset(index * m * n * output.size());
        // SAFETY: each address is that of one whole matrix, and `c` is read only if it was written.
        unsafe {
            if input == ElementType::F64 {
                multiply!(dgemm, a.as_ptr().cast(), b.as_ptr().cast(), c.as_ptr().cast());
                continue;
            }
            let a = widen(a, input, m * k, true, &mut wide_a)?;
            let b = widen(b, input, k * n, true, &mut wide_b)?;
            let sums = widen(c, output, m * n, gemm.reads_c(), &mut wide_c)?;
            multiply!(sgemm, a, b, sums);
            // Only half precision has sums here.
            for (place, &sum) in wide_c.iter().enumerate() {
                let bits = match output {
                    ElementType::F16 => f16::from_f32(sum).to_bits(),
                    _ => bf16::from_f32(sum).to_bits(),
                };
                c.as_ptr().cast::<u16>().add(place).write(bits);
            }
        }
    }
    Ok(())
}

/// The matrix as `f32`s: where it lies if it has them, and otherwise in `room`.
///
/// # Safety
/// `len` elements lie at `address`, and are initialised if `is_read`.
unsafe fn widen(
    address: DeviceAddress,
    element: ElementType,
    len: usize,
    is_read: bool,
    room: &mut Vec<f32>,
) -> Result<*mut f32> {
    if element == ElementType::F32 {
        return Ok(address.as_ptr().cast());
    }
    room.try_reserve_exact(len - room.len()).map_err(|_| {
        Error::new(Code::ResourceExhausted, format!("no memory to widen {len} elements to f32"))
    })?;
    room.resize(len, 0.0);
    if is_read && len > 0 {
        let start = address.as_ptr().cast_const();
        // SAFETY: the caller's contract.
        unsafe {
            match element {
                ElementType::F16 => {
                    slice::from_raw_parts(start.cast::<f16>(), len).convert_to_f32_slice(room)
                }
                _ => slice::from_raw_parts(start.cast::<bf16>(), len).convert_to_f32_slice(room),
            }
        }
    }
    Ok(room.as_mut_ptr())
}
