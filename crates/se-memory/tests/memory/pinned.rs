//! The host's view of pinned memory, which an earlier owner may have filled.

use std::io::Write;

use se_memory::{Code, Device, PinnedBuffer, Pod, Result};
use test_support::{Rig, on_every_platform};

use crate::support::*;

/// A new buffer in the very block where another owner left its bytes.
fn recycled<T: Pod>(device: &Device, len: usize) -> Result<PinnedBuffer<T>> {
    let secret = device.pinned_from_slice(&vec![0xeeu8; len * size_of::<T>()])?.address();
    let buffer = device.allocate_pinned(len)?;
    assert_eq!(buffer.address(), secret);
    Ok(buffer)
}

on_every_platform!(
    fn no_view_shows_an_earlier_owners_bytes(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let device = stream.device();
        assert_eq!(recycled::<u32>(device, 4)?.overwrite()?, [0; 4]);
        assert_eq!(recycled::<u32>(device, 4)?.as_mut_slice()?, [0; 4]);

        let mut pinned = recycled::<u32>(device, 6)?;
        stream.copy(&new_iota(rig, &stream, 5, 2)?, pinned.view_mut(3..5)?)?;
        assert_eq!(pinned.view_mut(2..4)?.into_slice()?, [0, 5]);
        assert_eq!(code(pinned.as_slice()), Code::FailedPrecondition);
        assert_eq!(pinned.overwrite()?, [0, 0, 0, 5, 6, 0]);
        Ok(())
    }

    fn nor_does_a_download_that_failed(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let (x, mut pinned) = (stream.zeros::<u32>(4)?, recycled::<u32>(stream.device(), 4)?);
        let gate = stall(rig, &stream);
        fault(rig, &stream)?;
        stream.copy(&x, &mut pinned)?;
        gate.open();
        assert_eq!(code(pinned.view_mut(..2)?.into_slice()), Code::Internal);
        assert_eq!(code(pinned.view_mut(..2)?.into_writer()), Code::Internal);
        assert_eq!(pinned.overwrite()?, [0; 4]);
        Ok(())
    }

    fn a_writer_makes_readable_only_what_it_was_given(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let (mut pinned, mut x) = (recycled::<u8>(stream.device(), 8)?, stream.allocate(8)?);
        let mut writer = pinned.view_mut(1..7)?.into_writer()?;
        writer.push(1)?;
        writer.extend([2, 3])?;
        writer.write_all(&[4]).unwrap();
        assert_eq!(code(writer.extend_from_slice(&[9; 3])), Code::OutOfRange);
        assert_eq!(writer.remaining(), 2);

        assert_eq!(code(stream.copy(&pinned, &mut x)), Code::FailedPrecondition);
        stream.copy(pinned.view(1..5)?, x.view_mut(..4)?)?;
        assert_eq!(stream.download(x.view(..4)?)?, [1, 2, 3, 4]);
        assert_eq!(pinned.as_mut_slice()?, [0, 1, 2, 3, 4, 0, 0, 0]);
        Ok(())
    }

    fn a_writer_does_not_believe_an_iterators_length(rig: &Rig) -> Result<()> {
        struct Liar(Option<u8>);
        impl Iterator for Liar {
            type Item = u8;
            fn next(&mut self) -> Option<u8> {
                self.0.take()
            }
        }
        impl ExactSizeIterator for Liar {
            fn len(&self) -> usize {
                3
            }
        }
        let mut pinned = recycled::<u8>(&device(rig), 3)?;
        pinned.as_view_mut().into_writer()?.extend(Liar(Some(1)))?;
        assert_eq!(pinned.as_mut_slice()?, [1, 0, 0]);
        Ok(())
    }

    #[with(seeds(1))]
    fn a_large_upload_goes_through_a_small_ring(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let mut values = vec![1u8; 48 * MIB];
        values[48 * MIB - 1] = 2;
        let mut x = stream.allocate(values.len())?;
        let pinned = || stream.device().pinned_allocator().stats().peak_reserved_bytes;

        let gate = stall(rig, &stream);
        let mut write = Box::pin(stream.write_async(&values, &mut x));
        assert!(poll(write.as_mut(), &waker(|| ())).is_pending());
        assert!((16 * MIB..=24 * MIB).contains(&pinned()), "{}", pinned());
        gate.open();
        run(write)?;
        stream.block_host_until_done()?;
        stream.write(&values, &mut x)?;
        assert!((16 * MIB..=24 * MIB).contains(&pinned()), "{}", pinned());
        assert_eq!(stream.download(x.view(48 * MIB - 2..)?)?, [1, 2]);
        Ok(())
    }
);
