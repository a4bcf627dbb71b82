//! DLPack, against a producer and a consumer that see only the C structures.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use dlpark::DlpackFlags;
use dlpark::ffi::{DLDataType, DLDevice, DLDeviceType, DLManagedTensorVersioned as Raw};
use se_memory::interop::dlpack::Tensor;
use se_memory::{Code, DeviceAddress, Result, Stream, bf16};
use test_support::{Rig, eventually, on_cuda, on_every_platform, on_host};

use crate::support::*;

/// Another library's `u32[2,3]` holding 1 to 6, and how often it was deleted.
fn foreign(stream: &Stream, pinned: bool, edit: impl FnOnce(&mut Raw)) -> (*mut c_void, Deletions) {
    unsafe extern "C" fn delete(raw: *mut Raw) {
        // SAFETY: both boxes were made below.
        let owner = unsafe { Box::from_raw(Box::from_raw(raw).manager_ctx.cast::<Owner>()) };
        owner.1.0.fetch_add(1, SeqCst);
    }
    type Owner = (Tensor, Deletions);

    let values = counting(1, 6);
    let memory = if pinned {
        Tensor::from_pinned_buffer(stream.device().pinned_from_slice(&values).unwrap(), &[2, 3])
            .unwrap()
    } else {
        Tensor::from_device_buffer(stream.upload(&values).unwrap(), &[2, 3], stream).unwrap()
    };
    let (inner, deletions) = (memory.into_raw(), Deletions::default());
    // SAFETY: the structure is ours, and the owner keeps what its copy points to.
    let (mut raw, memory) = unsafe { (inner.cast::<Raw>().read(), Tensor::from_raw(inner)) };
    raw.manager_ctx = Box::into_raw(Box::<Owner>::new((memory.unwrap(), deletions.clone()))).cast();
    raw.deleter = Some(delete);
    edit(&mut raw);
    (Box::into_raw(Box::new(raw)).cast(), deletions)
}

#[derive(Clone, Default)]
struct Deletions(Arc<AtomicUsize>);

impl Deletions {
    fn count(&self) -> usize {
        self.0.load(SeqCst)
    }
}

fn take(raw: *mut c_void) -> Result<Tensor> {
    // SAFETY: each test takes a pointer once.
    unsafe { Tensor::from_raw(raw) }
}

fn leak(numbers: &[i64]) -> *mut i64 {
    numbers.to_vec().leak().as_mut_ptr()
}

