//! The job that both programs do, adding up batches, and how it is checked.

use std::thread::JoinHandle;

use anyhow::{Result, ensure};
use se_memory::Device;
use xla_gpu::{InfeedManager, QueueOptions};
use xla_literal::Literal;

pub const PTX: &str = include_str!("accumulate.ptx");
pub const LEN: usize = 256;
pub const BATCHES: usize = 6;

pub fn batch(number: usize) -> Vec<f32> {
    (0..LEN).map(|index| (number * 1000 + index) as f32).collect()
}

/// Starts a thread that sends every batch.
pub fn feed(device: &Device) -> (InfeedManager, JoinHandle<Result<()>>) {
    let (producer, infeed) = InfeedManager::open(device, QueueOptions::new().max_items(2));
    let send_all = move || {
        (0..BATCHES).try_for_each(|number| producer.send(&Literal::from(batch(number))))?;
        producer.finish();
        Ok(())
    };
    (infeed, std::thread::spawn(send_all))
}

pub fn check(taking: &str, sum: &[f32]) -> Result<()> {
    let batches: Vec<_> = (0..BATCHES).map(batch).collect();
    let expected = (0..LEN).map(|index| batches.iter().map(|batch| batch[index]).sum::<f32>());
    ensure!(expected.eq(sum.iter().copied()), "taking {taking} gave a wrong sum: {sum:?}");
    println!("taking {taking}: the sum of {BATCHES} batches is right");
    Ok(())
}

/// Runs a program under several schedules. A race, a broken driver rule or a leak fails it.
#[cfg(test)]
pub fn simulate(program: fn(usize) -> Result<()>) {
    for seed in 0..8 {
        test_support::watchdog(move || {
            let lease = cuda_sim::Lease::builder().seed(seed).build().unwrap();
            program(lease.ordinal()).unwrap();
            let released = test_support::eventually(|| lease.leaks().is_empty());
            lease.assert_clean();
            assert!(released, "{:?}", lease.leaks());
        });
    }
}
