//! Launches through a declaration, and the contract that each is held to.

use bytemuck::Pod;
use se_memory::typed::Scalar;
use se_memory::{ArgumentList, Code, Indirect, LaunchDims, Result, Value, bf16, f16};
use test_support::{Rig, on_every_platform};

use super::*;
use crate::support::{ONE, streams, warm_device};

fn matvec<W: Pod + Scalar>(rig: &Rig, name: &str, convert: fn(f32) -> W) -> Result<Vec<f32>> {
    let (stream, module) = setup(rig)?;
    let matvec = unsafe { MatVec::<W>::load(&module, name) }?;
    let w = stream.upload(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0].map(convert))?;
    let x = stream.upload(&[9.0, 1.0, 10.0, 100.0])?;
    let mut y = stream.temporaries().allocate_array(2)?;
    let shape = Value(Shape { rows: 2, columns: 3 });
    matvec.launch(&stream, &w, x.view(1..)?, &mut y, shape, convert(0.5), true)?;
    stream.download(&y)
}

on_every_platform!(
    fn a_typed_launch_waits_for_its_inputs(rig: &Rig) -> Result<()> {
        let (stream, module) = setup(rig)?;
        let (axpy, [uploads]) = (unsafe { Axpy::load(&module, "axpy") }?, streams(stream.device()));
        drop(module);
        let x = uploads.upload(&Vec::from_iter((0..300u16).map(f32::from)))?;
        let mut y = uploads.upload(&[1.0; 300])?;
        axpy.launch(&stream, 2.0, &x, &mut y, 300)?;
        drop((axpy, x));
        let expected = (0..300u16).map(|x| f32::from(2 * x + 1));
        assert_eq!(uploads.download(&y)?, Vec::from_iter(expected));
        Ok(())
    }

    fn one_declaration_serves_each_type_of_weight(rig: &Rig) -> Result<()> {
        assert_eq!(matvec(rig, "matvec_f32", |w| w)?, [-321.5, -654.5]);
        assert_eq!(matvec(rig, "matvec_f16", f16::from_f32)?, [-321.5, -654.5]);
        assert_eq!(matvec(rig, "matvec_bf16", bf16::from_f32)?, [-321.5, -654.5]);
        Ok(())
    }

    fn a_broken_contract_is_refused_with_its_numbers(rig: &Rig) -> Result<()> {
        let (stream, module) = setup(rig)?;
        let (axpy, copy) =
            unsafe { (Axpy::load(&module, "axpy")?, CopyOne::load(&module, "copy_one")?) };
        let (x, mut y) = (stream.zeros(3)?, stream.zeros(4)?);
        let refused =
            |outcome, mentions: &[_]| assert_error(outcome, Code::InvalidArgument, mentions);
        refused(axpy.launch(&stream, 1.0, &x, &mut y, 4), &["`axpy`", "`x` has 3", "`n` is 4"]);
        refused(axpy.launch(&stream, 1.0, &x, &mut y, 3), &["`y` has 4", "`n` is 3"]);

        let (from, mut to) = (stream.upload(&[7, 8])?, stream.zeros(1)?);
        refused(copy.launch(&stream, &from, &mut to, -1, 0), &["`source >= 0`; `source` is -1"]);
        let mentions = ["`from.len() > source`", "`from` has 2 elements", "`source` is 2"];
        refused(copy.launch(&stream, &from, &mut to, 2, 0), &mentions);
        copy.launch(&stream, &from, &mut to, 1, 0)?;
        assert_eq!(stream.download(&to)?, [8]);
        Ok(())
    }

    fn a_contracts_arithmetic_cannot_wrap(rig: &Rig) -> Result<()> {
        se_memory::kernel! {
            struct Square(a: f32, x: &[f32; n * n], y: &mut [f32], n: u32) { grid: [0], block: [1] }
            struct Odd(from: &[u32], to: &mut [u32], source: u64, target: i64) {
                grid: [target - 1],
                block: [1],
                requires: [source / target != 7, from.is_aligned_to(8)],
            }
        }
        let (stream, module) = setup(rig)?;
        let (square, odd) =
            unsafe { (Square::load(&module, "axpy")?, Odd::load(&module, "copy_one")?) };
        let refused = |outcome, text| assert_error(outcome, Code::InvalidArgument, &[text]);
        let (x, mut y) = (stream.zeros(0)?, stream.zeros(0)?);
        refused(square.launch(&stream, 1.0, &x, &mut y, 1 << 16), "`n * n` is 4294967296");
        refused(square.launch(&stream, 1.0, &x, &mut y, u32::MAX), "`n * n` overflows");

        let (from, mut to) = (stream.zeros(2)?, stream.zeros(2)?);
        refused(odd.launch(&stream, &from, &mut to, 1, 0), "divides by zero");
        refused(odd.launch(&stream, &from, &mut to, u64::MAX, 1), "overflows");
        refused(odd.launch(&stream, &from, &mut to, 1, -1), "`target - 1` is -2");
        refused(odd.launch(&stream, from.view(1..)?, &mut to, 1, 1), "is_aligned_to(8)");
        odd.launch(&stream, &from, &mut to, 1, 1)
    }

    fn an_unwritten_buffer_cannot_be_read_or_updated(rig: &Rig) -> Result<()> {
        let (stream, module) = setup(rig)?;
        let axpy = unsafe { Axpy::load(&module, "axpy") }?;
        let (mut fresh, mut zeros) = (stream.allocate(3)?, stream.zeros(3)?);
        assert_error(
            axpy.launch(&stream, 1.0, &fresh, &mut zeros, 3),
            Code::FailedPrecondition,
            &[],
        );
        assert_error(
            axpy.launch(&stream, 1.0, &zeros, &mut fresh, 3),
            Code::FailedPrecondition,
            &[],
        );
        Ok(())
    }

    fn a_graph_replays_typed_launches_after_their_module_is_dropped(rig: &Rig) -> Result<()> {
        let (stream, module) = setup(rig)?;
        let axpy = unsafe { Axpy::load(&module, "axpy") }?;
        let buffers = (stream.upload(&[1.0, 2.0])?, stream.zeros(2)?);
        let mut graph = stream.capture(buffers, |stream, (x, y)| {
            (0..3).try_for_each(|_| axpy.launch(stream, 1.0, &*x, &mut *y, 2))
        })?;
        drop((axpy, module));
        (0..2).try_for_each(|_| stream.replay(&mut graph))?;
        assert_eq!(stream.download(&graph.buffers().1)?, [6.0, 12.0]);
        Ok(())
    }

    fn a_table_of_pointers_reaches_indirect_buffers(rig: &Rig) -> Result<()> {
        let (stream, module) = setup(rig)?;
        let visit = unsafe { Visit::load(&module, "visit") }?;
        let mut rows = vec![stream.upload(&[10u32])?, stream.upload(&[20])?];
        let table = stream.upload(&[rows[0].address(), rows[1].address()])?;
        let mut sum = stream.allocate(1)?;
        let reached = Indirect(Vec::from_iter(&mut rows));
        unsafe { visit.launch(&stream, &table, &mut sum, 2, reached) }?;
        assert_eq!((stream.download(&sum)?, stream.download(&rows[1])?), (vec![30], vec![21]));
        Ok(())
    }

    fn streams_meet_atomically_in_an_unordered_buffer(rig: &Rig) -> Result<()> {
        let (stream, module) = setup(rig)?;
        let (count, counter) = (unsafe { Count::load(&module, "count") }?, stream.zeros(1)?);
        stream.block_host_until_done()?;
        let (streams, dims) =
            (streams::<2>(stream.device()), LaunchDims::new([500, 1, 1], [2, 1, 1]));
        streams.iter().try_for_each(|on| unsafe { count.launch(on, dims, counter.unordered()) })?;
        streams.iter().try_for_each(|on| on.block_host_until_done())?;
        assert_eq!(stream.download(&counter)?, [2000]);
        Ok(())
    }

    #[with(devices(3))]
    fn a_kernel_runs_on_each_device_that_it_was_loaded_for(rig: &Rig) -> Result<()> {
        let modules = [rig.executor(0).load_ptx(PTX)?, rig.executor(1).load_ptx(PTX)?];
        let axpy = unsafe { Axpy::load_each(&modules, "axpy") }?;
        let run = |index| {
            let stream = warm_device(rig, index).create_stream()?;
            let mut y = stream.zeros(1)?;
            axpy.launch(&stream, 2.0, &stream.upload(&[4.0])?, &mut y, 1)?;
            stream.download(&y)
        };
        assert_eq!([run(0)?, run(1)?], [[8.0]; 2]);
        assert_error(run(2), Code::InvalidArgument, &["another device"]);
        assert_error(
            unsafe { Axpy::load_each(&[], "axpy") },
            Code::InvalidArgument,
            &["no module"],
        );
        Ok(())
    }

    fn a_bound_call_carries_its_contract(rig: &Rig) -> Result<()> {
        let (stream, module) = setup(rig)?;
        let (axpy, count) =
            unsafe { (Axpy::load(&module, "axpy")?, Count::load(&module, "count")?) };
        let (x, mut y, mut counter) = (stream.zeros(257)?, stream.zeros(257)?, stream.zeros(1)?);
        let (contract, list) = axpy.bind::<ArgumentList>(1.0, &x, &mut y, 257).into_parts();
        assert_eq!(contract.check(list.as_raw())?, LaunchDims::linear(257));
        assert_error(contract.check(&Default::default()), Code::InvalidArgument, &["argument 0"]);
        let (contract, list) =
            unsafe { count.bind::<ArgumentList>(ONE, &mut counter) }.into_parts();
        assert_eq!(contract.check(list.as_raw())?, ONE);
        Ok(())
    }
);