on_every_platform!(
    fn an_export_describes_the_buffer_itself(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let buffer = stream.zeros::<bf16>(24)?;
        let address = buffer.address();
        let raw = Tensor::from_device_buffer(buffer, &[2, 3, 4], &stream)?.into_raw();
        // SAFETY: the structure and its lists of three live until it is deleted.
        unsafe {
            let Raw { dl_tensor: tensor, version, flags, deleter, .. } = raw.cast::<Raw>().read();
            assert_eq!((version.major, flags, tensor.ndim), (1, DlpackFlags::empty(), 3));
            assert_eq!((tensor.data as u64 + tensor.byte_offset), address.get());
            assert_eq!((tensor.dtype.code.0, tensor.dtype.bits, tensor.dtype.lanes), (4, 16, 1));
            let gpu = DLDevice::cuda(rig.executor(0).ordinal() as i32);
            assert_eq!(tensor.device, if rig.is_host() { DLDevice::CPU } else { gpu });
            assert_eq!(tensor.shape.cast::<[i64; 3]>().read(), [2, 3, 4]);
            assert_eq!(tensor.strides.cast::<[i64; 3]>().read(), [12, 4, 1]);
            assert_eq!(stream.device().allocator().stats().live_allocations, 1);
            deleter.unwrap()(raw.cast());
        }
        assert_eq!(stream.device().allocator().stats().live_allocations, 0);
        Ok(())
    }

    fn buffers_of_any_rank_come_back_without_a_copy(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        for dims in [&[][..], &[5], &[2, 1, 3], &[3, 0]] {
            let values = counting(1, dims.iter().product());
            let (buffer, pinned) =
                (stream.upload(&values)?, stream.device().pinned_from_slice(&values)?);
            let addresses = (buffer.address(), pinned.address());
            let legacy = Tensor::from_device_buffer(buffer, dims, &stream)?.into_raw_legacy()?;
            // SAFETY: the pointer is taken once, and the export ordered this stream.
            let buffer = unsafe {
                let tensor = Tensor::from_raw_legacy(legacy)?;
                assert!(tensor.dims() == dims && tensor.holds::<u32>() && !tensor.holds::<i32>());
                tensor.into_device_buffer::<u32>(&stream)?
            };
            let tensor = take(Tensor::from_pinned_buffer(pinned, dims)?.into_raw())?;
            let pinned = tensor.into_pinned_buffer::<u32>(stream.device())?;
            assert_eq!((buffer.address(), pinned.address()), addresses);
            assert_eq!((&stream.download(&buffer)?[..], pinned.as_slice()?), (&*values, &*values));
        }
        Ok(())
    }

    #[with(overtaking)]
    fn an_import_follows_its_producer_and_is_deleted_once_after_its_work(rig: &Rig) -> Result<()> {
        let [handed_on, reader] = streams(&device(rig));
        let mut address = DeviceAddress::NULL;
        let (raw, deletions) = foreign(&handed_on, false, |raw| {
            address = DeviceAddress::new(raw.dl_tensor.data as u64)
        });
        let (producing, reading) = (stall(rig, &handed_on), stall(rig, &reader));
        // SAFETY: the producer's last work is queued on the stream of the import.
        let mut buffer = unsafe {
            handed_on.foreign((), |raw, _| raw.fill(address, &[0], 4))?;
            take(raw)?.into_device_buffer::<u32>(&handed_on)?
        };
        let rest = buffer.split_off(3)?;
        let result = reader.download_pinned(&buffer)?;
        drop((buffer, rest, producing));
        handed_on.block_host_until_done()?;
        assert_eq!(deletions.count(), 0);
        reading.open();
        assert_eq!(result.as_slice()?, [0, 2, 3]);
        assert!(eventually(|| deletions.count() == 1));
        Ok(())
    }

    fn shared_pinned_memory_outlives_its_upload(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let (raw, deletions) = foreign(&stream, true, |_| {});
        let (mut target, gate) = (stream.allocate::<u32>(6)?, stall(rig, &stream));
        stream.copy(&take(raw)?.into_pinned_buffer(stream.device())?, &mut target)?;
        assert_eq!(deletions.count(), 0);
        gate.open();
        assert_eq!(stream.download(&target)?, counting(1, 6));
        assert!(eventually(|| deletions.count() == 1));
        Ok(())
    }

    fn exports_to_the_cpu_wait_for_the_last_write(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let gate = stall(rig, &stream);
        let pinned = stream.download_pinned(&new_iota(rig, &stream, 8, 1)?)?;
        let on_host = rig.is_host().then(|| new_iota(rig, &stream, 8, 1)).transpose()?;
        let read = |tensor: Tensor| {
            let raw = tensor.into_raw();
            // SAFETY: the memory is the host's, and lives until the tensor is taken back.
            let value = unsafe { (*raw.cast::<Raw>()).dl_tensor.data.cast::<u32>().read() };
            assert_eq!((value, take(raw).unwrap().dims()), (8, &[1][..]));
        };
        std::thread::scope(|scope| {
            scope.spawn(|| read(Tensor::from_pinned_buffer(pinned, &[1]).unwrap()));
            if let Some(buffer) = on_host {
                scope.spawn(|| read(Tensor::from_device_buffer(buffer, &[1], &stream).unwrap()));
            }
            let held = stream.record_event()?.wait_timeout(std::time::Duration::from_millis(10));
            assert_eq!(code(held), Code::DeadlineExceeded);
            gate.open();
            Ok(())
        })
    }

    fn read_only_memory_is_copied_and_offsets_count(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let second_row = |raw: &mut Raw| {
            raw.flags = DlpackFlags::READ_ONLY;
            let tensor = &mut raw.dl_tensor;
            (tensor.shape, tensor.strides, tensor.byte_offset) =
                (leak(&[1, 3]), leak(&[77, 1]), 12);
        };
        let (raw, deletions) = foreign(&stream, false, second_row);
        let tensor = take(raw)?.into_raw_legacy().unwrap_err().into_inner();
        // SAFETY: the upload is on this stream.
        let buffer = unsafe { tensor.into_device_buffer::<u32>(&stream) }?;
        assert!(eventually(|| deletions.count() == 1));
        assert_eq!(stream.download(&buffer)?, [4, 5, 6]);

        let (raw, deletions) = foreign(&stream, true, second_row);
        let pinned = take(raw)?.into_pinned_buffer::<u32>(stream.device())?;
        assert_eq!((deletions.count(), pinned.as_slice()?), (1, &[4, 5, 6][..]));
        Ok(())
    }

    fn a_refused_import_hands_the_tensor_back(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        type Edit = fn(&mut Raw);
        let cases: [(&str, Edit); 7] = [
            ("holds float32, not uint32", |raw| raw.dl_tensor.dtype = DLDataType::of::<f32>()),
            ("uint32x2", |raw| raw.dl_tensor.dtype.lanes = 2),
            ("strides [1, 2]", |raw| raw.dl_tensor.strides = leak(&[1, 2])),
            ("aligned to 4", |raw| raw.dl_tensor.byte_offset = 2),
            ("cannot be 24 bytes", |raw| raw.dl_tensor.data = null_mut()),
            ("cannot be 24 bytes", |raw| raw.dl_tensor.byte_offset = u64::MAX),
            ("of type 99", |raw| raw.dl_tensor.device.device_type = DLDeviceType(99)),
        ];
        for ((words, edit), pinned) in cases.iter().flat_map(|case| [(case, false), (case, true)]) {
            let (raw, deletions) = foreign(&stream, pinned, edit);
            let refusal = match pinned {
                true => take(raw)?.into_pinned_buffer::<u32>(stream.device()).unwrap_err(),
                // SAFETY: the upload is on this stream.
                false => unsafe { take(raw)?.into_device_buffer::<u32>(&stream) }.unwrap_err(),
            };
            assert!(refusal.to_string().contains(words), "{refusal}");
            assert_eq!((refusal.error().code(), deletions.count()), (Code::InvalidArgument, 0));
            drop(refusal);
            assert_eq!(deletions.count(), 1);
        }
        Ok(())
    }

    fn a_refused_export_hands_the_buffer_back(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let mut buffer = stream.upload(&[1u32, 2])?;
        for dims in [&[3][..], &[], &[usize::MAX, 0], &[1 << 40, 1 << 40]] {
            let refusal = Tensor::from_device_buffer(buffer, dims, &stream).unwrap_err();
            assert_eq!(refusal.error().code(), Code::InvalidArgument);
            buffer = refusal.into_inner();
        }
        assert_eq!(stream.download(&buffer)?, [1, 2]);
        let unwritten = Tensor::from_device_buffer(stream.allocate::<u8>(1)?, &[1], &stream);
        assert_eq!(unwritten.unwrap_err().error().code(), Code::FailedPrecondition);
        let unwritten = Tensor::from_pinned_buffer(stream.device().allocate_pinned::<u8>(1)?, &[1]);
        assert_eq!(unwritten.unwrap_err().error().code(), Code::FailedPrecondition);
        Ok(())
    }
);

