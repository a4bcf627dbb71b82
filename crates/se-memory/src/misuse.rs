//! Misuse that must not compile.
//!
//! Each case is compiled twice, with one line changed. That the right form compiles shows that the
//! wrong one fails for that line, whatever the compiler's wording. A nightly rustdoc, or
//! `RUSTC_BOOTSTRAP=1`, checks the error codes as well.

macro_rules! example {
    ($attributes:expr, $($code:tt)*) => {
        concat!(
            "```", $attributes, "\n",
            "use se_memory::*;\n",
            "fn case(s: &Stream, k: &HostKernel, d: LaunchDims, mut x: DeviceBuffer<u32>, ",
            "mut y: DeviceBuffer<u32>, mut p: PinnedBuffer<u32>, mut q: PinnedBuffer<u32>) ",
            "-> Result<()> {\n", stringify!($($code)*), "\nOk(()) }\n",
            // Calling it makes the compiler evaluate the constants inside.
            "std::hint::black_box(case as fn(_, _, _, _, _, _, _) -> _);\n",
            "```",
        )
    };
}

macro_rules! cases {
    ($($name:ident $error:ident { $($before:tt)* } right { $($right:tt)* } wrong { $($wrong:tt)* })*) => {$(
        #[doc = example!("no_run", $($before)* $($right)*)]
        #[doc = example!(concat!("compile_fail,", stringify!($error)), $($before)* $($wrong)*)]
        mod $name {}
    )*};
}

/// The same for typed kernels. The declarations are made and loaded inside each case.
macro_rules! typed_cases {
    ($($name:ident $error:ident right $right:tt wrong $wrong:tt)*) => {
        cases! {$(
            $name $error {
                kernel! {
                    struct Add(x: &[u32; n], y: &mut [u32; n], z: &out [u32; n], n: u32) {
                        grid: [n], block: [1]
                    }
                    unsafe struct Gather(x: &[u32; 1]) { grid: [1], block: [1] }
                    struct Loose(x: &[u32]);
                }
                let m = s.device().executor().load_ptx("")?;
                let (add, gather, loose) =
                    unsafe { (Add::load(&m, "")?, Gather::load(&m, "")?, Loose::load(&m, "")?) };
                let (mut z, mut floats) = (s.allocate::<u32>(1)?, s.allocate::<f32>(1)?);
            }
            right $right wrong $wrong
        )*}
    };
}

typed_cases! {
    a_buffer_of_the_wrong_elements E0277
    right { add.launch(s, &x, &mut y, &mut z, 1)?; }
    wrong { add.launch(s, &floats, &mut y, &mut z, 1)?; }

    a_float_for_an_integer E0308
    right { add.launch(s, &x, &mut y, &mut z, 1u32)?; }
    wrong { add.launch(s, &x, &mut y, &mut z, 1f32)?; }

    too_few_arguments E0061
    right { add.launch(s, &x, &mut y, &mut z, 1)?; }
    wrong { add.launch(s, &x, &mut y, &mut z)?; }

    an_updated_buffer_by_shared_borrow E0277
    right { add.launch(s, &x, &mut y, &mut z, 1)?; }
    wrong { add.launch(s, &x, &y, &mut z, 1)?; }

    an_output_by_shared_borrow E0277
    right { add.launch(s, &x, &mut y, z.as_view_mut(), 1)?; }
    wrong { add.launch(s, &x, &mut y, z.as_view(), 1)?; }

    a_fresh_buffer_for_one_that_is_read_too E0277
    right { add.launch(s, &x, &mut y, z.as_output(), 1)?; }
    wrong { add.launch(s, &x, y.as_output(), &mut z, 1)?; }

    reading_and_writing_one_buffer_in_a_typed_launch E0502
    right { add.launch(s, &x, &mut y, &mut z, 1)?; }
    wrong { add.launch(s, &y, &mut y, &mut z, 1)?; }

    loading_a_declaration_in_safe_code E0133
    right { unsafe { Add::load(&m, "") }?; }
    wrong { Add::load(&m, "")?; }

    launching_an_unsafe_declaration_in_safe_code E0133
    right { unsafe { gather.launch(s, &x) }?; }
    wrong { gather.launch(s, &x)?; }

    launching_without_a_contract_in_safe_code E0133
    right { unsafe { loose.launch(s, d, &x) }?; }
    wrong { loose.launch(s, d, &x)?; }

    giving_one_declaration_the_kernel_of_another E0308
    right { Gather(gather.0); }
    wrong { Gather(loose.0); }
}

