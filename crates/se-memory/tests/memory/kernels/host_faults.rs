//! What only the host platform does with a faulty kernel. On a GPU it is undefined, or loses the device.

use std::process::Command;

use se_memory::{Arguments, Code, Device, Indirect, LaunchDims, Platform, Result, Stream};
use test_support::{Rig, on_host};

use super::{PTX, assert_error, setup};
use crate::support::ONE;

/// Runs a kernel on a stream of its own.
fn run<'a>(beside: &Stream, name: &str, arguments: impl Arguments<'a>) -> Result<()> {
    let (device, stream) = (beside.device(), beside.device().create_stream()?);
    unsafe { stream.launch(&device.executor().load_ptx(PTX)?.kernel(name)?, ONE, arguments) }
        .expect("only running it can fail");
    stream.block_host_until_done()
}

on_host!(
    fn an_overrun_names_the_kernel_the_thread_and_the_address(rig: &Rig) -> Result<()> {
        let (stream, module) = setup(rig)?;
        let (x, mut y) = (stream.zeros::<f32>(300)?, stream.zeros::<f32>(300)?);
        let address = format!("{:?}", x.address().offset(4 * 290));
        let arguments = (1.0f32, x.view(..290)?, &mut y, 291u32);
        unsafe { stream.launch(&module.kernel("axpy")?, LaunchDims::linear(300), arguments) }?;
        let place = "byte 1160 of argument 1, which has 1160 bytes";
        let mentions = ["`axpy`", "block [1, 0, 0]", "thread [34, 0, 0]", &address, place];
        assert_error(stream.download(&y), Code::Internal, &mentions);
        assert_error(stream.health(), Code::Internal, &mentions);
        assert_eq!(stream.device().create_stream()?.download(&x)?, [0.0; 300]);
        Ok(())
    }

    fn a_kernel_touches_only_its_views(rig: &Rig) -> Result<()> {
        let (stream, _) = setup(rig)?;
        let from = stream.upload(&[1u32, 2, 3, 4])?;
        for (source, target, why) in [
            (-1i64, 0i64, "byte -4 of argument 0"),
            (0, 1, "a write of 4 bytes"),
            (1 << 50, 0, "a read of 4 bytes"),
            (-(from.address().get() as i64 / 4) - 1, 0, "address 0x0 "),
        ] {
            let mut to = stream.zeros::<u32>(2)?;
            let rest = to.split_off(1)?;
            let outcome = run(&stream, "copy_one", (from.view(1..3)?, &mut to, source, target));
            assert_error(outcome, Code::Internal, &[why]);
            assert_eq!(stream.download(&rest)?, [0]);
        }
        Ok(())
    }

    fn a_write_to_a_read_only_argument_is_a_fault(rig: &Rig) -> Result<()> {
        let (stream, _) = setup(rig)?;
        let (from, to) = (stream.upload(&[1u32])?, stream.zeros::<u32>(1)?);
        let outcome = run(&stream, "copy_one", (&from, &to, 0i64, 0i64));
        assert_error(outcome, Code::Internal, &["argument 1", "read-only"]);
        assert_error(run(&stream, "count", &to), Code::Internal, &["atomic", "read-only"]);
        assert_eq!(stream.download(&to)?, [0]);
        Ok(())
    }

    fn a_pointer_reaches_only_what_is_declared(rig: &Rig) -> Result<()> {
        let (stream, _) = setup(rig)?;
        let row = stream.zeros::<u32>(1)?;
        let (table, sum) = (stream.upload(&[row.address()])?, || stream.zeros::<u32>(1));
        assert_error(
            run(&stream, "visit", (&table, &mut sum()?, 1u32)),
            Code::Internal,
            &["a read"],
        );
        let outcome = run(&stream, "visit", (&table, &mut sum()?, 1u32, Indirect(&row)));
        assert_error(outcome, Code::Internal, &["indirect argument 0", "read-only"]);
        assert_error(run(&stream, "count", row.address()), Code::Internal, &["`count`"]);
        Ok(())
    }

    fn a_trap_or_an_overrun_of_a_variable_fails_only_its_stream(rig: &Rig) -> Result<()> {
        let (stream, _) = setup(rig)?;
        let mentions = ["`remember`", "thread [0, 0, 0]", "trap"];
        assert_error(run(&stream, "remember", (0u32, 0u32)), Code::Internal, &mentions);
        assert_error(run(&stream, "remember", (2u32, 1u32)), Code::Internal, &["out of bounds"]);
        run(&stream, "remember", (1u32, 1u32))
    }

    fn what_a_kernel_leaves_of_an_output_is_not_an_earlier_owners(rig: &Rig) -> Result<()> {
        let (stream, _) = setup(rig)?;
        let [mut to, mut indirect] = [stream.upload(&[7u32; 2])?, stream.upload(&[7u32; 2])?];
        let from = stream.upload(&[1u32])?;
        run(
            &stream,
            "copy_one",
            (&from, to.as_output(), 0i64, 0i64, Indirect(indirect.as_output())),
        )?;
        assert_eq!([stream.download(&to)?, stream.download(&indirect)?], [[1, !0], [!0, !0]]);
        Ok(())
    }

    fn an_instruction_that_the_host_lacks_spoils_only_its_kernel(rig: &Rig) -> Result<()> {
        let lacking = ".entry video() { .reg .b32 a; vadd.u32.u32.u32 a, a, a; }";
        let module = rig.executor(0).load_ptx(&format!("{PTX}{lacking}"))?;
        assert_error(module.kernel("video"), Code::Unimplemented, &["`video`", "vadd"]);
        module.kernel("axpy").map(drop)
    }
);

#[test]
fn printf_reaches_standard_output() -> Result<()> {
    const IS_CHILD: &str = "SE_TEST_PRINTF";
    if std::env::var_os(IS_CHILD).is_some() {
        return run(&Device::new(Platform::host().executor(0)?).create_stream()?, "greet", 42u32);
    }
    let mut child = Command::new(std::env::current_exe()?);
    child.args(["printf_reaches_standard_output", "--nocapture"]).env(IS_CHILD, "1");
    let printed = String::from_utf8_lossy(&child.output()?.stdout).into_owned();
    assert!(printed.contains("thread 0 says 42\n"), "{printed}");
    Ok(())
}
