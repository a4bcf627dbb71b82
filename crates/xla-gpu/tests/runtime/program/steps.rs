//! Each kind of straight-line step, and host callbacks.

use std::sync::mpsc;
use std::thread;

use bytemuck::{Pod, Zeroable};
use se_memory::{HostKernel, LaunchDims, Value};
use test_support::{Rig, on_cuda, on_every_platform, on_host, on_simulator};
use xla_gpu::program::OperandList;
use xla_gpu::{Code, Error, ProgramBuilder, Result};
use xla_literal::{Literal, Shape};
use xla_service::{Executable, ExecuteOptions};

use super::{Bench, assert_fails, built};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Triple([u32; 3]);

/// Stores the last field of a struct that is passed by value.
const STORE_LAST: &str = "
.version 7.0
.target sm_70
.address_size 64
.visible .entry store_last(.param .align 4 .b8 triple[12], .param .u64 out) {
    .reg .b32 %r; .reg .b64 %rd;
    ld.param.u32 %r, [triple+8];
    ld.param.u64 %rd, [out];
    cvta.to.global.u64 %rd, %rd;
    st.global.u32 [%rd], %r;
    ret;
}";

on_every_platform!(
    fn kernels_copies_and_fills_run_in_order(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("mixed");
        let x = builder.parameter::<u32>([3]);
        let sevens = builder.temporary::<u32>([3]);
        let (sum, raised) = (builder.result::<u32>([3]), builder.result::<u32>([3]));
        builder.fill(sevens, 7);
        bench.kernel(&mut builder, |k| &k.add, (x, sevens, sum.output(), 3u32));
        builder.copy(sum, raised);
        bench.kernel(&mut builder, |k| &k.add_constant, (raised.updated(), 100u32, 3u32));
        let program = built(builder)?;

        assert!(!program.waits_on_host());
        assert_eq!(*program.signature().result(), "(u32[3], u32[3])".parse::<Shape>()?);
        let result = bench.run(&program, &[bench.upload(&[1, 2, 3])?])?;
        assert_eq!(bench.read(result)?, [8, 9, 10, 108, 109, 110]);
        Ok(())
    }

    fn a_buffer_can_be_read_twice_from_a_list_made_at_run_time(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("double");
        let y = builder.result::<u32>([2]);
        let x = builder.constant::<u32>(Literal::from(vec![4u32, 5]));
        let mut operands = OperandList::new();
        operands.push(vec![x, x]).push([y.output()]).push_bytes(&2u32.to_ne_bytes());
        bench.kernel(&mut builder, |k| &k.add, operands);
        assert_eq!(bench.evaluate(builder)?, [8, 10]);
        Ok(())
    }

    fn a_struct_is_passed_by_value(rig: &Rig) -> Result<()> {
        let kernel = match rig.is_host() {
            true => {
                HostKernel::new("last", |t: Value<Triple>, y: &mut [u32]| y[0] = t.0.0[2]).into()
            }
            false => rig.executor(0).load_ptx(STORE_LAST)?.kernel("store_last")?,
        };
        let mut builder = ProgramBuilder::new("struct");
        let last = builder.result::<u32>([]);
        let operands = (Value(Triple([1, 2, 3])), last.output());
        // SAFETY: the kernel writes the one element.
        unsafe { builder.kernel([&kernel], LaunchDims::single(), operands) };
        assert_eq!(Bench::new(rig)?.evaluate(builder)?, [3]);
        Ok(())
    }

    fn a_tuple_is_passed_leaf_by_leaf_or_as_a_table(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let pair = Literal::tuple([vec![1u32, 2].into(), vec![10u32, 20].into()])?;
        let mut builder = ProgramBuilder::new("tuples");
        let given = builder.parameter(pair.shape());
        let (sum, total) = (builder.result::<u32>([2]), builder.result::<u32>([2]));
        let copied = builder.result(pair.shape());
        bench.kernel(&mut builder, |k| &k.add, (given, sum.output(), 2u32));
        let second = builder.leaf::<u32>(given, 1);
        let rows = builder.tuple([sum.untyped(), second.untyped(), sum.untyped()]);
        bench.kernel(&mut builder, |k| &k.sum_rows, (rows.table(), total.output(), 3u32, 2u32));
        builder.copy(given, copied);

        let result = bench.run(&built(builder)?, &[bench.service.transfer_to_device(&pair, 0)?])?;
        assert_eq!(bench.read(result)?, [11, 22, 32, 64, 1, 2, 10, 20]);
        Ok(())
    }

    fn a_library_call_queues_on_the_raw_stream(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("library");
        let (x, y) = (builder.temporary::<u32>([4]), builder.result::<u32>([4]));
        bench.kernel(&mut builder, |k| &k.iota, (x.output(), 5u32, 4u32));
        // SAFETY: it queues one copy, of all 16 bytes of `x` to `y`.
        unsafe {
            builder.library_call((x, y.output()), |raw, at| {
                raw.copy_from_device(raw.executor(), at[0], at[1], 16)
            })
        };
        let program = built(builder)?;
        assert!(!program.waits_on_host());
        assert_eq!(bench.read(bench.run(&program, &[])?)?, [5, 6, 7, 8]);
        Ok(())
    }

    fn a_library_call_that_fails_is_named(rig: &Rig) -> Result<()> {
        let mut builder = ProgramBuilder::new("library");
        let refuse = se_memory::Error::new(Code::Unavailable, "no handle");
        // SAFETY: it touches nothing.
        unsafe { builder.library_call((), move |_, _| Err(refuse.clone())) }.named("gemm");
        let message = "program `library`: step 1 `gemm` (library call): no handle";
        assert_fails(Bench::new(rig)?.evaluate(builder), Code::Unavailable, message);
        Ok(())
    }

    fn a_host_callback_sees_and_produces_contents_in_order(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("callback");
        let x = builder.temporary::<u32>([3]);
        let (kept, made) = (builder.result::<u32>([1]), builder.result::<u32>([3]));
        let (tell, told) = mpsc::channel();
        builder.fill(kept, 2);
        bench.kernel(&mut builder, |k| &k.iota, (x.output(), 1u32, 3u32));
        builder.host_callback((x, kept.updated(), made.output()), move |_, (x, kept, made)| {
            kept[0] *= x.iter().sum::<u32>();
            made[1] = x[2];
            tell.send(thread::current().name().map(String::from)).map_err(Error::other)
        });
        bench.kernel(&mut builder, |k| &k.add_constant, (made.updated(), 10u32, 3u32));

        assert_eq!(bench.evaluate(builder)?, [12, 10, 13, 10]);
        assert_eq!(told.iter().collect::<Vec<_>>(), [Some("xla-execution".into())]);
        Ok(())
    }

    fn a_host_callback_with_no_buffer_still_follows_earlier_steps(rig: &Rig) -> Result<()> {
        let mut builder = ProgramBuilder::new("callback");
        let x = builder.result::<u32>([1 << 16]);
        builder.fill(x, 1);
        builder.host_callback((), |context, ()| {
            context.stream().is_idle()?.then_some(()).ok_or_else(|| Error::other("it came early"))
        });
        assert_eq!(Bench::new(rig)?.evaluate(builder)?, [1; 1 << 16]);
        Ok(())
    }

    fn a_host_callback_that_fails_or_panics_is_named(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("fussy");
        let x = builder.parameter::<u32>([1]);
        builder.host_callback(x, |_, x| match x[0] {
            0 => Err(Error::new(Code::OutOfRange, "too small")),
            1 => panic!("too odd"),
            _ => Ok(()),
        });
        let program = built(builder)?;
        let run = |x| bench.run(&program, &[bench.upload(&[x])?]);
        assert_fails(run(0), Code::OutOfRange, "step 1 (host callback): too small");
        assert_fails(run(1), Code::Internal, "step 1 (host callback): it panicked: too odd");
        run(2).map(drop)
    }

    fn empty_buffers_and_grids_succeed(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("empty");
        let (x, y) = (builder.temporary::<u32>([0]), builder.result::<u32>([0]));
        builder.result::<u32>([4, 0]);
        builder.copy(x, y);
        builder.fill(x, 1);
        let operands = (x, y.output(), 0u32);
        // SAFETY: nothing runs.
        unsafe { builder.kernel([&rig.kernels(0).copy], LaunchDims::linear(0), operands) };
        builder
            .host_callback(y.updated(), |_, y| y.first().map_or(Ok(()), |_| panic!("not empty")));
        assert!(bench.evaluate(builder)?.is_empty());
        assert!(bench.evaluate(ProgramBuilder::new("nothing"))?.is_empty());
        Ok(())
    }

    #[with(devices(2))]
    fn replicas_use_their_own_kernels_constants_and_arguments(rig: &Rig) -> Result<()> {
        let bench = Bench::with_devices(rig, 2)?;
        let mut builder = ProgramBuilder::new("replicated");
        let x = builder.parameter::<u32>([1]);
        let bias = builder.constant::<u32>(Literal::from(vec![100u32]));
        let y = builder.result::<u32>([1]);
        bench.kernel(&mut builder, |k| &k.add, (x, bias, y.output(), 1u32));
        builder.host_callback(y.updated(), |context, y| {
            y[0] += 10 * context.replica() as u32;
            Ok(())
        });

        let inputs = [1u32, 2].map(|x| Literal::from(vec![x]));
        let x = bench.service.transfer_to_replicas([(&inputs[0], 1), (&inputs[1], 0)])?;
        let options = ExecuteOptions::new().devices([1, 0]);
        let y = bench.service.execute(built(builder)?, &[x], options)?.result;
        assert_eq!(bench.service.transfer_from_device(y, 0)?, Literal::from(vec![101u32]));
        assert_eq!(bench.service.transfer_from_device(y, 1)?, Literal::from(vec![112u32]));
        Ok(())
    }
);

