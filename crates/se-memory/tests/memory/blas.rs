//! Matrix products. On a GPU these run NVIDIA's cuBLAS, and on the simulator a stand-in.

use se_memory::se_platform::Element;
use se_memory::{Blas, Code, Device, Gemm, GemmElement, Result, Stream, bf16, f16};
use test_support::{Rig, on_every_platform, on_simulator};

/// Every value in these tests is a small integer, which each of these types holds exactly.
trait Number: Element + Into<f64> {
    fn of(value: f64) -> Self;
}

macro_rules! numbers {
    ($($type:ty: $of:expr),*) => {$(
        impl Number for $type {
            fn of(value: f64) -> Self {
                $of(value)
            }
        }
    )*};
}

numbers!(f32: |it| it as f32, f64: |it| it, f16: f16::from_f64, bf16: bf16::from_f64);

fn set_up(rig: &Rig) -> Result<(Blas, Stream)> {
    rig.require_cublas();
    let device = Device::new(rig.executor(0).clone());
    Ok((Blas::new(&device)?, device.create_stream()?))
}

fn matrix(len: usize, seed: usize) -> Vec<f64> {
    Vec::from_iter((0..len).map(|index| ((index * index + seed * index + seed) % 7) as f64 - 3.0))
}

/// Compares each way of storing `a` and `b` with the definition, with and without scaling.
fn check_against_reference<T: Number + GemmElement<C>, C: Number>(
    blas: &Blas,
    stream: &Stream,
    [batch, m, n, k]: [usize; 4],
) -> Result<()> {
    let (a, b, c) = (matrix(batch * m * k, 1), matrix(batch * k * n, 2), matrix(batch * m * n, 3));
    let upload =
        |values: &[f64]| stream.upload(&Vec::from_iter(values.iter().map(|&it| T::of(it))));
    let (on_device_a, on_device_b) = (upload(&a)?, upload(&b)?);
    for variant in 0..8 {
        let [flips_a, flips_b, scales] = [1, 2, 4].map(|bit| variant & bit != 0);
        let (alpha, beta) = if scales { (2.0, -3.0) } else { (1.0, 0.0) };
        let mut gemm = Gemm::new(m, n, k).batch(batch).alpha(alpha).beta(beta);
        gemm = if flips_a { gemm.transposed_a() } else { gemm };
        gemm = if flips_b { gemm.transposed_b() } else { gemm };
        let mut product = match scales {
            true => stream.upload(&Vec::from_iter(c.iter().map(|&it| C::of(it))))?,
            false => stream.allocate::<C>(c.len())?,
        };
        blas.gemm(stream, gemm, &on_device_a, &on_device_b, &mut product)?;

        let expected = (0..c.len()).map(|at| {
            let (which, row, column) = (at / (m * n), at / n % m, at % n);
            let a = |i| a[which * m * k + if flips_a { i * m + row } else { row * k + i }];
            let b = |i| b[which * k * n + if flips_b { column * k + i } else { i * n + column }];
            alpha * (0..k).map(|i| a(i) * b(i)).sum::<f64>() + beta * c[at]
        });
        let found = Vec::from_iter(stream.download(&product)?.into_iter().map(Into::<f64>::into));
        assert_eq!(found, Vec::from_iter(expected), "{gemm:?} of {} to {}", T::TYPE, C::TYPE);
    }
    Ok(())
}

