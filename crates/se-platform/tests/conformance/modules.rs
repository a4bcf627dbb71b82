//! PTX modules: signatures, globals and shared memory.

use se_platform::{Access, Code, LaunchDims, Module, Result};
use test_support::{Rig, on_every_platform};

use crate::launches::FEATURES;
use crate::support::*;

pub const PTX: &str = include_str!("data/image.ptx");

pub fn check_store(rig: &Rig, module: Module) -> Result<()> {
    let (stream, out) = (new_stream(rig, 0)?, rig.executor(0).allocate(4)?);
    let store = module.kernel_with_signature("store", &[8, 4])?;
    drop(module);
    launch(&stream, &store, &[&out], &[77])?;
    assert_eq!(download::<u32>(&stream, &out)?, [77]);
    Ok(())
}

on_every_platform!(
    fn ptx_loads_as_editors_and_compilers_leave_it(rig: &Rig) -> Result<()> {
        let from_windows = format!("\u{feff}{}", PTX.replace('\n', "\r\n"));
        check_store(rig, rig.executor(0).load_ptx(&from_windows)?)?;
        check_store(rig, rig.executor(0).load_ptx(PTX)?)?;
        check_store(rig, rig.executor(0).load_ptx(&format!("{PTX}\0"))?)
    }

    fn a_jit_failure_carries_its_log(rig: &Rig) -> Result<()> {
        let broken = PTX.replace("ret;", "frobnicate;");
        let line = broken.lines().position(|line| line.contains("frobnicate")).unwrap() + 1;
        let mentions = ["frobnicate", &format!("line {line}")];
        let error = refused(rig.executor(0).load_ptx(&broken), Code::InvalidArgument, &mentions);
        assert_eq!(error.driver_code(), (!rig.is_host()).then_some(218));
        assert_eq!(error.to_string().lines().count(), 1);
        check_store(rig, rig.executor(0).load_ptx(PTX)?)
    }

    fn what_is_not_ptx_text_is_refused(rig: &Rig) {
        let load = |text| rig.executor(0).load_ptx(text);
        refused(load(""), Code::InvalidArgument, &["empty"]);
        refused(load(".version\0 8.0"), Code::InvalidArgument, &["byte 8"]);
        refused(load("\x7fELF, but cut short"), Code::InvalidArgument, &["cubin"]);
        refused(load("\x7fTileIR"), Code::InvalidArgument, &["binary image"]);
        refused(load("hello"), Code::InvalidArgument, &[]);
    }

    fn names_and_signatures_are_checked(rig: &Rig) -> Result<()> {
        let module = rig.executor(0).load_ptx(FEATURES)?;
        refused(module.kernel("absent"), Code::NotFound, &["kernel", "absent"]);
        refused(module.kernel("aff\0ine"), Code::NotFound, &[]);
        refused(module.global("absent"), Code::NotFound, &["global", "absent"]);
        let declared = module.kernel_with_signature("affine", &[8]);
        refused(declared, Code::InvalidArgument, &["[1, 24, 2, 8]"]);
        Ok(())
    }

    fn a_long_list_is_built_at_run_time(rig: &Rig) -> Result<()> {
        let (stream, out) = (new_stream(rig, 0)?, rig.executor(0).allocate(12)?);
        let ends = rig.executor(0).load_ptx(FEATURES)?.kernel("ends")?;
        launch(&stream, &ends, &[&out], &Vec::from_iter(100..140))?;
        assert_eq!(download::<u32>(&stream, &out)?, [100, 115, 139]);
        Ok(())
    }

    fn grids_and_blocks_have_three_dimensions(rig: &Rig) -> Result<()> {
        let (stream, out) = (new_stream(rig, 0)?, rig.executor(0).allocate(4 * 24 * 210)?);
        let kernel = rig.executor(0).load_ptx(FEATURES)?.kernel("coordinates")?;
        let dims = LaunchDims::new([2, 3, 4], [5, 6, 7]);
        unsafe { stream.launch(&kernel, dims, &arguments(&[&out], &[])) }?;
        assert_eq!(download::<u32>(&stream, &out)?.last(), Some(&123_456));
        Ok(())
    }

    /// The kernel also has 1 KiB of static shared memory, which counts against every limit.
    fn dynamic_shared_memory_goes_past_48_kib(rig: &Rig) -> Result<()> {
        let (stream, out) = (new_stream(rig, 0)?, rig.executor(0).allocate(16)?);
        let reverse = rig.executor(0).load_ptx(FEATURES)?.kernel("reverse")?;
        let run = |bytes: u32| {
            let dims = LaunchDims::new([1; 3], [4, 1, 1]).with_shared_bytes(bytes);
            unsafe { stream.launch(&reverse, dims, &arguments(&[&out], &[bytes / 4])) }
        };
        let most = rig.executor(0).description().max_shared_bytes - 1024;
        for bytes in [47 << 10, 48 << 10, most, 16] {
            unsafe { stream.fill(out.address(), &[0], 16) }?;
            run(bytes)?;
            assert_eq!(download::<u32>(&stream, &out)?, [2, 3, 0, 1]);
        }
        refused(run(most + 4), Code::InvalidArgument, &["`reverse`", &most.to_string()]);
        Ok(())
    }

    fn a_block_that_the_kernel_forbids_is_refused(rig: &Rig) -> Result<()> {
        let (stream, out) = (new_stream(rig, 0)?, rig.executor(0).allocate(4)?);
        for bound in [".maxntid 1, 1, 1", ".reqntid 1, 1, 1"] {
            let text = PTX.replace(")\n{", &format!(")\n{bound}\n{{"));
            let store = rig.executor(0).load_ptx(&text)?.kernel("store")?;
            let (dims, list) = (LaunchDims::new([1; 3], [2, 1, 1]), arguments(&[&out], &[1]));
            let outcome = unsafe { stream.launch(&store, dims, &list) };
            refused(outcome, Code::InvalidArgument, &["`store`"]);
        }
        stream.synchronize()
    }

    fn a_kernel_can_write_pinned_memory(rig: &Rig) -> Result<()> {
        let (stream, pinned) = (new_stream(rig, 0)?, rig.executor(0).allocate_pinned(4)?);
        let (store, mut list) =
            (rig.executor(0).load_ptx(PTX)?.kernel("store")?, arguments(&[], &[]));
        list.push_memory(pinned.address(), 4, Access::Overwrite);
        list.push_value(&[1, 2, 3, 4]);
        unsafe { stream.launch(&store, LaunchDims::single(), &list) }?;
        stream.synchronize()?;
        assert_eq!(*pinned, [1, 2, 3, 4]);
        Ok(())
    }

    fn globals_can_be_read_and_written(rig: &Rig) -> Result<()> {
        let (stream, module) = (new_stream(rig, 0)?, rig.executor(0).load_ptx(FEATURES)?);
        let (total, weights) = (module.global("total")?, module.global("weights")?);
        assert_eq!((total.1, weights.1), (4, 12));
        write(&stream, weights.0, &[5u32, 6, 100])?;
        launch(&stream, &module.kernel("accumulate")?, &[], &[])?;
        assert_eq!(read::<u32>(&stream, total.0, 1)?, [137]);
        Ok(())
    }
);
