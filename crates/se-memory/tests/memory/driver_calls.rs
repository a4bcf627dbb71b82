//! Exactly which driver calls each operation costs, and how long modules stay loaded.

use se_memory::{Kernel, LaunchDims, Result, Stream};
use test_support::{Kernels, Rig, eventually, on_simulator};

use crate::support::*;

/// The calls that `work` makes, less the check of the thread's context, which is no real work.
fn calls(rig: &Rig, work: impl FnOnce() -> Result<()>) -> Vec<(&'static str, u64)> {
    rig.lease().reset_calls();
    work().unwrap();
    rig.lease().calls().iter().filter(|(name, _)| *name != "cuCtxGetCurrent").collect()
}

/// The calls of a round once the pools are warm.
fn steady_calls(rig: &Rig, mut round: impl FnMut() -> Result<()>) -> Vec<(&'static str, u64)> {
    (0..4).for_each(|_| round().unwrap());
    calls(rig, round)
}

fn new_kernel(rig: &Rig) -> Result<Kernel> {
    const PTX: &str =
        ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry empty() { ret; }";
    rig.executor(0).load_ptx(PTX)?.kernel("empty")
}

fn launch_and_drop(stream: &Stream, kernel: Kernel) -> Result<()> {
    // SAFETY: the kernel touches nothing.
    unsafe { stream.launch(&kernel, ONE, ()) }
}

