//! One thread of a random program: each step is made on the device and on the model.

use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::time::Duration;

use se_memory::{Code, HostKernel, PinnedBuffer, Result, Stream};
use test_support::Rig;

use super::model::{Holder, Tracked, agree, sum};
use super::program::{Action, DEVICES, MOST_ELEMENTS, STREAMS, Step};
use crate::support::*;

pub struct Worker<'a> {
    pub rig: &'a Rig,
    pub streams: [[Stream; STREAMS]; DEVICES],
    pub shared: &'a [Tracked],
    pub owned: Vec<Tracked>,
    /// Downloads that are looked at only when the program ends.
    pub downloads: Vec<(PinnedBuffer<u32>, Vec<u32>)>,
    pub callbacks_due: Arc<AtomicIsize>,
    /// Whether no other thread is running.
    pub alone: bool,
}

impl Worker<'_> {
    pub fn run(&mut self, step: Step) -> Result<()> {
        let device = step.buffers[0] % DEVICES;
        let stream = self.streams[device][step.stream].clone();
        match step.action {
            Action::Upload | Action::Allocate | Action::Temporary | Action::Reserve => {
                self.create(step, device)?
            }
            Action::Download | Action::DownloadLater => self.download(step)?,
            Action::Rejoin => self.rejoin(step),
            Action::WaitForStream => {
                stream.wait_for(
                    &self.streams[step.buffers[1] % DEVICES][step.buffers[2] % STREAMS],
                )?;
            }
            Action::BlockHost => stream.block_host_until_done()?,
            Action::ReplaceStream => {
                self.streams[device][step.stream] = stream.device().create_stream()?
            }
            Action::Trim => _ = stream.device().trim(),
            Action::Callback => {
                let due = self.callbacks_due.clone();
                due.fetch_add(1, Ordering::Relaxed);
                stream.on_complete(move |status| {
                    status.map(|()| _ = due.fetch_sub(1, Ordering::Relaxed))
                })?;
            }
            // This lets a missing wait show. The simulator holds work back by itself.
            Action::Dawdle if self.rig.is_host() => {
                let dawdle =
                    HostKernel::new("dawdle", || std::thread::sleep(Duration::from_micros(300)));
                stream.launch_host(&dawdle, ONE, ())?;
            }
            _ if self.owned.is_empty() => {}
            _ => {
                let index = step.buffers[0] % self.owned.len();
                let target = self.owned.remove(index);
                let left = self.reshape(step, target)?;
                self.owned.splice(index..index, left);
            }
        }
        Ok(())
    }

    /// Any buffer that this thread may read, on one device or on any.
    fn source(&self, choice: usize, device: Option<usize>) -> Option<&Tracked> {
        let all = self.shared.iter().chain(&self.owned);
        let suitable = all.filter(|source| device.is_none_or(|device| device == source.device));
        suitable.cycle().nth(choice)
    }

    fn create(&mut self, step: Step, device: usize) -> Result<()> {
        let stream = &self.streams[device][step.stream];
        let len = step.value as usize % (MOST_ELEMENTS + 1);
        let values = counting(step.value, len);
        let attempt = || match step.action {
            Action::Upload => stream.upload(&values).map(Holder::Plain),
            Action::Allocate => stream.allocate(len).map(Holder::Plain),
            Action::Reserve => stream.device().reserve(len).map(Holder::Reserved),
            _ => stream.temporaries().allocate_array(len).map(Holder::Temporary),
        };
        match attempt() {
            Ok(holder) => {
                let mut new = Tracked::new(device, holder);
                if step.action == Action::Upload {
                    new.model.write(0, &values);
                }
                self.owned.push(new);
            }
            Err(error) if error.code() != Code::ResourceExhausted => return Err(error),
            Err(error) if self.alone => {
                self.streams.as_flattened().iter().try_for_each(Stream::block_host_until_done)?;
                assert!(attempt().is_err(), "waiting would have cured this: {error}");
            }
            Err(_) => {}
        }
        Ok(())
    }

    fn download(&mut self, step: Step) -> Result<()> {
        let Some(source) = self.source(step.buffers[0], None) else { return Ok(()) };
        let (stream, range) =
            (&self.streams[source.device][step.stream], step.range(source.model.len));
        let (view, expected) =
            (source.holder.buffer().view(range.clone())?, source.model.read(range));
        if step.action == Action::DownloadLater {
            let download = agree(stream.download_pinned(view), expected);
            self.downloads.extend(download);
        } else if let Some((actual, expected)) = agree(stream.download(view), expected) {
            assert_eq!(actual, expected);
        }
        Ok(())
    }

    /// Offers one plain buffer to each of the others, until the part before it takes it.
    fn rejoin(&mut self, step: Step) {
        let plain = |tracked: &Tracked| matches!(tracked.holder, Holder::Plain(_));
        let choices = (0..self.owned.len()).filter(|&index| plain(&self.owned[index]));
        let Some(index) = choices.cycle().nth(step.buffers[0]) else { return };
        let Tracked { device, holder: Holder::Plain(mut next), model } = self.owned.remove(index)
        else {
            unreachable!("it was chosen for being plain")
        };
        for front in self.owned.iter_mut().filter(|front| plain(front)) {
            match front.holder.buffer_mut().unsplit(next) {
                Ok(()) => return front.model.append(model),
                Err(refused) => next = refused.into_inner(),
            }
        }
        self.owned.insert(index, Tracked { device, holder: Holder::Plain(next), model });
    }

    /// Makes a step that may consume its buffer, and returns what is left of it.
    fn reshape(&self, step: Step, target: Tracked) -> Result<Vec<Tracked>> {
        let Tracked { device, holder, mut model } = target;
        let stream = &self.streams[device][step.stream];
        let holder = match (step.action, holder) {
            (Action::Drop, _) => return Ok(Vec::new()),
            (Action::Split, Holder::Plain(mut front)) => {
                let at = step.value as usize % (model.len + 1);
                let (holder, rest) = (Holder::Plain(front.split_off(at)?), model.split_off(at));
                let back = Tracked { device, holder, model: rest };
                return Ok(vec![Tracked { device, holder: Holder::Plain(front), model }, back]);
            }
            (Action::Capture | Action::Replay, Holder::Plain(buffer)) => {
                let captured = stream.capture(buffer, |stream, buffer| {
                    let side =
                        step.value.is_multiple_of(2).then(|| stream.sub_stream()).transpose()?;
                    let side = side.as_deref().unwrap_or(stream);
                    let numbers = new_iota(self.rig, side, step.value, buffer.len())?;
                    let mut total = stream.temporaries().allocate_array(buffer.len())?;
                    add(self.rig, stream, &numbers, &*buffer, &mut total)?;
                    side.copy(&total, buffer)
                });
                match captured {
                    Ok(graph) => Holder::Graph(graph, step.value),
                    Err(refused) if refused.error().code() == Code::ResourceExhausted => {
                        Holder::Plain(refused.into_inner())
                    }
                    Err(refused) => return Err(refused.into()),
                }
            }
            (Action::Resize, Holder::Reserved(mut buffer)) => {
                let len = step.range(buffer.capacity()).len();
                match buffer.resize(len) {
                    Ok(()) => model.resize(len),
                    Err(error) if error.code() == Code::ResourceExhausted => {}
                    Err(error) => return Err(error),
                }
                Holder::Reserved(buffer)
            }
            (Action::GiveBack, mut holder) => {
                stream.give_back(holder.buffer_mut())?;
                model.forget_contents();
                match stream.take_back(holder.buffer_mut()) {
                    Err(error) if error.code() == Code::ResourceExhausted => return Ok(Vec::new()),
                    outcome => outcome.map(|()| holder)?,
                }
            }
            (Action::DropGraph, Holder::Graph(graph, _)) => Holder::Plain(graph.into_buffers()),
            (_, holder) => holder,
        };
        let mut target = Tracked { device, holder, model };
        self.wait_on(step, &target)?;
        self.write(step, &mut target)?;
        self.write_from_others(step, &mut target)?;
        Ok(vec![target])
    }

    fn wait_on(&self, step: Step, target: &Tracked) -> Result<()> {
        match step.action {
            Action::Await => run(target.holder.buffer().ready()),
            Action::DropFuture | Action::ForgetFuture => {
                let mut future = Box::pin(target.holder.buffer().ready());
                let outcome = poll(future.as_mut(), &waker(|| ()))?;
                if outcome.is_pending() && step.action == Action::ForgetFuture {
                    std::mem::forget(future);
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn write(&self, step: Step, Tracked { device, holder, model }: &mut Tracked) -> Result<()> {
        let (rig, stream, value) = (self.rig, &self.streams[*device][step.stream], step.value);
        if let (Action::Replay, Holder::Graph(graph, first)) = (step.action, &mut *holder) {
            let total = sum(model.read(0..model.len), Some(counting(*first, model.len)));
            model.expect(stream.replay(graph), 0, total);
        }
        if step.action == Action::FailAWrite && rig.is_host() && model.len > 0 {
            let [doomed] = streams(stream.device());
            let gate = stall(rig, &doomed);
            fault(rig, &doomed)?;
            doomed.fill(holder.buffer_mut(), 0)?;
            let [reader] = streams(stream.device());
            let copy = reader.download_pinned(holder.buffer())?;
            model.expect(stream.fill(holder.buffer_mut(), value), 0, Some(vec![value; model.len]));
            gate.open();
            assert_eq!(code(copy.as_slice()), Code::Internal);
        }
        let range = step.range(model.len);
        if step.action == Action::CopyWithin {
            let to = value as usize % (model.len - range.len() + 1);
            let outcome = stream.copy_within(holder.buffer_mut(), range.clone(), to);
            if !outcome.as_ref().is_err_and(|error| error.code() == Code::ResourceExhausted) {
                model.expect(outcome, to, model.read(range.clone()));
            }
        }
        let (view, len) = (holder.buffer_mut().view_mut(range.clone())?, range.len());
        let (outcome, values) = match step.action {
            Action::Fill => (stream.fill(view, value), Some(vec![value; len])),
            Action::Write => {
                (stream.write(&counting(value, len), view), Some(counting(value, len)))
            }
            Action::Iota => (iota(rig, stream, view, value), Some(counting(value, len))),
            Action::AddConstant => {
                let total = sum(model.read(range.clone()), Some(vec![value; len]));
                (add_constant(rig, stream, view, value), total)
            }
            _ => return Ok(()),
        };
        model.expect(outcome, range.start, values);
        Ok(())
    }

    fn write_from_others(&self, step: Step, target: &mut Tracked) -> Result<()> {
        let device = match step.action {
            Action::Add | Action::Foreign => Some(target.device),
            Action::Copy | Action::ThroughPinned => None,
            _ => return Ok(()),
        };
        let sources = [1, 2].map(|operand| self.source(step.buffers[operand], device));
        let [Some(a), Some(b)] = sources else { return Ok(()) };
        let (stream, range) =
            (&self.streams[target.device][step.stream], step.range(target.model.len));
        let len = range.len().min(a.model.len).min(b.model.len);
        let to = target.holder.buffer_mut().view_mut(range.start..range.start + len)?;
        let (from, mut values) = (a.holder.buffer().view(..len)?, a.model.read(0..len));
        let outcome = match step.action {
            Action::Copy => stream.copy(from, to),
            Action::Add => {
                values = sum(values, b.model.read(0..len));
                add(self.rig, stream, from, b.holder.buffer().view(..len)?, to)
            }
            // SAFETY: the copy is queued on the stream lent, and covers both views exactly.
            Action::Foreign => unsafe {
                stream.foreign((from, to.into_output()), |raw, at| {
                    raw.copy_from_device(raw.executor(), at[0], at[1], 4 * len)
                })
            },
            _ => {
                let downloads = &self.streams[a.device][step.value as usize % STREAMS];
                downloads.download_pinned(from).and_then(|mut pinned| {
                    stream.copy(&pinned, to)?;
                    if step.value.is_multiple_of(4) {
                        pinned.as_mut_slice()?.fill(u32::MAX);
                    }
                    Ok(())
                })
            }
        };
        target.model.expect(outcome, range.start, values);
        Ok(())
    }
}
