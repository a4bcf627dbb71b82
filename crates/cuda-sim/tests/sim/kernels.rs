//! Modules, launches and stand-ins.

use std::ffi::CStr;

use cuda_sim::{Error, Kernel, Kind};

use crate::driver::*;

const CUBIN: &[u8] = include_bytes!("../kernels/kernels.cubin");
const FATBIN: &[u8] = include_bytes!("../kernels/kernels.fatbin");

fn function_in(image: &[u8], name: &CStr) -> u64 {
    get!(cuModuleGetFunction(get!(cuModuleLoadData(image.as_ptr())), name.as_ptr()))
}

fn counter_in(module: u64) -> Vec<u32> {
    download(get!(cuModuleGetGlobal_v2(0, module, c"counter".as_ptr())), 1, 0)
}

fn add_in_rust(kernel: &mut Kernel<'_>) -> Result<(), Error> {
    let (amount, count) = (kernel.arg::<u32>(2)?, kernel.arg::<u32>(3)?);
    let input = kernel.read::<u32>(kernel.arg(1)?, count as usize)?;
    let sums: Vec<_> = input.iter().map(|value| value + amount).collect();
    kernel.write(kernel.arg(0)?, &sums)
}

#[test]
fn both_argument_forms_work_but_not_together() {
    once(|gpu| {
        let (add, buffer) = (kernel(c"add"), holding(&[1, 2]));
        assert_eq!(launch(add, 2, 0, &[buffer, buffer, 10, 2]), 0);
        let packed = [buffer, buffer, 100 | 2 << 32];
        for (size, pointers, code) in [(24, 0, 0), (24, packed.as_ptr() as u64, 1), (20, 0, 1)] {
            let size: usize = size;
            let extra = [1, packed.as_ptr() as u64, 2, &raw const size as u64, 0];
            assert_eq!(
                cu!(cuLaunchKernel(add, 1, 1, 1, 2, 1, 1, 0, 0, pointers, extra.as_ptr())),
                code
            );
        }
        assert_eq!((download(buffer, 2, 0), gpu.kinds()), (vec![111, 112], vec![Kind::Contract]));
    });
}

#[test]
fn launches_beyond_the_limits_are_refused_and_harmless() {
    once(|_| {
        let bump = kernel(c"bump");
        let attempt = |[grid_y, block_x, block_z, shared]: [u32; 4]| {
            cu!(cuLaunchKernel(bump, 1, grid_y, 1, block_x, 1, block_z, shared, 0, 0, 0))
        };
        let large = [1, 1, 1, 60 << 10];
        let refused = [[0, 1, 1, 0], [65_536, 1, 1, 0], [1, 1, 65, 0], [1, 1024, 2, 0], large];
        assert_eq!(refused.map(attempt), [1; 5]);
        ok!(cuFuncSetAttribute(bump, 8, 60 << 10));
        assert_eq!((attempt(large), cu!(cuCtxSynchronize())), (0, 0));
        assert_eq!(get!(cuOccupancyMaxActiveBlocksPerMultiprocessor(bump, 256, 0)), 8);
        assert_eq!(get!(cuOccupancyMaxActiveBlocksPerMultiprocessor(bump, 256, 60 << 10)), 1);
    });
}

#[test]
fn each_module_has_its_own_variables_and_may_be_unloaded_while_busy() {
    every_seed(|_| {
        let [first, second] = [(); 2].map(|()| get!(cuModuleLoadData(PTX.as_ptr())));
        let bump = get!(cuModuleGetFunction(first, c"bump".as_ptr()));
        assert_eq!(launch(bump, 1, 0, &[]), 0);
        assert_eq!([counter_in(first), counter_in(second)], [[8], [7]]);
        assert_eq!(launch(bump, 1, 0, &[]), 0);
        ok!(cuModuleUnload(first));
        ok!(cuCtxSynchronize());
    });
}

#[test]
fn bad_modules_are_refused_with_a_log() {
    once(|_| {
        let (mut handle, mut log) = (0_u64, [0_u8; 200]);
        let mut values = [log.as_mut_ptr() as usize, log.len()];
        let broken = concat!(include_str!("../kernels/nonsense.invalid.ptx"), "\0");
        let code = cu!(cuModuleLoadDataEx(
            &raw mut handle,
            broken.as_ptr(),
            2,
            [5, 6].as_ptr(),
            values.as_mut_ptr()
        ));
        let log = CStr::from_bytes_until_nul(&log).unwrap().to_str().unwrap();
        assert!(code == 218 && log.contains("line 4") && values[1] == log.len(), "{code} {log}");

        let too_new = concat!(include_str!("../kernels/too_new.invalid.ptx"), "\0");
        let empty_fatbin = [0xba55_ed50_u32, 0x10_0001, 0, 0];
        let images = [too_new.as_ptr(), empty_fatbin.as_ptr().cast(), c"\xff\xfe".as_ptr().cast()];
        assert_eq!(
            images.map(|image| cu!(cuModuleLoadData(&raw mut handle, image))),
            [222, 209, 200]
        );
        let module = get!(cuModuleLoadData(PTX.as_ptr()));
        assert_eq!(cu!(cuModuleGetFunction(&raw mut handle, module, c"absent".as_ptr())), 500);
    });
}

