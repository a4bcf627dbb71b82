//! Libraries, linking, and cooperative launches.

use std::ffi::{CStr, CString};
use std::ptr;

use cuda_sim::Kind;

use crate::driver::*;

const PTX_INPUT: u32 = 1;
const LIBRARY_INPUT: u32 = 4;
const MAX_DYNAMIC_SHARED: u32 = 8;

fn module_text(body: &str) -> CString {
    CString::new(format!(".version 7.0\n.target sm_75\n.address_size 64\n{body}")).unwrap()
}

fn variable(library: u64, name: &CStr) -> u64 {
    get!(cuLibraryGetGlobal(0, library, name.as_ptr()))
}

/// The library that the inputs link into, or the error log.
fn link(inputs: &[(u32, &[u8])]) -> Result<u64, String> {
    let (mut log, mut link) = ([0_u8; 200], 0_u64);
    let (options, mut values) = ([5_u32, 6], [log.as_mut_ptr() as usize, log.len()]);
    ok!(cuLinkCreate_v2(2, options.as_ptr(), values.as_mut_ptr(), &raw mut link));
    for (sort, bytes) in inputs {
        ok!(cuLinkAddData_v2(link, *sort, bytes.as_ptr(), bytes.len(), c"input".as_ptr()));
    }
    let mut image = 0_u64;
    let library = match cu!(cuLinkComplete(link, &raw mut image, 0)) {
        0 => Ok(get!(cuLibraryLoadData(image))),
        _ => Err(String::from_utf8(log[..values[1]].to_vec()).unwrap()),
    };
    ok!(cuLinkDestroy(link));
    library
}

fn link_ptx(bodies: &[&str]) -> Result<u64, String> {
    let texts = Vec::from_iter(bodies.iter().map(|body| module_text(body)));
    link(&Vec::from_iter(texts.iter().map(|text| (PTX_INPUT, text.as_bytes()))))
}

#[test]
fn a_library_has_its_own_variables_in_each_context() {
    once(|gpu| {
        let library = get!(cuLibraryLoadData(include_bytes!("../packed/zstd.fatbin").as_ptr()));
        let bump = get!(cuLibraryGetKernel(library, c"bump".as_ptr()));
        assert_eq!(get!(cuKernelGetLibrary(bump)), library);
        assert_eq!(launch(bump, 1, 0, &[]), 0);
        assert_eq!(launch(get!(cuKernelGetFunction(bump)), 1, 0, &[]), 0);
        assert_eq!(download(variable(library, c"counter"), 1, 0), [9]);

        let other = get!(cuCtxCreate_v2(0, gpu.ordinal()));
        assert_eq!(launch(bump, 1, 0, &[]), 0);
        assert_eq!(download(variable(library, c"counter"), 1, 0), [8]);
        ok!(cuCtxDestroy_v2(other));

        assert_eq!(cu!(cuModuleUnload(get!(cuLibraryGetModule(library)))), 800);
        let made_by = || Vec::from_iter(gpu.leaks().iter().map(|leak| leak.made_by));
        assert_eq!(made_by(), ["cuDevicePrimaryCtxRetain", "cuLibraryLoadData"]);
        ok!(cuLibraryUnload(library));
        assert_eq!((launch(bump, 1, 0, &[]), made_by().len()), (400, 1));
        assert_eq!(gpu.kinds(), [Kind::Contract; 2]);
    });
}

#[test]
fn a_function_s_attribute_overrides_its_kernel_s() {
    once(|gpu| {
        let kernel =
            get!(cuLibraryGetKernel(get!(cuLibraryLoadData(PTX.as_ptr())), c"add".as_ptr()));
        let function = get!(cuKernelGetFunction(kernel));
        let both = || {
            let of_kernel = get!(cuKernelGetAttribute(MAX_DYNAMIC_SHARED, kernel, gpu.ordinal()));
            [of_kernel, get!(cuFuncGetAttribute(MAX_DYNAMIC_SHARED, function))]
        };
        ok!(cuKernelSetAttribute(MAX_DYNAMIC_SHARED, 60_000, kernel, gpu.ordinal()));
        assert_eq!(both(), [60_000; 2]);
        assert_eq!(get!(cuOccupancyAvailableDynamicSMemPerBlock(function, 2, 32)), 50 << 10);
        ok!(cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED, 100));
        assert_eq!(both(), [60_000, 100]);
    });
}

#[test]
fn the_host_reaches_a_managed_variable() {
    once(|_| {
        let text = module_text(
            ".visible .global .attribute(.managed) .align 4 .u32 total = 3;
             .visible .entry count() { red.global.add.u32 [total], 1; }",
        );
        let library = get!(cuLibraryLoadData(text.as_ptr()));
        let total = get!(cuLibraryGetManaged(0, library, c"total".as_ptr()));
        assert_eq!(launch(get!(cuLibraryGetKernel(library, c"count".as_ptr())), 4, 0, &[]), 0);
        ok!(cuCtxSynchronize());
        assert_eq!(peek(total), 7);
    });
}

