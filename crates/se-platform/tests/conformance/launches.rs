//! Arguments and launch limits.

use bytemuck::{Pod, Zeroable};
use se_platform::{Access, Code, HostKernel, Kernel, LaunchDims, RawArguments, Result, Value};
use test_support::{Rig, on_every_platform, on_host};

use crate::support::*;

pub const FEATURES: &str = include_str!("data/features.ptx");

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Affine {
    offset: u64,
    scale: u32,
    flip: [u8; 4],
    mask: u64,
}

fn affine(rig: &Rig) -> Result<Kernel> {
    rig.executor(0).load_ptx(FEATURES)?.kernel("affine")
}

on_every_platform!(
    fn structs_and_small_numbers_are_copied_at_the_launch(rig: &Rig) -> Result<()> {
        let (stream, kernel, out) =
            (new_stream(rig, 0)?, affine(rig)?, rig.executor(0).allocate(16)?);
        let gate = rig.stall(&stream);
        for (index, scale) in [0x100, 0x1000].into_iter().enumerate() {
            let f = Affine { offset: 0x3 << 40, scale, flip: [9, 9, 9, 1], mask: !(1 << 40) };
            let (mut head, mut tail) = (RawArguments::new(), RawArguments::new());
            head.push_value(&[5]);
            tail.push_value(bytemuck::bytes_of(&f));
            tail.push_value(&0x20u16.to_ne_bytes());
            tail.push_memory(out.address().offset(8 * index), 8, Access::Overwrite);
            head.extend_from(&tail);
            unsafe { stream.launch(&kernel, LaunchDims::single(), &head) }?;
        }
        gate.open();
        assert_eq!(download::<u64>(&stream, &out)?, [0x200_0000_0521, 0x200_0000_5021]);
        Ok(())
    }

    fn a_linear_launch_covers_every_element(rig: &Rig) -> Result<()> {
        let (stream, memory) = (new_stream(rig, 0)?, rig.executor(0).allocate(4 * 1000)?);
        let list = arguments(&[&memory], &[3, 1000]);
        unsafe { stream.launch(&rig.kernels(0).iota, LaunchDims::linear(1000), &list) }?;
        assert_eq!(download::<u32>(&stream, &memory)?, Vec::from_iter(3..1003));
        Ok(())
    }

    fn a_refused_launch_leaves_the_stream_healthy(rig: &Rig) -> Result<()> {
        let (stream, iota) = (new_stream(rig, 0)?, &rig.kernels(0).iota);
        let memory = rig.executor(0).allocate(4)?;
        let short = launch(&stream, iota, &[&memory], &[1]);
        refused(short, Code::InvalidArgument, &["`iota`", "3 arguments, not 2"]);
        let mut wide = arguments(&[&memory], &[1]);
        wide.push_value(&1u64.to_ne_bytes());
        let mistyped = unsafe { stream.launch(iota, LaunchDims::single(), &wide) };
        refused(mistyped, Code::InvalidArgument, &["argument 2 has 8 bytes"]);

        for (dims, number) in [
            (LaunchDims::new([1; 3], [33, 32, 1]), "1024"),
            (LaunchDims::new([1; 3], [1, 0, 1]), "[1, 0, 1]"),
            (LaunchDims::new([1, 65536, 1], [1; 3]), "65536"),
            (LaunchDims::linear(usize::MAX), "4294967295"),
            (LaunchDims::single().with_shared_bytes(1 << 20), "1048576"),
        ] {
            let outcome = unsafe { stream.launch(iota, dims, &arguments(&[&memory], &[1, 1])) };
            refused(outcome, Code::InvalidArgument, &[number]);
        }
        launch(&stream, iota, &[&memory], &[6, 1])?;
        assert_eq!(download::<u32>(&stream, &memory)?, [6]);
        Ok(())
    }

    fn occupancy_can_be_asked(rig: &Rig) -> Result<()> {
        let (kernel, about) = (affine(rig)?, rig.executor(0).description());
        let block = kernel.suggested_block_size(0)?;
        assert!((1..=about.max_block_threads).contains(&block) && block % about.warp_size == 0);
        assert!(kernel.max_active_blocks(block, 0)? >= 1);
        assert_eq!(kernel.max_active_blocks(32, about.max_shared_bytes)?, 1);
        Ok(())
    }
);

on_host!(
    fn a_host_kernel_takes_structs_and_small_numbers(rig: &Rig) -> Result<()> {
        let (stream, out) = (new_stream(rig, 0)?, rig.executor(0).allocate(8)?);
        let sum = |x: u8, Value(f): Value<Affine>, out: &mut [u64]| out[0] = f.mask + u64::from(x);
        let mut list = RawArguments::new();
        list.push_value(&[5]);
        list.push_value(bytemuck::bytes_of(&Affine { mask: 1 << 40, ..Affine::zeroed() }));
        list.push_memory(out.address(), 8, Access::Overwrite);
        unsafe { stream.launch(&HostKernel::new("sum", sum), LaunchDims::single(), &list) }?;
        assert_eq!(download::<u64>(&stream, &out)?, [(1 << 40) + 5]);
        Ok(())
    }

    fn a_host_kernel_gets_its_output_zeroed(rig: &Rig) -> Result<()> {
        let stream = new_stream(rig, 0)?;
        let (memory, mut list) = (upload(&stream, &[9u8; 3])?, RawArguments::new());
        list.push_memory(memory.address(), 3, Access::Overwrite);
        let kernel = HostKernel::new("lazy", |out: &mut [u8]| out[1] = 1);
        unsafe { stream.launch(&kernel, LaunchDims::single(), &list) }?;
        assert_eq!(download::<u8>(&stream, &memory)?, [0, 1, 0]);
        Ok(())
    }

    fn a_host_kernels_slices_are_checked(rig: &Rig) -> Result<()> {
        let (stream, memory) = (new_stream(rig, 0)?, rig.executor(0).allocate(16)?);
        let kernel = HostKernel::new("writer", |_: &mut [u32]| ());
        for (offset, bytes, access, why) in [
            (0, 8, Access::Read, "read-only"),
            (2, 8, Access::ReadWrite, "aligned to 4"),
            (0, 7, Access::ReadWrite, "7 bytes"),
        ] {
            let mut list = RawArguments::new();
            list.push_memory(memory.address().offset(offset), bytes, access);
            let outcome = unsafe { stream.launch(&kernel, LaunchDims::single(), &list) };
            refused(outcome, Code::InvalidArgument, &[why]);
        }
        refused(launch(&stream, &kernel, &[], &[1]), Code::InvalidArgument, &["is a value"]);
        Ok(())
    }
);
