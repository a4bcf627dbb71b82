//! Typed kernels and matrix products as steps.

use se_memory::{DeviceAddress, Indirect, Module};
use test_support::{Rig, on_every_platform};

use super::*;

se_memory::kernel! {
    struct Iota(out: &out [u32; n], first: u32, n: u32) { grid: [n.div_ceil(256)], block: [256] }
    struct AddConstant(data: &mut [u32; n], value: u32, n: u32) { grid: [n.div_ceil(256)], block: [256] }
    struct Add(a: &[u32; n], b: &[u32; n], c: &out [u32; n], n: u32) { grid: [n.div_ceil(256)], block: [256] }
    unsafe struct SumRows(table: &[DeviceAddress; rows], out: &out [u32; n], rows: u32, n: u32, reached: Indirect) {
        grid: [1],
        block: [1],
    }
}

fn modules(rig: &Rig, devices: usize) -> Result<Vec<Module>> {
    (0..devices).map(|index| rig.executor(index).load_ptx(Kernels::PTX)).collect()
}

fn load(modules: &[Module]) -> Result<(Iota, AddConstant, Add)> {
    // SAFETY: each declaration says what its kernel does.
    unsafe {
        Ok((
            Iota::load_each(modules, "iota")?,
            AddConstant::load_each(modules, "add_constant")?,
            Add::load_each(modules, "add")?,
        ))
    }
}

on_every_platform!(
    #[with(devices(2))]
    fn typed_kernels_are_safe_steps_at_any_size_on_any_device(rig: &Rig) -> Result<()> {
        let (bench, (iota, add_constant, add)) =
            (Bench::with_devices(rig, 2)?, load(&modules(rig, 2)?)?);
        let mut builder = ProgramBuilder::new("typed");
        let len = builder.size(300);
        let (x, ramp) = (builder.parameter::<u32>([len]), builder.temporary::<u32>([len]));
        let sum = builder.result::<u32>([len]);
        builder.launch(iota.bind(ramp.output(), 0, len));
        builder.launch(add.bind(x, ramp, sum.output(), len));
        builder.launch(add_constant.bind(sum.updated(), len.map(|len| 1000 * len as u32), len));
        let program = built(builder)?;

        for (device, len) in [(0, 300), (1, 3), (0, 0)] {
            let (x, on) =
                (Literal::from(vec![7u32; len as usize]), ExecuteOptions::new().devices([device]));
            let sum = bench.service.execute_and_transfer(program.clone(), &[&x], on)?;
            assert_eq!(
                sum.into_vec::<u32>()?,
                Vec::from_iter((0..len).map(|it| 7 + it + 1000 * len))
            );
        }
        Ok(())
    }

    fn a_broken_contract_is_refused_when_built_or_else_before_the_launch(rig: &Rig) -> Result<()> {
        let (bench, (iota, add_constant, add)) = (Bench::new(rig)?, load(&modules(rig, 1)?)?);
        let refused = |message: &str, build: &dyn Fn(&mut ProgramBuilder)| {
            let mut builder = ProgramBuilder::new("mistaken");
            build(&mut builder);
            assert_fails(builder.build(), Code::InvalidArgument, message);
        };
        refused("step 1 (kernel `iota`): launching `iota`", &|builder| {
            let out = builder.result::<u32>([4]);
            builder.launch(iota.bind(out.output(), 0, 5));
        });
        refused("which no earlier step has written", &|builder| {
            let out = builder.result::<u32>([4]);
            builder.launch(add_constant.bind(out.output(), 0, 4));
        });
        refused("a size of 4294967296 does not fit u32", &|builder| {
            let len = builder.size(1 << 32);
            let x = builder.in_place::<u32>([len]);
            builder.launch(add_constant.bind(x.updated(), 0, len));
        });

        // The two sizes agree at their bounds, and need not in a run.
        let mut builder = ProgramBuilder::new("two sizes");
        let (first, second) = (builder.size(4), builder.size(4));
        let (a, b) = (builder.parameter::<u32>([first]), builder.parameter::<u32>([second]));
        let sum = builder.result::<u32>([first]);
        builder.launch(add.bind(a, b, sum.output(), first));
        let (program, long, short) = (built(builder)?, bench.upload(&[1, 2])?, bench.upload(&[1])?);
        assert_fails(bench.run(&program, &[long, short]), Code::InvalidArgument, "`b`");
        assert_eq!(bench.read(bench.run(&program, &[long, long])?)?, [2, 4]);
        Ok(())
    }

    fn a_typed_kernel_reads_a_tuple_through_its_table(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        // SAFETY: the declaration says what the kernel does.
        let sum_rows = unsafe { SumRows::load(&modules(rig, 1)?[0], "sum_rows") }?;
        let mut builder = ProgramBuilder::new("rows");
        let rows = [(); 2].map(|()| builder.parameter::<u32>([2]).untyped());
        let (rows, sum) = (builder.tuple(rows), builder.result::<u32>([2]));
        // SAFETY: each of the table's two rows has two elements.
        builder.launch(unsafe { sum_rows.bind(rows.table(), sum.output(), 2, 2, Indirect(())) });
        let sum =
            bench.run(&built(builder)?, &[bench.upload(&[1, 2])?, bench.upload(&[10, 20])?])?;
        assert_eq!(bench.read(sum)?, [11, 22]);
        Ok(())
    }
);

#[cfg(feature = "blas")]
on_every_platform!(
    fn a_product_follows_the_sizes(rig: &Rig) -> Result<()> {
        use se_memory::Gemm;

        rig.require_cublas();
        let bench = Bench::new(rig)?;
        let layer = |outputs: usize, beta: f64, is_updated: bool| {
            let mut builder = ProgramBuilder::new("layer");
            let rows = builder.size(8);
            let (x, y) = (builder.parameter::<f32>((rows, 2)), builder.result::<f32>((rows, 3)));
            let weights =
                builder.constant::<f32>(Literal::from(vec![1.0f32, 0.0, 0.0, 1.0, 1.0, 1.0]));
            builder.fill(y, 100.0);
            let product =
                rows.map(move |rows| Gemm::new(rows, outputs, 2).transposed_b().beta(beta));
            builder.gemm(product, x, weights, if is_updated { y.updated() } else { y.output() });
            built(builder)
        };
        let x = Literal::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
        let y = bench.service.execute_and_transfer(
            layer(3, 1.0, true)?,
            &[&x],
            ExecuteOptions::new(),
        )?;
        assert_eq!(y.into_vec::<f32>()?, [101.0, 102.0, 103.0, 103.0, 104.0, 107.0]);
        assert_fails(layer(3, 1.0, false), Code::InvalidArgument, "pass `c.updated()`");
        assert_fails(layer(4, 0.0, false), Code::InvalidArgument, "8 elements in `b`, which has 6");
        Ok(())
    }
);