on_simulator!(
    fn a_launch_is_one_call_and_allocating_and_dropping_are_none(rig: &Rig) {
        let [stream] = streams(&device(rig));
        let hundred_rounds = || {
            (0..100).try_for_each(|_| {
                let x = new_iota(rig, &stream, 0, 4)?;
                add(rig, &stream, &x, &x, &mut stream.temporaries().allocate_array(4)?)
            })
        };
        assert_eq!(steady_calls(rig, hundred_rounds), [("cuLaunchKernel", 200)]);
    }

    fn dropping_buffers_with_work_on_two_streams_calls_nothing(rig: &Rig) -> Result<()> {
        let [a, b] = streams(&device(rig));
        let mut x = a.upload(&[1u32; 4])?;
        let _gate = stall(rig, &b);
        let everything = (b.download_pinned(&x)?, x.split_off(2)?, x);
        let drop_everything = || {
            drop(everything);
            Ok(())
        };
        assert_eq!(calls(rig, drop_everything), []);
        Ok(())
    }

    fn shared_weights_cost_each_stream_one_wait_ever(rig: &Rig) -> Result<()> {
        let [loader, a, b, late] = streams(&device(rig));
        let mut outputs = [(); 2].map(|()| a.allocate(4).unwrap());
        let gate = stall(rig, &loader);
        let weights = [new_iota(rig, &loader, 0, 4)?, new_iota(rig, &loader, 4, 4)?];
        let made = calls(rig, || {
            (0..50).try_for_each(|_| {
                add(rig, &a, &weights[0], &weights[1], &mut outputs[0])?;
                add(rig, &b, &weights[0], &weights[1], &mut outputs[1])
            })
        });
        let once = [("cuEventCreate", 1), ("cuEventRecord", 1)];
        assert_eq!(made, [once, [("cuLaunchKernel", 100), ("cuStreamWaitEvent", 2)]].concat());

        gate.open();
        loader.block_host_until_done()?;
        let mut output = late.allocate(4)?;
        let made = calls(rig, || add(rig, &late, &weights[0], &weights[1], &mut output));
        assert_eq!(made, [("cuLaunchKernel", 1)], "weights known to have landed cost none");
        Ok(())
    }

    fn an_upload_a_launch_on_another_stream_and_a_download_take_at_most_seven(rig: &Rig) {
        let [uploads, compute] = streams(&device(rig));
        let made = steady_calls(rig, || {
            let (x, mut y) = (uploads.upload(&[1u32, 2])?, compute.allocate(2)?);
            add(rig, &compute, &x, &x, &mut y)?;
            assert_eq!(compute.download(&y)?, [2, 4]);
            Ok(())
        });
        assert!(made.iter().map(|(_, count)| count).sum::<u64>() <= 7, "{made:?}");
    }

    fn a_replay_is_one_call_and_reading_its_token_at_most_three(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let mut graph = stream.capture(stream.zeros::<u32>(1)?, |stream, token| {
            (0..20).try_for_each(|_| add_constant(rig, stream, &mut *token, 1))
        })?;
        assert_eq!(steady_calls(rig, || stream.replay(&mut graph)), [("cuGraphLaunch", 1)]);
        let blocking = steady_calls(rig, || {
            stream.replay(&mut graph)?;
            stream.download(graph.buffers()).map(drop)
        });
        let replay_and_copy = [("cuGraphLaunch", 1), ("cuMemcpyDtoHAsync", 1)];
        assert_eq!(blocking, [&replay_and_copy[..], &[("cuStreamSynchronize", 1)]].concat());
        let pinned = steady_calls(rig, || {
            stream.replay(&mut graph)?;
            stream.download_pinned(graph.buffers())?.as_slice().map(drop)
        });
        assert_eq!(
            pinned,
            [[("cuEventRecord", 1), ("cuEventSynchronize", 1)], replay_and_copy].concat()
        );
        Ok(())
    }

    fn a_shared_replay_is_one_call_also_as_a_cache_grows_within_its_pages(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let (weights, mut cache) = (stream.zeros::<u32>(1)?, stream.device().reserve(PAGE)?);
        cache.resize(1)?;
        let capture = |bytes| {
            stream.capture_shared(|stream| {
                let mut scratch = stream.allocate::<u32>(bytes)?;
                stream.copy(&weights, scratch.view_mut(..1)?)?;
                stream.copy(scratch.view(..1)?, &mut cache)
            })
        };
        let mut graphs = [1, PAGE].map(capture).into_iter().collect::<Result<Vec<_>>>()?;
        let made = steady_calls(rig, || {
            graphs.iter_mut().zip([PAGE / 2, 1]).try_for_each(|(graph, len)| {
                cache.resize(len)?;
                stream.replay_shared(graph, (&weights, &mut cache))
            })
        });
        assert_eq!(made, [("cuGraphLaunch", 2)]);
        Ok(())
    }

    fn streams_that_are_never_waited_on_stop_creating_events(rig: &Rig) -> Result<()> {
        let [a, b] = streams(&device(rig));
        let mut x = a.zeros::<u32>(1)?;
        let made = steady_calls(rig, || {
            (0..40).try_for_each(|_| {
                add_constant(rig, &a, &mut x, 1).and(add_constant(rig, &b, &mut x, 1))
            })
        });
        assert_eq!(
            made,
            [("cuEventRecord", 80), ("cuLaunchKernel", 80), ("cuStreamWaitEvent", 80)]
        );
        Ok(())
    }

    #[with(devices(2))]
    fn nor_do_streams_of_two_devices_collect_them(rig: &Rig) -> Result<()> {
        let ([a], [b]) = (streams(&device(rig)), streams(&warm_device(rig, 1)));
        let (mut x, mut y) = (a.zeros::<u32>(1)?, b.zeros::<u32>(1)?);
        let made =
            calls(rig, || (0..2000).try_for_each(|_| b.copy(&x, &mut y).and(a.copy(&y, &mut x))));
        let created = made.iter().find(|(name, _)| *name == "cuEventCreate").unwrap().1;
        assert!(created < 1000, "{made:?}");

        let wait_for_a_new_stream = |_| {
            let [passing] = streams(a.device());
            launch_empty(rig, &passing)?;
            b.wait_for(&passing)?;
            passing.block_host_until_done()
        };
        let made = calls(rig, || (0..1000).try_for_each(wait_for_a_new_stream));
        assert!(
            made.iter().all(|&(name, count)| name != "cuEventCreate" || count < 200),
            "{made:?}"
        );
        Ok(())
    }

    fn empty_work_and_idle_waits_reach_no_driver(rig: &Rig) {
        let [stream] = streams(&device(rig));
        let made = calls(rig, || {
            let (mut x, y) = (stream.zeros::<u32>(0)?, stream.upload(&[])?);
            stream.copy(&y, &mut x)?;
            stream.download(&stream.temporaries().allocate_array::<u32>(0)?)?;
            // SAFETY: no thread runs.
            unsafe { stream.launch(&rig.kernels(0).empty, LaunchDims::linear(0), ()) }?;
            stream.record_event()?.wait()?;
            stream.block_host_until_done()
        });
        assert_eq!(made, []);
    }

    fn a_module_stays_loaded_until_its_launches_have_run(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let unloaded = || rig.lease().calls().count("cuModuleUnload");
        let kernels = [new_kernel(rig)?, new_kernel(rig)?, new_kernel(rig)?];
        let gate = stall(rig, &stream);
        kernels.into_iter().try_for_each(|kernel| launch_and_drop(&stream, kernel))?;
        assert_eq!(unloaded(), 0);
        gate.open();
        stream.block_host_until_done()?;
        assert_eq!(unloaded(), 3);

        let kernels = Kernels::load(rig.executor(0))?;
        // SAFETY: the kernel touches nothing.
        let mut graph =
            stream.capture((), |on, ()| unsafe { on.launch(&kernels.empty, ONE, ()) })?;
        let gate = stall(rig, &stream);
        stream.replay(&mut graph)?;
        drop((kernels, graph));
        assert_eq!(unloaded(), 3);
        gate.open();
        assert!(eventually(|| unloaded() == 4));
        Ok(())
    }

    fn a_stream_that_is_never_waited_on_lets_go_of_modules(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        (0..400).try_for_each(|_| launch_and_drop(&stream, new_kernel(rig)?))?;
        assert!(eventually(|| rig.lease().calls().count("cuModuleUnload") >= 400 - 128));
        Ok(())
    }
);