cases! {
    reading_and_writing_one_buffer_in_a_launch E0502 {}
    right { s.launch_host(k, d, (&x, &mut y))?; }
    wrong { s.launch_host(k, d, (&x, &mut x))?; }

    writing_one_buffer_twice_in_a_launch E0499 {}
    right { s.launch_host(k, d, (x.as_output(), Indirect(&mut y)))?; }
    wrong { s.launch_host(k, d, (x.as_output(), Indirect(&mut x)))?; }

    copying_a_buffer_onto_itself E0502 {}
    right { s.copy(x.view(..2)?, y.view_mut(1..3)?)?; }
    wrong { s.copy(x.view(..2)?, x.view_mut(1..3)?)?; }

    writing_through_a_shared_borrow E0277 {}
    right { s.fill(&mut x, 0u32)?; }
    wrong { s.fill(&x, 0u32)?; }

    dropping_a_buffer_that_an_argument_list_holds E0505 {
        let mut list = ArgumentList::new();
        list.push(x.view(1..)?);
    }
    right { drop(y); s.launch_host(k, d, list)?; }
    wrong { drop(x); s.launch_host(k, d, list)?; }

    downloading_into_pinned_memory_that_the_host_is_reading E0502 { let seen = p.as_slice()?; }
    right { s.copy(&x, &mut q)?; seen.len(); }
    wrong { s.copy(&x, &mut p)?; seen.len(); }

    changing_pinned_memory_after_queueing_its_upload E0502 { let open = p.as_mut_slice()?; }
    right { open[0] = 1; s.copy(&p, &mut x)?; }
    wrong { s.copy(&p, &mut x)?; open[0] = 1; }

    reading_device_memory_from_the_host E0599 {}
    right { p.as_slice()?; }
    wrong { x.as_slice()?; }

    copying_between_pinned_buffers_on_a_stream E0277 {}
    right { s.copy(&p, &mut x)?; }
    wrong { s.copy(&p, &mut q)?; }

    copying_between_types_of_element E0277 {}
    right { s.copy(&x, &mut s.allocate::<u32>(1)?)?; }
    wrong { s.copy(&x, &mut s.allocate::<f32>(1)?)?; }

    elements_that_some_bytes_are_not E0277 {}
    right { s.allocate::<u8>(1)?; }
    wrong { s.allocate::<bool>(1)?; }

    elements_without_a_size E0080 {}
    right { s.allocate::<[u8; 1]>(1)?; }
    wrong { s.allocate::<[u8; 0]>(1)?; }

    passing_host_memory_to_a_kernel E0277 {}
    right { s.launch_host(k, d, &x)?; }
    wrong { s.launch_host(k, d, &p)?; }

    launching_an_unchecked_kernel_in_safe_code E0133 {}
    right { unsafe { s.launch(k, d, &x) }?; }
    wrong { s.launch(k, d, &x)?; }

    opting_out_of_order_in_safe_code E0133 {}
    right { s.launch_host(k, d, unsafe { x.unordered() })?; }
    wrong { s.launch_host(k, d, x.unordered())?; }

    keeping_the_raw_stream_of_foreign_work E0521 { let mut kept = None; }
    right { unsafe { s.foreign(&x, |raw, _| Ok(kept = Some(raw.native_handle()))) }?; }
    wrong { unsafe { s.foreign(&x, |raw, _| Ok(kept = Some(raw))) }?; }

    using_a_temporary_after_finalizing_it E0382 {
        let mut t = s.temporaries().allocate_array::<u32>(1)?;
    }
    right { s.fill(&mut t, 0)?; t.finalize(); }
    wrong { t.finalize(); s.fill(&mut t, 0)?; }

    finalizing_a_temporary_twice E0382 {
        let t = s.temporaries().allocate_array::<u32>(1)?;
        let key = s.temporaries().mark_finalized(t);
    }
    right { s.temporaries().is_finalized(key); }
    wrong { t.finalize(); }

    dropping_a_buffer_that_a_graph_uses E0382 {
        let graph = s.capture(x, |s, x| s.fill(x, 0))?;
    }
    right { drop(graph.into_buffers()); }
    wrong { drop(x); }

    replaying_while_the_host_reads_an_output E0502 {
        let mut graph = s.capture((x, p), |s, (x, p)| s.copy(&*x, p))?;
        let seen = graph.buffers().1.as_slice()?;
    }
    right { seen.len(); s.replay(&mut graph)?; }
    wrong { s.replay(&mut graph)?; seen.len(); }

    lending_an_output_to_a_replay_while_the_host_reads_it E0502 {
        let mut graph = s.capture_shared(|s| s.copy(&x, &mut p))?;
        let seen = p.as_slice()?;
    }
    right { seen.len(); s.replay_shared(&mut graph, (&x, &mut p))?; }
    wrong { s.replay_shared(&mut graph, (&x, &mut p))?; seen.len(); }

    shrinking_a_buffer_that_a_view_borrows E0502 { let view = x.as_growing(); }
    right { y.resize(0)?; s.launch_host(k, d, view)?; }
    wrong { x.resize(0)?; s.launch_host(k, d, view)?; }

    a_callback_that_borrows_from_its_caller E0373 { let count = 0; }
    right { s.on_complete(move |status| status.map(|()| assert_eq!(count, 0)))?; }
    wrong { s.on_complete(|status| status.map(|()| assert_eq!(count, 0)))?; }
}
