//! Threads that work together, as compiled by nvcc in three ways and by NVRTC.

use ptx_vm::Launch;

use crate::harness::{Device, line, ptx, random};

fn builds() -> [Device; 4] {
    [ptx!("parallel"), ptx!("parallel_debug"), ptx!("parallel_sm90"), ptx!("parallel_nvrtc")]
        .map(Device::new)
}

#[test]
fn saxpy_with_vector_accesses_and_a_grid_stride() {
    let values = random(8000, fastrand::Rng::f32);
    let (x, y) = values.split_at(4000);
    let expected: Vec<_> = x.iter().zip(y).map(|(x, y)| x.mul_add(2.5, *y)).collect();
    for mut device in builds() {
        let (x, y) = (device.upload(x), device.upload(y));
        device.run("saxpy", line(3, 100), &[&1000, &2.5f32, &x, &y]);
        assert_eq!(device.download(y), expected);
    }
}

#[test]
fn warps_are_cut_from_three_dimensional_blocks_x_first() {
    let expected: Vec<u32> =
        (0..24 * 105).map(|index| index << 5 | (31 - index % 105 % 32)).collect();
    for mut device in builds() {
        let out = device.zeros::<u32>(expected.len());
        device.run("coordinates", Launch::new([2, 3, 4], [7, 5, 3]), &[&out]);
        assert_eq!(device.download(out), expected);
    }
}

#[test]
fn tiled_matmul() {
    let (m, k, n) = (21, 37, 18);
    let (a, b) = (random(m * k, fastrand::Rng::f32), random(k * n, fastrand::Rng::f32));
    let dot =
        |at: usize| (0..k).fold(0.0, |sum, i| a[at / n * k + i].mul_add(b[i * n + at % n], sum));
    let expected: Vec<f32> = (0..m * n).map(dot).collect();
    for mut device in builds() {
        let (a, b, c) = (device.upload(&a), device.upload(&b), device.zeros::<f32>(m * n));
        let launch = Launch::new([2, 2, 1], [16, 16, 1]);
        device.run("matmul", launch, &[&a, &b, &c, &(m as u32), &(k as u32), &(n as u32)]);
        assert_eq!(device.download(c), expected);
    }
}

#[test]
fn bitonic_sort_in_dynamic_shared_memory() {
    let keys = random(2048, |rng| rng.i32(..));
    let mut expected = keys.clone();
    expected.chunks_mut(1024).for_each(<[i32]>::sort_unstable);
    for mut device in builds() {
        let data = device.upload(&keys);
        device.run("bitonic_sort", line(2, 1024).dynamic_shared_bytes(4096), &[&data]);
        assert_eq!(device.download(data), expected);
    }
}

#[test]
fn prefix_sum_by_shuffles() {
    let values = random(200, |rng| rng.i64(..) >> 10);
    let expected: Vec<i64> = (0..values.len()).map(|last| values[..=last].iter().sum()).collect();
    for mut device in builds() {
        let data = device.upload(&values);
        device.run("prefix_sum", line(1, 200), &[&data]);
        assert_eq!(device.download(data), expected);
    }
}

#[test]
fn softmax() {
    let logits = random(3 * 75, |rng| rng.f32() * 10.0);
    for mut device in builds() {
        let rows = device.upload(&logits);
        device.run("softmax", line(3, 32), &[&rows, &75]);
        for (found, row) in device.download(rows).chunks(75).zip(logits.chunks(75)) {
            let sum: f32 = row.iter().map(|x| x.exp()).sum();
            for (found, x) in found.iter().zip(row) {
                assert!((found * sum / x.exp() - 1.0).abs() < 1e-5, "{found} for {x}");
            }
        }
    }
}

