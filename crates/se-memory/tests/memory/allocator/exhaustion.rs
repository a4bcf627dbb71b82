//! Running out of memory.

use se_memory::Result;
use test_support::on_every_platform;

use super::*;
use crate::support::*;

on_every_platform!(
    fn growing_mixed_sizes_end_in_an_error_with_every_figure(rig: &Rig) -> Result<()> {
        let device = device_with(rig, limited(16 * MIB));
        let [stream] = streams(&device);
        let mut held = vec![stream.allocate::<u8>(5 * MIB)?.with_label("weights")];
        let mut sizes = (1..).map(|step| step * if step % 2 == 0 { 150_000 } else { 1000 });
        let error = loop {
            match stream.allocate(sizes.next().expect("no end")) {
                Ok(buffer) => held.push(buffer),
                Err(error) => break error,
            }
        };
        let (account, message) = (account(&error), error.to_string());
        let stats = account.stats();
        let live: usize = held.iter().map(|buffer| buffer.len().next_multiple_of(256)).sum();
        assert_eq!((stats.live_bytes, stats.limit), (live, 16 * MIB));
        assert!(live + account.requested_bytes() > 16 * MIB);
        assert_eq!(account.largest_allocations()[0].label(), Some("weights"));
        for part in [
            format!("{} bytes do not fit now", account.requested_bytes()),
            format!("live {live}, pending 0, cached {}", stats.reserved_bytes - live),
            format!("largest free {}, limit 16777216", stats.largest_free_bytes),
            "5242880 \"weights\"".to_owned(),
        ] {
            assert!(message.contains(&part), "{message}");
        }
        Ok(())
    }

    fn never_fits_is_told_from_full_now_and_a_smaller_job_then_runs(rig: &Rig) -> Result<()> {
        let device = device_with(rig, limited(8 * MIB));
        let [stream] = streams(&device);
        let [_held, mut dropped] = [5 * MIB, MIB].map(|len| stream.allocate::<u8>(len).unwrap());
        // Waiting could not help either request, so the stall must not hold them up.
        let gate = stall(rig, &stream);
        stream.fill(dropped.view_mut(..4)?, 1)?;
        drop(dropped);
        assert!(account(&stream.allocate::<u8>(9 * MIB).unwrap_err()).never_fits());
        let error = stream.allocate::<u8>(4 * MIB).unwrap_err();
        assert!(!account(&error).never_fits());
        assert_eq!(account(&error).stats().pending_bytes, MIB);
        gate.open();
        assert_eq!(stream.download(&new_iota(rig, &stream, 5, 100)?)?, counting(5, 100));
        Ok(())
    }

    #[with(memory(16 << 20))]
    fn memory_that_others_hold_is_missed_only_while_they_hold_it(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        assert!(account(&stream.allocate::<u8>(17 * MIB).unwrap_err()).never_fits());
        let theirs = rig.executor(0).allocate(10 * MIB)?;
        let error = stream.allocate::<u8>(8 * MIB).unwrap_err();
        assert!(!account(&error).never_fits() && account(&error).refusal().is_some());
        drop(theirs);
        stream.allocate::<u8>(8 * MIB).map(drop)
    }
);