on_host!(
    fn a_host_kernel_needs_no_unsafe(rig: &Rig) -> Result<()> {
        let first = HostKernel::new("first", |value: u32, y: &mut [u32]| y[0] = value);
        let mut builder = ProgramBuilder::new("safe");
        let y = builder.result::<u32>([2]);
        builder.fill(y, 9);
        builder.host_kernel(&first, (4u32, y.output()));
        assert_eq!(Bench::new(rig)?.evaluate(builder)?, [4, 0]);
        Ok(())
    }

    fn a_kernel_writes_through_a_table(rig: &Rig) -> Result<()> {
        let number = HostKernel::new("number", |table: &[se_memory::DeviceAddress]| {
            // SAFETY: the step lends one element at each address.
            table.iter().zip(1..).for_each(|(at, n)| unsafe { at.as_ptr().cast::<u32>().write(n) });
        });
        let mut builder = ProgramBuilder::new("table");
        let pair = builder.result("(u32[], u32[])".parse::<Shape>()?);
        // SAFETY: the kernel writes both leaves.
        unsafe { builder.kernel([&*number], LaunchDims::single(), pair.output().table()) };
        assert_eq!(Bench::new(rig)?.evaluate(builder)?, [1, 2]);
        Ok(())
    }

    /// The fault may surface at any later step, which is not to blame.
    fn a_kernel_that_fails_is_reported_as_itself(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("faulty");
        builder.repeat(u64::MAX, |body| {
            bench.kernel(body, |k| &k.fault, ());
        });
        let error = bench.evaluate(builder).unwrap_err().to_string();
        assert!(error.contains("kernel `fault` panicked") && !error.contains("repeat"), "{error}");
        Ok(())
    }
);