#[test]
fn votes_and_matches() {
    let all = random(96, |rng| rng.u32(..9));
    let reference = |(thread, &x): (usize, &u32)| {
        let (lane, warp, octet) =
            (thread % 32, &all[thread & !31..][..32], &all[thread & !7..][..8]);
        let ballot = |test: &dyn Fn(u32) -> bool| {
            warp.iter().rfold(0, |bits, &y| bits << 1 | u32::from(test(y)))
        };
        [
            ballot(&|y| y % 2 == 1),
            octet.contains(&0).into(),
            (!octet.contains(&1)).into(),
            ballot(&|y| y == x),
            *octet.get(lane % 8 + 3).unwrap_or(&x),
            all.iter().filter(|&&y| y > 4).count() as u32,
            1 + 2 * u32::from(all.contains(&7)),
            if lane % 2 == 1 { warp[lane - 1] } else { 2 * (warp[lane + 1] + 100) },
            if x % 3 == 0 { ballot(&|y| y % 3 == 0) } else { 0 },
        ]
    };
    let expected: Vec<_> = all.iter().enumerate().map(reference).collect();
    for mut device in builds() {
        assert_eq!(device.map::<_, [u32; 9]>("votes", &[&all]), expected);
    }
}

#[test]
fn lanes_reconverge_after_a_divergent_loop() {
    let next = |&n: &u64| (n != 1).then_some(if n % 2 == 1 { 3 * n + 1 } else { n / 2 });
    let steps = |n| std::iter::successors(Some(n), next).count() as u32 - 1;
    let expected: Vec<_> = (1..=128).map(|n| [steps(n), u32::MAX]).collect();
    for mut device in builds() {
        assert_eq!(device.generate::<[u32; 2]>("collatz", 128), expected);
    }
}

#[test]
fn histogram_with_shared_atomics() {
    let bytes = random(5000, |rng| rng.u8(..) & rng.u8(..));
    let mut expected = [0u32; 256];
    bytes.iter().for_each(|&byte| expected[usize::from(byte)] += 1);
    for mut device in builds() {
        let (bytes, counts) = (device.upload(&bytes), device.zeros::<u32>(256));
        device.run("histogram", line(4, 96), &[&bytes, &5000, &counts]);
        assert_eq!(device.download(counts), expected);
    }
}

#[test]
fn atomics_and_a_compare_and_swap_loop() {
    let values = random(150, |rng| rng.i32(-1_000_000..1_000_000));
    let fold = |f: fn(i32, i32) -> i32| values.iter().copied().fold(0, f);
    let sum = fold(|sum, x| sum + x);
    let expected = [
        fold(i32::min),
        fold(|top, x| (top as u32).max(x as u32) as i32),
        fold(|bits, x| bits ^ x),
        fold(|bits, x| bits | 1 << (x & 14)),
        -sum,
        150 % 7,
        7 - 150 % 7,
        (fold(|sum, x| sum + x % 100) as f32).to_bits() as i32,
    ];
    for mut device in builds() {
        let (input, ints, sums) =
            (device.upload(&values), device.zeros::<i32>(8), device.zeros::<f64>(2));
        device.run("atomics", line(3, 50), &[&input, &ints, &sums]);
        assert_eq!(device.download(ints), expected);
        assert_eq!(device.download(sums), [f64::from(sum); 2]);
    }
}

#[test]
fn a_spin_lock_works_among_the_lanes_of_a_warp() {
    for mut device in builds() {
        let (lock, counter) = (device.zeros::<i32>(1), device.zeros::<i32>(1));
        device.run("spin_lock", line(3, 70), &[&lock, &counter]);
        assert_eq!([device.download(lock), device.download(counter)], [[0], [210]]);
    }
}

#[test]
fn a_block_can_wait_for_a_later_block() {
    for mut device in builds() {
        let (turn, order) = (device.zeros::<u32>(1), device.zeros::<u32>(5));
        device.run("relay", line(5, 40), &[&turn, &order]);
        assert_eq!(device.download(order), [4, 3, 2, 1, 0]);
    }
}

#[test]
fn named_barriers_count_only_their_own_warps() {
    let expected: Vec<u32> = (0..32).map(|lane| 10 * (31 - lane)).collect();
    for mut device in builds() {
        assert_eq!(device.generate::<u32>("hand_over", 96)[..32], expected);
    }
}