on_host!(
    fn a_malformed_tensor_is_deleted_once(rig: &Rig) {
        let [stream] = streams(&device(rig));
        let edits: [fn(&mut Raw); 5] = [
            |raw| raw.version.major = 2,
            |raw| raw.dl_tensor.ndim = -1,
            |raw| raw.dl_tensor.shape = null_mut(),
            |raw| raw.dl_tensor.shape = leak(&[2, -3]),
            |raw| raw.dl_tensor.shape = leak(&[i64::MAX, 8]),
        ];
        for edit in edits {
            let (raw, deletions) = foreign(&stream, true, edit);
            assert_eq!((code(take(raw)), deletions.count()), (Code::InvalidArgument, 1));
        }
        assert_eq!(code(take(null_mut())), Code::InvalidArgument);
    }
);

on_cuda!(
    fn a_consumer_follows_the_writer_and_outlasts_the_deleter(rig: &Rig) -> Result<()> {
        let (device, theirs) = (device(rig), rig.executor(0).create_stream(Default::default())?);
        let ([writer], mut result) = (streams(&device), rig.executor(0).allocate_pinned(4)?);
        let mut buffer = writer.allocate::<u32>(1)?;
        let writing = stall(rig, &writer);
        iota(rig, &writer, &mut buffer, 6)?;
        let address = buffer.address();
        // SAFETY: their stream outlives the tensor, and `result` the waits for their copies.
        let consuming = unsafe {
            let consumer = device.wrap_stream(theirs.native_handle().unwrap())?;
            let tensor = Tensor::from_device_buffer(buffer, &[1], &consumer)?;
            theirs.copy_to_host(address, result.as_mut_ptr(), 4)?;
            writing.open();
            consumer.block_host_until_done()?;
            assert_eq!(result[..], 6u32.to_ne_bytes());

            // All that the runtime knows of is over, and the consumer reads once more.
            let gate = rig.stall(&theirs);
            theirs.copy_to_host(address, result.as_mut_ptr(), 4)?;
            drop(tensor);
            gate
        };
        let reuse = new_iota(rig, &writer, 99, 1)?;
        assert_ne!(reuse.address(), address);
        consuming.open();
        theirs.synchronize()?;
        assert_eq!((&result[..], writer.download(&reuse)?), (&6u32.to_ne_bytes()[..], vec![99]));
        Ok(())
    }

    fn pageable_memory_is_copied_and_another_gpus_is_refused(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let mut pageable = counting(1, 6);
        let (raw, deletions) =
            foreign(&stream, true, |raw| raw.dl_tensor.data = pageable.as_mut_ptr().cast());
        let pinned = take(raw)?.into_pinned_buffer::<u32>(stream.device())?;
        assert_eq!((deletions.count(), pinned.as_slice()?), (1, &counting(1, 6)[..]));

        // PyTorch, like us, exports pinned memory as the CPU's.
        let address = pinned.address();
        let raw = Tensor::from_pinned_buffer(pinned, &[6])?.into_raw();
        // SAFETY: the tensor is ours until it is taken over.
        assert_eq!(unsafe { (*raw.cast::<Raw>()).dl_tensor.device }, DLDevice::CPU);
        assert_eq!(
            take(raw.cast())?.into_pinned_buffer::<u32>(stream.device())?.address(),
            address
        );

        let (raw, _) = foreign(&stream, false, |raw| raw.dl_tensor.device.device_id += 1);
        // SAFETY: the upload is on this stream.
        let refusal = unsafe { take(raw)?.into_device_buffer::<u32>(&stream) }.unwrap_err();
        assert!(refusal.to_string().contains(&format!("not on {}", stream.device())), "{refusal}");
        Ok(())
    }
);
