//! The scheduler: which tokens each step takes, and who gets its results.
//!
//! Sequences stay on the devices, where each step appends what it samples. So the host queues a step
//! before it has seen the tokens of the last one, and has a whole step's time to queue the next.

use std::fmt::{self, Write};
use std::mem::replace;

use anyhow::{Context, Result, anyhow, ensure};
use crossbeam::channel::{self, Receiver};
use crossbeam::sync::WaitGroup;
use xla_gpu::se_memory::Device;
use xla_gpu::xla_literal::safetensors::Checkpoint;
use xla_gpu::{Code, InfeedManager, OutfeedManager, OutfeedProducer, QueueOptions};

use crate::cache::BlockTable;
use crate::client::Ticket;
use crate::kernels::{BLOCK_TOKENS, Row};
use crate::shards::Shards;
use crate::{Client, Config, Limits, MAX_ROWS};

/// A request in the batch.
struct Sequence {
    /// Counts from 1. Unlike its slot, it is never given to another.
    id: u64,
    slot: usize,
    /// How many tokens it has once the queued steps have run, and how many of those are in the cache.
    len: usize,
    cached: usize,
    /// The length at which it stops.
    end: usize,
    delivered: usize,
    ticket: Ticket,
}

/// Runs requests in one batch, which they join and leave between steps.
pub struct Engine {
    shards: Shards,
    blocks: BlockTable,
    limits: Limits,
    end_tokens: Vec<u32>,
    prompts: InfeedManager,
    tickets: Receiver<Ticket>,
    outfeed: (OutfeedProducer, OutfeedManager),
    /// The oldest first, which is also who gets rows and memory first.
    batch: Vec<Sequence>,
    admitted: u64,
    steps: usize,
    rows: Vec<Row>,
    /// What a recording calls the step, such as `decode 1, prompt 2`.
    step_name: String,
    /// For each row of the step in the outfeed, the sequence that it sampled for.
    awaited: Option<[Option<u64>; MAX_ROWS]>,
    /// After a step broke off, the devices may not have the rows and blocks that the host has.
    has_failed: bool,
}

impl Engine {
    /// Loads a model, split over `devices`, and captures its graphs.
    ///
    /// # Errors
    /// If the checkpoint does not match `config`, the limits are out of range, or a device fails.
    pub fn new(
        config: &Config,
        checkpoint: &Checkpoint,
        devices: &[Device],
        limits: Limits,
    ) -> Result<(Client, Self)> {
        let (Limits { batch, context }, positions) = (limits, config.positions);
        ensure!(
            (1..=MAX_ROWS).contains(&batch),
            "a batch has 1 to {MAX_ROWS} requests, not {batch}"
        );
        ensure!(
            (1..=positions).contains(&context),
            "a context has 1 to {positions} tokens, not {context}"
        );
        let first = devices.first().context("there is no device")?;
        let (producer, prompts) =
            InfeedManager::open(first, QueueOptions::new().max_items(MAX_ROWS));
        let (sender, tickets) = channel::unbounded();
        let client = Client {
            prompts: producer,
            tickets: sender,
            unfinished: WaitGroup::new(),
            vocabulary: config.vocabulary,
            context,
        };
        let engine = Self {
            shards: Shards::new(config, checkpoint, devices, limits)?,
            blocks: BlockTable::new(batch, limits.blocks_per_slot()),
            limits,
            end_tokens: config.end_tokens.clone(),
            prompts,
            tickets,
            outfeed: OutfeedManager::open(first, QueueOptions::new()),
            batch: Vec::new(),
            admitted: 0,
            steps: 0,
            rows: Vec::with_capacity(MAX_ROWS),
            step_name: String::new(),
            awaited: None,
            has_failed: false,
        };
        Ok((client, engine))
    }

    /// Serves requests until the client has been dropped and all of them have ended.
    ///
    /// # Errors
    /// If a device fails. The replies then end with an error too.
    pub fn run(mut self) -> Result<()> {
        while let Ok(ticket) = self.tickets.recv() {
            self.admit(ticket)?;
            while self.step()? {}
        }
        Ok(())
    }

    /// Queues one step, and delivers the tokens of the one before. Returns whether there is more to do.
    ///
    /// # Errors
    /// If a device fails, and from then on.
    pub fn step(&mut self) -> Result<bool> {
        ensure!(!replace(&mut self.has_failed, true), "the engine has failed");
        while self.batch.len() < self.limits.batch
            && let Ok(ticket) = self.tickets.try_recv()
        {
            self.admit(ticket)?;
        }
        while let Some(index) =
            self.batch.iter().position(|it| it.ticket.cancellation.check().is_err())
        {
            self.retire(index, Ok(()))?;
        }

        let ready = self.provide_blocks()?;
        let sampling = self.plan_rows(ready);
        if let Some(entries) = self.blocks.take_update() {
            self.shards.write_block_table(entries)?;
        }
        if !self.rows.is_empty() {
            // SAFETY: the client keeps sequences within the context, and rows are planned only for those
            // that have their blocks.
            unsafe { self.shards.step(&self.rows, &self.step_name, &self.outfeed.0) }?;
            self.steps += 1;
        }
        let queued = (!self.rows.is_empty()).then_some(sampling);
        if let Some(sampling) = replace(&mut self.awaited, queued) {
            self.deliver(&sampling)?;
        }
        self.has_failed = false;
        Ok(!self.batch.is_empty() || !self.tickets.is_empty() || self.awaited.is_some())
    }

