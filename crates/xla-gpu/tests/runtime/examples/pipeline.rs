//! The job of `classify`, on every platform.

use classify::model::Model;
use classify::pipeline::Job;
use se_memory::Device;
use tempfile::TempDir;
use test_support::{Rig, on_every_platform};
use xla_gpu::{Code, Error, Result};
use xla_literal::{Literal, npy};

use super::assert_close;

/// Embedded, since these tests also run from a bundle with no checkout beside it.
fn unpack(folder: &TempDir, name: &str, bytes: &[u8]) -> std::path::PathBuf {
    let path = folder.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    path
}

macro_rules! digits {
    ($folder:expr, $name:literal) => {
        unpack(&$folder, $name, include_bytes!(concat!("../../../../classify/digits/", $name)))
    };
}

fn devices(rig: &Rig, count: usize) -> Vec<Device> {
    (0..count).map(|index| Device::new(rig.executor(index).clone())).collect()
}

fn check_digits(devices: &[Device], rows: std::ops::Range<usize>, batch_rows: usize) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let model = Model::load(&digits!(folder, "model.safetensors")).unwrap();
    let input = npy::Reader::open(digits!(folder, "images.npy"))?;
    let reference = npy::read(digits!(folder, "logits.npy"))?;

    let mut logits = Vec::new();
    let job = Job { devices, model: &model, scale: 0.0625, input, rows: rows.clone(), batch_rows };
    let figures = job.run(|batch| {
        logits.extend_from_slice(batch);
        Ok(())
    })?;

    assert_close(&logits, &reference.as_slice::<f32>()?[rows.start * 10..rows.end * 10]);
    assert!(figures.profile.compute_time_ns > 0);
    let batches: Vec<_> =
        figures.queues.iter().map(|(infeed, outfeed)| (infeed.sent, outfeed.received)).collect();
    let share =
        |device| (device..rows.len().div_ceil(batch_rows)).step_by(devices.len()).count() as u64;
    assert_eq!(
        batches,
        (0..devices.len()).map(|device| (share(device), share(device))).collect::<Vec<_>>()
    );
    Ok(())
}

/// Whole numbers from -3 to 3, on which f32 arithmetic is exact.
fn small_numbers(dims: &[usize], seed: usize) -> Literal {
    let values =
        (0..dims.iter().product()).map(|index: usize| ((index * index + seed) % 7) as f32 - 3.0);
    Literal::from_vec(values.collect(), dims).unwrap()
}

fn layer(x: &[f32], weights: &Literal, bias: &Literal) -> Vec<f32> {
    let (weights, bias) = (weights.as_slice::<f32>().unwrap(), bias.as_slice::<f32>().unwrap());
    let output = |column: usize| {
        x.iter().enumerate().map(|(row, x)| x * weights[row * bias.len() + column]).sum::<f32>()
    };
    bias.iter().enumerate().map(|(column, bias)| bias + output(column)).collect()
}

fn odd_model() -> Model {
    let (inputs, hidden, classes) = (19, 33, 3);
    let dims: [&[usize]; 4] = [&[inputs, hidden], &[hidden], &[hidden, classes], &[classes]];
    let weights =
        Literal::tuple(dims.iter().zip(1..).map(|(dims, seed)| small_numbers(dims, seed))).unwrap();
    Model { weights, inputs, hidden, classes }
}

on_every_platform!(
    #[with(seeds(1))]
    fn every_digit_gets_the_reference_logits(rig: &Rig) -> Result<()> {
        check_digits(&devices(rig, 1), 0..1797, 500)
    }

    fn any_batch_size_gives_the_same_logits(rig: &Rig) -> Result<()> {
        let devices = devices(rig, 1);
        [(0..9, 1), (100..150, 17), (1790..1797, 4096), (5..5, 8)]
            .into_iter()
            .try_for_each(|(rows, batch_rows)| check_digits(&devices, rows, batch_rows))
    }

    #[with(devices(3))]
    fn batches_spread_over_devices_come_back_in_order(rig: &Rig) -> Result<()> {
        check_digits(&devices(rig, 3), 0..100, 16)
    }

    fn sizes_need_not_be_multiples_of_a_tile(rig: &Rig) -> Result<()> {
        let (folder, model) = (tempfile::tempdir().unwrap(), odd_model());
        let (path, x) = (folder.path().join("x.npy"), small_numbers(&[37, model.inputs], 0));
        npy::write(&path, &x.view()?)?;
        let [w1, b1, w2, b2] = model.weights.elements()? else { unreachable!() };
        let expected = x.as_slice::<f32>()?.chunks(model.inputs).flat_map(|row| {
            let scaled: Vec<_> = row.iter().map(|x| 2.0 * x).collect();
            layer(&layer(&scaled, w1, b1).iter().map(|y| y.max(0.0)).collect::<Vec<_>>(), w2, b2)
        });

        let (mut logits, input) = (Vec::new(), npy::Reader::open(&path)?);
        Job {
            devices: &devices(rig, 1),
            model: &model,
            scale: 2.0,
            input,
            rows: 0..37,
            batch_rows: 20,
        }
        .run(|batch| {
            logits.extend_from_slice(batch);
            Ok(())
        })?;
        assert_eq!(logits, expected.collect::<Vec<_>>());
        Ok(())
    }

    fn an_error_at_either_end_stops_every_stage(rig: &Rig) -> Result<()> {
        let (folder, model, devices) = (tempfile::tempdir().unwrap(), odd_model(), devices(rig, 1));
        let path = folder.path().join("x.npy");
        npy::write(&path, &small_numbers(&[400, model.inputs], 0).view()?)?;
        let job = || {
            Ok::<_, Error>(Job {
                devices: &devices,
                model: &model,
                scale: 1.0,
                input: npy::Reader::open(&path)?,
                rows: 0..400,
                batch_rows: 4,
            })
        };

        let disk_full = job()?.run(|_| Err(Error::new(Code::ResourceExhausted, "disk full")));
        assert_eq!(disk_full.err().unwrap().to_string(), "disk full");

        let opened = job()?;
        std::fs::File::options().write(true).open(&path).unwrap().set_len(1000).unwrap();
        let cut_short = opened.run(|_| Ok(())).err().unwrap();
        assert!(cut_short.to_string().contains("x.npy"), "{cut_short}");
        Ok(())
    }
);
