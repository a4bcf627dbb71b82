//! Loading checkpoints to a device.

use std::fs::File;
use std::thread;

use se_memory::allocator::AllocatorOptions;
use se_memory::{Device, DeviceOptions, Stream};
use tempfile::NamedTempFile;
use test_support::{Rig, eventually, on_every_platform};
use xla_literal::Literal;
use xla_literal::safetensors::{self, Checkpoint, Tensor};
use xla_service::{Code, Result, WeightLoader};

use crate::support::stall;

/// A matrix of its own indices.
fn matrix(rows: usize, columns: usize) -> Result<(Tensor, NamedTempFile)> {
    let file = NamedTempFile::new()?;
    let all = Literal::from_vec((0..(rows * columns) as u32).collect(), &[rows, columns])?;
    safetensors::write(&file, [("w", all.view()?)])?;
    Ok((Checkpoint::open(&file)?.tensor("w")?, file))
}

/// Its pinned pool is so small that a piece is 4 KiB.
fn tight_stream(rig: &Rig) -> Result<Stream> {
    let options = DeviceOptions::new().pinned(AllocatorOptions::new().limit(24 << 10));
    Device::with_options(rig.executor(0).clone(), options).create_stream()
}

on_every_platform!(
    fn tensors_and_slices_arrive_whole_through_a_pool_smaller_than_they_are(
        rig: &Rig,
    ) -> Result<()> {
        let (stream, (whole, _file)) = (tight_stream(rig)?, matrix(70, 300)?);
        let (mut loader, reader) = (WeightLoader::new(&stream), stream.device().create_stream()?);
        for (rows, columns) in [(0..70, 0..300), (9..61, 0..300), (0..70, 7..190), (3..3, 0..300)] {
            let tensor = whole.slice(0, rows.clone())?.slice(1, columns.clone())?;
            let value = loader.load(&tensor)?;
            assert_eq!(value.shape().as_array(), Some(tensor.shape()));
            let expected =
                rows.flat_map(|row| columns.clone().map(move |it| (row * 300 + it) as u32));
            assert_eq!(reader.download(value.leaf::<u32>(0)?)?, Vec::from_iter(expected));
        }
        Ok(())
    }

    #[with(seeds(1))]
    fn several_readers_fill_a_view_and_nothing_beside_it(rig: &Rig) -> Result<()> {
        let stream = Device::new(rig.executor(0).clone()).create_stream()?;
        let ((tensor, _file), len) = (matrix(1100, 1000)?, 1_100_000);
        let mut buffer = stream.zeros::<u32>(len + 2)?;
        WeightLoader::new(&stream).load_into(&tensor, buffer.view_mut(1..=len)?)?;
        let expected = [0].into_iter().chain(0..len as u32).chain([0]);
        assert!(stream.download(&buffer)?.into_iter().eq(expected));
        Ok(())
    }

    #[with(seeds(1))]
    fn a_stream_that_lags_holds_the_loader_back(rig: &Rig) -> Result<()> {
        let stream = Device::new(rig.executor(0).clone()).create_stream()?;
        let (tensor, _file) = matrix(4, 4)?;
        let mut buffer = stream.allocate::<u32>(16 * 200)?;
        let pinned = stream.device().pinned_allocator();
        pinned.warm_up(4 << 20)?;
        let gate = stall(rig, &stream);
        thread::scope(|scope| {
            let loading = scope.spawn(|| {
                let mut loader = WeightLoader::new(&stream);
                (0..200).try_for_each(|at| {
                    loader.load_into(&tensor, buffer.view_mut(16 * at..16 * at + 16)?)
                })
            });
            assert!(eventually(|| pinned.stats().live_allocations == 3));
            assert!(!loading.is_finished());
            gate.open();
            loading.join().unwrap()
        })?;
        assert_eq!(pinned.stats().peak_live_bytes, 3 << 20);
        assert_eq!(stream.download(&buffer)?, Vec::from_iter((0..200).flat_map(|_| 0..16)));
        Ok(())
    }

    fn an_idle_model_wakes_with_its_graph(rig: &Rig) -> Result<()> {
        let (stream, (tensor, _file)) = (tight_stream(rig)?, matrix(7, 300)?);
        let (mut weights, mut result) = (stream.allocate::<u32>(2100)?, stream.zeros(2100)?);
        WeightLoader::new(&stream).load_into(&tensor, &mut weights)?;
        let mut graph = stream.capture_shared(|stream| stream.copy(&weights, &mut result))?;
        stream.give_back(&mut weights)?;
        stream.take_back(&mut weights)?;
        WeightLoader::new(&stream).load_into(&tensor, &mut weights)?;
        stream.replay_shared(&mut graph, (&weights, &mut result))?;
        assert_eq!(stream.download(&result)?, Vec::from_iter(0..2100));
        Ok(())
    }

    fn a_load_that_fails_leaves_the_loader_and_the_stream_usable(rig: &Rig) -> Result<()> {
        let (stream, (tensor, file)) = (tight_stream(rig)?, matrix(70, 300)?);
        let mut loader = WeightLoader::new(&stream);
        let error = loader.load_into(&tensor, &mut stream.allocate::<u32>(5)?).unwrap_err();
        assert!(error.to_string().ends_with("has 84000 bytes, but its place has 20"), "{error}");

        File::options().write(true).open(&file)?.set_len(50_000)?;
        let error = loader.load(&tensor).unwrap_err();
        assert_eq!(error.code(), Code::InvalidArgument);
        assert!(error.to_string().contains("\"w\": truncated while"), "{error}");
        assert_eq!(stream.device().allocator().stats().live_bytes, 0);

        let first_row = loader.load(&tensor.slice(0, 0..1)?)?;
        assert_eq!(stream.download(first_row.leaf::<u32>(0)?)?, Vec::from_iter(0..300));
        Ok(())
    }
);