    fn admit(&mut self, ticket: Ticket) -> Result<()> {
        let prompt = self.prompts.recv()?.context("a request has no prompt")?;
        let prompt = prompt.leaf::<u32>(0)?;
        let is_free = |slot: &usize| self.batch.iter().all(|sequence| sequence.slot != *slot);
        let slot = (0..self.limits.batch).find(is_free).context("the batch is full")?;
        self.shards.write_prompt(slot, &prompt)?;
        self.admitted += 1;
        let (id, len, end) = (self.admitted, prompt.len(), prompt.len() + ticket.max_new);
        self.batch.push(Sequence { id, slot, len, cached: 0, end, delivered: 0, ticket });
        Ok(())
    }

    /// Gives sequences the cache that they need next, and returns how many have it. The rest wait.
    fn provide_blocks(&mut self) -> Result<usize> {
        // All sequences grow in the same step, so that the steps between take no memory.
        let ahead = BLOCK_TOKENS - 1 - self.steps % BLOCK_TOKENS;
        let needed = |it: &Sequence| (it.len + ahead).min(it.end - 1).div_ceil(BLOCK_TOKENS);
        // Mapping memory may wait for the device, which then idles, so it is done once for all.
        let lacking =
            self.batch.iter().map(|it| needed(it).saturating_sub(self.blocks.held(it.slot)));
        if let Err(error) = self.blocks.reserve(lacking.sum(), |len| self.shards.resize_cache(len))
            && error.code() != Code::ResourceExhausted
        {
            return Err(error.into());
        }
        let mut index = 0;
        while let Some(sequence) = self.batch.get(index) {
            let blocks = needed(sequence);
            match self.blocks.extend(sequence.slot, blocks, |len| self.shards.resize_cache(len)) {
                Ok(()) => index += 1,
                Err(error) if error.code() == Code::ResourceExhausted => {
                    let mut younger = self.batch[index + 1..].iter_mut();
                    match younger.rfind(|it| self.blocks.held(it.slot) > 0) {
                        // It keeps its tokens, and computes their cache again when there is room.
                        Some(youngest) => {
                            self.blocks.release(youngest.slot);
                            youngest.cached = 0;
                        }
                        None if index > 0 || self.awaited.is_some() => break,
                        None => self.retire(
                            0,
                            Err(anyhow!(error).context("the request does not fit even alone")),
                        )?,
                    }
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(index)
    }

    /// Fills the step with tokens that are not in the cache yet: one of a sequence that is being
    /// decoded, and many of a prompt. Returns the sequence that each row samples for.
    fn plan_rows(&mut self, ready: usize) -> [Option<u64>; MAX_ROWS] {
        let mut sampling = [None; MAX_ROWS];
        self.rows.clear();
        self.step_name.clear();
        for sequence in self.batch[..ready].iter_mut().filter(|it| it.len < it.end) {
            if self.rows.len() == MAX_ROWS {
                break;
            }
            let Ticket { temperature, seed, max_new, .. } = sequence.ticket;
            let phase = if sequence.cached < sequence.end - max_new { "prompt" } else { "decode" };
            let comma = if self.rows.is_empty() { "" } else { ", " };
            // Writing to a string cannot fail.
            let _ = write!(self.step_name, "{comma}{phase} {}", sequence.id);
            for position in (sequence.cached..sequence.len).take(MAX_ROWS - self.rows.len()) {
                let samples = position + 1 == sequence.len;
                sampling[self.rows.len()] = samples.then_some(sequence.id);
                self.rows.push(Row {
                    role: if samples { Row::SAMPLES } else { Row::PREFILLS },
                    slot: sequence.slot as u32,
                    position: position as u32,
                    temperature,
                    seed,
                });
                sequence.cached += 1;
                sequence.len += usize::from(samples);
            }
        }
        sampling
    }

    fn deliver(&mut self, sampling: &[Option<u64>]) -> Result<()> {
        let tokens = self.outfeed.1.recv()?.context("the outfeed ended early")?;
        for (&id, &token) in sampling.iter().zip(tokens.leaf::<u32>(0)?) {
            // A sequence may have left since the step was queued.
            let Some(index) = self.batch.iter().position(|it| Some(it.id) == id) else { continue };
            let sequence = &mut self.batch[index];
            sequence.delivered += 1;
            let is_read = sequence.ticket.reply.send(Ok(Some(token))).is_ok();
            if !is_read
                || sequence.delivered == sequence.ticket.max_new
                || self.end_tokens.contains(&token)
            {
                self.retire(index, Ok(()))?;
            }
        }
        Ok(())
    }

    fn retire(&mut self, index: usize, outcome: Result<()>) -> Result<()> {
        let sequence = self.batch.remove(index);
        self.blocks.release(sequence.slot);
        self.shards.resize_cache(self.blocks.len())?;
        // The reader of a cancelled request has gone.
        let _ = sequence.ticket.reply.send(outcome.map(|()| None));
        Ok(())
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Engine({} requests, {} blocks)", self.batch.len(), self.blocks.len())
    }
}