on_cuda!(
    #[with(devices(2))]
    fn a_device_without_a_kernel_is_refused_before_any_step_runs(rig: &Rig) -> Result<()> {
        let bench = Bench::with_devices(rig, 2)?;
        let mut builder = ProgramBuilder::new("lopsided");
        builder.host_callback((), |_, ()| panic!("a step ran"));
        // SAFETY: the kernel does nothing.
        unsafe { builder.kernel([&rig.kernels(0).empty], LaunchDims::single(), ()) };
        let program = built(builder)?;

        program.load(bench.device(0))?;
        let message = format!("step 2 (kernel `empty`): it has no kernel for {}", bench.device(1));
        assert_fails(program.load(bench.device(1)), Code::InvalidArgument, &message);
        let run = bench.service.execute(program, &[], ExecuteOptions::new().devices([1]));
        assert_fails(run, Code::InvalidArgument, &message);
        Ok(())
    }
);

on_simulator!(
    fn a_warm_run_submits_its_launches_and_nothing_else(rig: &Rig) -> Result<()> {
        let bench = Bench::new(rig)?;
        let mut builder = ProgramBuilder::new("warm");
        let bias = builder.constant::<u32>(Literal::from(vec![1u32; 4]));
        let (x, y) = (builder.temporary::<u32>([4]), builder.result::<u32>([4]));
        bench.kernel(&mut builder, |k| &k.iota, (x.output(), 0u32, 4u32));
        bench.kernel(&mut builder, |k| &k.add, (x, bias, y.output(), 4u32));
        let program = built(builder)?;
        bench.service.unregister(bench.run(&program, &[])?)?;

        rig.lease().reset_calls();
        bench.run(&program, &[])?;
        let calls = rig.lease().calls();
        assert_eq!(calls.count("cuLaunchKernel"), 2);
        let listed = format!("{calls:?}");
        assert!(!listed.contains("cuMem") && !listed.contains("cuStreamWaitEvent"), "{listed}");
        Ok(())
    }
);
