//! Requests and their replies.

use std::mem::take;

use anyhow::{Context, Result, anyhow, ensure};
use crossbeam::channel::{self, Receiver, Sender};
use crossbeam::sync::WaitGroup;
use xla_gpu::xla_literal::Literal;
use xla_gpu::xla_service::CancellationToken;
use xla_gpu::{Code, InfeedProducer};

/// A prompt to continue.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Its tokens.
    pub prompt: Vec<u32>,
    /// The reply ends after this many tokens, after an end token, or when the context is full.
    pub max_new: usize,
    /// At 0, each token is the likeliest one.
    pub temperature: f32,
    /// Equal requests get equal replies, whatever else the engine is serving.
    pub seed: u32,
}

/// A token, the end of the reply, or why the request failed.
type Message = Result<Option<u32>>;

/// What the host keeps of a request whose prompt is in the infeed.
pub(crate) struct Ticket {
    /// At least 1, and within the context.
    pub max_new: usize,
    pub temperature: f32,
    pub seed: u32,
    /// It has room for the whole reply, so a slow reader holds up nobody.
    pub reply: Sender<Message>,
    pub cancellation: CancellationToken,
    _unfinished: WaitGroup,
}

/// Sends requests to an [`Engine`](crate::Engine), which stops once this is dropped and they are done.
#[derive(Debug)]
pub struct Client {
    pub(crate) prompts: InfeedProducer,
    /// In the order of the prompts.
    pub(crate) tickets: Sender<Ticket>,
    pub(crate) unfinished: WaitGroup,
    pub(crate) vocabulary: usize,
    pub(crate) context: usize,
}

impl Client {
    /// Queues a request. It waits while the infeed is full.
    ///
    /// # Errors
    /// If the request is invalid, or the engine has stopped. Other requests are not affected.
    pub fn submit(&mut self, request: &Request) -> Result<Reply> {
        let &Request { ref prompt, max_new, temperature, seed } = request;
        let (len, context, vocabulary) = (prompt.len(), self.context, self.vocabulary);
        ensure!(len > 0, "the prompt is empty");
        ensure!(len <= context, "the prompt has {len} tokens, but the context holds {context}");
        for &token in prompt {
            let is_known = (token as usize) < vocabulary;
            ensure!(is_known, "token {token} is outside the vocabulary of {vocabulary}");
        }
        ensure!((0.0..f32::INFINITY).contains(&temperature), "the temperature is {temperature}");

        // The last token needs no position, since it is not fed back.
        let max_new = max_new.min(context + 1 - len);
        let cancellation = CancellationToken::new();
        if max_new == 0 {
            return Ok(Reply { messages: None, cancellation });
        }
        let prompt = Literal::from(prompt.clone());
        match self.prompts.send(&prompt) {
            // Earlier requests hold the memory.
            Err(error) if error.code() == Code::ResourceExhausted => {
                take(&mut self.unfinished).wait();
                self.prompts.send(&prompt)?;
            }
            sent => sent?,
        }
        let (reply, messages) = channel::bounded(max_new + 1);
        let _unfinished = self.unfinished.clone();
        let ticket = Ticket {
            max_new,
            temperature,
            seed,
            reply,
            cancellation: cancellation.clone(),
            _unfinished,
        };
        self.tickets.send(ticket).ok().context("the engine has stopped")?;
        Ok(Reply { messages: Some(messages), cancellation })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.prompts.close();
    }
}

/// A request's new tokens as they come, an end token included. Dropping it cancels the request.
#[derive(Debug)]
pub struct Reply {
    /// `None` after the end or an error.
    messages: Option<Receiver<Message>>,
    cancellation: CancellationToken,
}

impl Iterator for Reply {
    type Item = Result<u32>;

    fn next(&mut self) -> Option<Result<u32>> {
        let message = self.messages.as_ref()?.recv();
        let message = message.unwrap_or_else(|_| Err(anyhow!("the engine has stopped")));
        if !matches!(message, Ok(Some(_))) {
            self.messages = None;
        }
        message.transpose()
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.cancellation.cancel();
    }
}