const CALLER: &str = ".extern .func step();
    .extern .global .u32 total;
    .global .u32 amount = 1;
    .weak .func hook() { red.global.add.u32 [total], 1000; }
    .func own() { .reg .u32 %r; ld.global.u32 %r, [amount]; red.global.add.u32 [total], %r; }
    .visible .entry run() { .loc 1 2 3
        call own; call step; call hook; }
    .file 1 \"caller.cu\"";

const CALLEE: &str = ".visible .global .u32 total; // { is no brace in a comment
    .global .u32 amount[2] = {10, 0};
    .extern .func absent();
    .func own() { .reg .u32 %r; ld.global.u32 %r, [amount]; red.global.add.u32 [total], %r; }
    .visible .func unused() { call absent; }
    .visible .func hook() { red.global.add.u32 [total], 100; }
    .visible .func step() { .loc 1 2 3
        call own; }
    .file 1 \"callee.cu\"
    .section .debug_str { .b8 0 }";

#[test]
fn linking_joins_public_names_and_keeps_private_ones_apart() {
    once(|_| {
        for inputs in [[CALLER, CALLEE], [CALLEE, CALLER]] {
            let library = link_ptx(&inputs).unwrap();
            assert_eq!(launch(get!(cuLibraryGetKernel(library, c"run".as_ptr())), 1, 0, &[]), 0);
            assert_eq!(download(variable(library, c"total"), 1, 0), [111]);
        }
    });
}

#[test]
fn a_link_that_fails_says_why() {
    once(|_| {
        for (inputs, reason) in [
            (&[CALLER][..], "undefined reference to `step` in input"),
            (&[CALLER, CALLEE, CALLEE], "`total` is defined in both input and input"),
            (&[], "there is no PTX"),
            (&[".entry broken( {"], "line"),
        ] {
            let log = link_ptx(inputs).unwrap_err();
            assert!(log.contains(reason), "{log}");
        }
        let (mut link, cubin) = (0_u64, include_bytes!("../kernels/kernels.cubin"));
        ok!(cuLinkCreate_v2(0, 0, 0, &raw mut link));
        assert_eq!(cu!(cuLinkAddData_v2(link, 0, cubin.as_ptr(), cubin.len(), 0)), 801);
    });
}

#[test]
fn the_blocks_of_a_cooperative_launch_meet_at_a_grid_barrier() {
    once(|_| {
        // Each block stores its number, and after the barrier that of the block at the other end.
        let text = module_text(
            ".extern .func (.param .b32 status) cudaCGSynchronize(.param .b64 grid, .param .b32 flags);
             .visible .entry mirror(.param .u64 out) {
                 .reg .u32 %block, %other; .reg .u64 %out, %at;
                 .param .b32 status; .param .b64 grid; .param .b32 flags;
                 ld.param.u64 %out, [out];
                 mov.u32 %block, %ctaid.x;
                 mad.wide.u32 %at, %block, 4, %out;
                 st.global.u32 [%at], %block;
                 call (status), cudaCGSynchronize, (grid, flags);
                 sub.u32 %other, 2, %block;
                 mad.wide.u32 %out, %other, 4, %out;
                 ld.global.u32 %other, [%out];
                 call (status), cudaCGSynchronize, (grid, flags);
                 st.global.u32 [%at], %other;
             }",
        );
        let archive = b"!<arch>\ncuda_device_runtime.o";
        let library = link(&[(PTX_INPUT, text.as_bytes()), (LIBRARY_INPUT, archive)]).unwrap();
        let (mirror, out) = (get!(cuLibraryGetKernel(library, c"mirror".as_ptr())), fresh(3));
        let arguments = [ptr::from_ref(&out)];
        let launch = |blocks: u32| {
            cu!(cuLaunchCooperativeKernel(mirror, blocks, 1, 1, 1, 1, 1, 0, 0, arguments.as_ptr()))
        };
        assert_eq!([launch(3), launch(129)], [0, 720]);
        assert_eq!(download(out, 3, 0), [2, 1, 0]);
    });
}

#[test]
fn a_link_does_not_go_back_to_options_whose_memory_was_reused() {
    once(|_| {
        let (mut log, mut link, mut image) = ([0_u8; 100], 0_u64, 0_u64);
        let (mut options, mut values) = ([5_u32, 6], [log.as_mut_ptr() as usize, log.len()]);
        ok!(cuLinkCreate_v2(2, options.as_ptr(), values.as_mut_ptr(), &raw mut link));
        options.reverse();
        values.fill(8);
        assert_eq!(cu!(cuLinkComplete(link, &raw mut image, 0)), 218);
        assert!(log.starts_with(b"there is no PTX") && values == [8; 2]);
    });
}