on_every_platform!(
    fn products_match_a_host_reference(rig: &Rig) -> Result<()> {
        let (blas, stream) = set_up(rig)?;
        for size in [[1, 3, 5, 7], [2, 4, 2, 3]] {
            check_against_reference::<f32, f32>(&blas, &stream, size)?;
            check_against_reference::<f64, f64>(&blas, &stream, size)?;
            check_against_reference::<f16, f16>(&blas, &stream, size)?;
            check_against_reference::<f16, f32>(&blas, &stream, size)?;
            check_against_reference::<bf16, bf16>(&blas, &stream, size)?;
            check_against_reference::<bf16, f32>(&blas, &stream, size)?;
        }
        for empty in [[0, 2, 2, 2], [1, 0, 2, 2], [1, 2, 0, 2], [2, 2, 3, 0]] {
            check_against_reference::<f16, f16>(&blas, &stream, empty)?;
        }
        // Large enough for a card's tensor cores.
        if rig.simulator().is_none() && !rig.is_host() {
            check_against_reference::<bf16, f32>(&blas, &stream, [1, 128, 256, 512])?;
        }
        Ok(())
    }

    #[with(devices(2))]
    fn a_product_that_does_not_fit_its_buffers_is_refused(rig: &Rig) -> Result<()> {
        let (blas, stream) = set_up(rig)?;
        let elsewhere = Device::new(rig.executor(1).clone()).create_stream()?;
        let (a, b, mut c) =
            (stream.zeros::<f32>(6)?, stream.zeros::<f32>(12)?, stream.allocate::<f32>(8)?);
        let fitting = Gemm::new(2, 4, 3);
        for (on, gemm, code, fact) in [
            (&stream, Gemm::new(2, 4, 4), Code::InvalidArgument, "8 elements in `a`, which has 6"),
            (&stream, Gemm::new(2, 3, 3), Code::InvalidArgument, "9 elements in `b`, which has 12"),
            (&stream, fitting.batch(2), Code::InvalidArgument, "in a batch of 2"),
            (&stream, Gemm::new(usize::MAX, 4, 3), Code::InvalidArgument, "above 2147483647"),
            (&stream, fitting.beta(1.0), Code::FailedPrecondition, "have not been written"),
            (&elsewhere, fitting, Code::InvalidArgument, "the stream is on"),
        ] {
            let error = blas.gemm(on, gemm, &a, &b, &mut c).unwrap_err();
            assert!(error.code() == code && error.to_string().contains(fact), "{error}");
        }
        let error = blas.gemm(&stream, fitting, &a, &b, c.view_mut(1..)?).unwrap_err();
        assert!(error.to_string().contains("in `c`, which has 7"), "{error}");
        blas.gemm(&stream, fitting, &a, &b, &mut c)
    }

    fn products_are_ordered_across_streams_and_outlive_their_handles(rig: &Rig) -> Result<()> {
        let (blas, first) = set_up(rig)?;
        let second = first.device().create_stream()?;
        first.device().allocator().warm_up(128 << 20)?;
        let a = first.upload(&[1.0f32, 1.0, 0.0, 1.0])?;
        let (mut square, mut fourth) = (first.allocate::<f32>(4)?, second.allocate::<f32>(4)?);
        // SAFETY: a gate touches no buffer.
        let gate = unsafe { first.foreign((), |raw, _| Ok(rig.stall(raw))) }?;
        blas.gemm(&first, Gemm::new(2, 2, 2), &a, &a, &mut square)?;
        blas.gemm(&second, Gemm::new(2, 2, 2), &square, &square, &mut fourth)?;
        drop((a, square, blas));
        gate.open();
        assert_eq!(second.download(&fourth)?, [1.0, 4.0, 0.0, 1.0]);
        Ok(())
    }

    fn a_captured_product_replays_after_its_handle_is_dropped(rig: &Rig) -> Result<()> {
        let (blas, stream) = set_up(rig)?;
        let buffers = (stream.upload(&[1.0f32, 2.0])?, stream.zeros::<f32>(1)?);
        let mut graph = stream.capture(buffers, move |stream, (x, total)| {
            blas.gemm(stream, Gemm::new(1, 1, 2).beta(1.0), &*x, &*x, total)
        })?;
        stream.device().executor().synchronize()?;
        stream.replay(&mut graph)?;
        stream.write(&[3.0, 0.0], &mut graph.buffers_mut().0)?;
        stream.replay(&mut graph)?;
        assert_eq!(stream.download(&graph.buffers().1)?, [14.0]);
        Ok(())
    }
);

on_simulator!(
    fn a_refusal_by_cublas_is_named_and_leaves_the_stream_healthy(rig: &Rig) -> Result<()> {
        use test_support::cuda_sim::Call;

        let (blas, stream) = set_up(rig)?;
        let (x, mut y) = (stream.upload(&[3.0f32])?, stream.allocate::<f32>(1)?);
        rig.lease().fail(Call::named("cuLaunchKernel"), 1);
        let error = blas.gemm(&stream, Gemm::new(1, 1, 1), &x, &x, &mut y).unwrap_err();
        assert!(error.to_string().contains("gave CUBLAS_STATUS_EXECUTION_FAILED (13)"), "{error}");
        assert_eq!(stream.download(&y).unwrap_err().code(), Code::FailedPrecondition);
        blas.gemm(&stream, Gemm::new(1, 1, 1), &x, &x, &mut y)?;
        assert_eq!(stream.download(&y)?, [9.0]);

        rig.lease().fail(Call::named("cuModuleLoadData"), 2);
        assert_eq!(Blas::new(stream.device()).unwrap_err().code(), Code::Unavailable);
        Ok(())
    }
);