#[test]
fn damaged_images_load_or_are_refused_without_a_panic() {
    once(|_| {
        let (file, mut module) = (tempfile::NamedTempFile::new().unwrap(), 0_u64);
        let path = std::ffi::CString::new(file.path().to_str().unwrap()).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..200 {
            let mut image = [CUBIN, FATBIN][round % 2].to_vec();
            for _ in 0..20 {
                let at = random.usize(4..image.len());
                image[at] = random.u8(..);
            }
            image.truncate(random.usize(..image.len() * 4));
            std::fs::write(&file, image).unwrap();
            let code = cu!(cuModuleLoad(&raw mut module, path.as_ptr()));
            assert!([0, 2, 200, 209, 218, 222].contains(&code), "round {round} gave {code}");
        }
    });
}

#[test]
fn faults_in_kernels_surface_later_and_stick() {
    once(|_| {
        assert_eq!(
            [launch(kernel(c"stop"), 1, 0, &[]), cu!(cuCtxSynchronize()), cu!(cuStreamQuery(0))],
            [0, 719, 719]
        )
    });
    once(|gpu| {
        assert_eq!(launch(kernel(c"tally"), 1, 0, &[holding(&[0, 0]) + 2]), 0);
        assert_eq!((cu!(cuCtxSynchronize()), gpu.kinds()), (716, vec![Kind::Contract]));
    });
}

#[test]
fn a_fatbin_runs_its_ptx_however_it_is_packed() {
    once(|_| {
        let zstd = include_bytes!("../packed/zstd.fatbin");
        let lz4 = include_bytes!("../packed/lz4.fatbin");
        let wrapper = [0x1_4662_43b1, FATBIN.as_ptr() as u64, 0];
        for image in [FATBIN, zstd, lz4, bytemuck::cast_slice(&wrapper)] {
            let total = holding(&[0]);
            assert_eq!(launch(function_in(image, c"tally"), 3, 0, &[total]), 0);
            assert_eq!(download(total, 1, 0), [3]);
        }
    });
}

#[test]
fn a_fatbin_that_claims_more_than_it_can_unpack_to_is_refused() {
    const UNPACKED_LENGTH: usize = 16 + 56;
    once(|_| {
        let (mut image, mut module) = (*include_bytes!("../packed/lz4.fatbin"), 0_u64);
        image[UNPACKED_LENGTH..][..8].copy_from_slice(&(1_u64 << 30).to_le_bytes());
        assert_eq!(cu!(cuModuleLoadData(&raw mut module, image.as_ptr())), 200);
    });
}

#[test]
fn a_cubin_runs_through_a_stand_in() {
    once(|gpu| {
        let (add, buffer) = (function_in(CUBIN, c"add"), holding(&[1, 2]));
        let (mut offset, mut size) = (0_usize, 0_usize);
        let layout = [0, 1, 2, 3, 4].map(|index| {
            (cu!(cuFuncGetParamInfo(add, index, &raw mut offset, &raw mut size)) == 0)
                .then_some((offset, size))
        });
        assert_eq!(layout, [Some((0, 8)), Some((8, 8)), Some((16, 4)), Some((20, 4)), None]);
        assert_eq!(counter_in(get!(cuModuleLoadData(CUBIN.as_ptr()))), [7]);

        assert_eq!(launch(add, 2, 0, &[buffer, buffer, 10, 2]), 801);
        assert!(gpu.warnings()[0].contains("add without a stand-in"));
        gpu.stand_in("add", add_in_rust);
        assert_eq!(launch(add, 2, 0, &[buffer, buffer, 10, 2]), 0);
        assert_eq!(download(buffer, 2, 0), [11, 12]);

        assert_eq!(launch(add, 2, 0, &[buffer, buffer, 10, 3]), 0);
        assert_eq!((cu!(cuCtxSynchronize()), gpu.kinds()), (700, vec![Kind::OutOfBounds]));
    });
}

#[test]
fn a_stand_in_that_goes_wrong_faults_the_device() {
    type Body = fn(&mut Kernel<'_>) -> Result<(), Error>;
    let cases: [(Body, &str); 2] =
        [(|_| panic!("on purpose"), "on purpose"), (add_in_rust, "no argument 2")];
    for (body, text) in cases {
        once(move |gpu| {
            gpu.stand_in("bump", body);
            assert_eq!([launch(kernel(c"bump"), 1, 0, &[]), cu!(cuCtxSynchronize())], [0, 719]);
            assert!(gpu.take_findings()[0].message.contains(text));
        });
    }
}
