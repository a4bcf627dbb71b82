//! Kernels made of CUB and cooperative groups.

use crate::harness::{Device, line, ptx, random};

#[test]
fn cub_radix_sort() {
    let mut device = Device::new(ptx!("libraries"));
    let mut keys = random(128, |rng| rng.i32(..));
    let data = device.upload(&keys);
    device.run("cub_radix_sort", line(1, 64), &[&data]);
    keys.sort_unstable();
    assert_eq!(device.download(data), keys);
}

#[test]
fn cub_scan() {
    let mut device = Device::new(ptx!("libraries"));
    let data = device.upload(&(1..=96).map(f64::from).collect::<Vec<_>>());
    device.run("cub_scan", line(1, 96), &[&data]);
    assert_eq!(
        device.download(data),
        (1..=96).map(|n| f64::from(n * (n + 1) / 2)).collect::<Vec<_>>()
    );
}

#[test]
fn tiles_reduce_what_an_asynchronous_copy_brought() {
    let rows = random(64, |rng| [(); 4].map(|()| rng.i32(..)));
    let least = |tile: &[[i32; 4]]| [tile.iter().map(|row| row[3]).min().unwrap(); 16];
    let expected: Vec<_> = rows.chunks(16).flat_map(least).collect();
    assert_eq!(Device::new(ptx!("libraries")).map::<_, i32>("tile_minimum", &[&rows]), expected);
}

#[test]
fn a_barrier_object_orders_each_round_and_lets_threads_drop_out() {
    let inputs = random(96, |rng| rng.i32(-1000..1000));
    let mut sums = inputs[32..].to_vec();
    for _ in 1..3 {
        sums = (0..64).map(|thread| sums[thread] + sums[thread ^ 32]).collect();
    }
    assert_eq!(Device::new(ptx!("arrivals")).map::<_, i32>("relay", &[&inputs])[..64], sums);
}
