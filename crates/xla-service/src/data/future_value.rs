//! A value that an execution may not have queued yet.

use std::sync::Arc;

use se_base::Watched;
use xla_literal::Shape;

use super::DeviceValue;
use crate::{Code, Error, Result};

enum State {
    /// With the elements of each deconstruction so far, which are filled along with this one.
    Unissued { deconstructions: Vec<Vec<Issuer>>, has_readers: bool },
    /// The buffers' own fences say when the work is over.
    Issued(Result<DeviceValue>),
}

/// The readers' side. The value goes with the last reader and not with the issuer, so that whether a
/// donated buffer is shared never depends on how soon another thread lets go.
#[derive(Clone)]
pub(crate) struct FutureValue(Arc<Readers>);

struct Readers(Arc<Watched<State>>);

/// The writer's side. Dropping it unused fails the value, so no reader waits for ever.
pub(crate) struct Issuer(Option<Arc<Watched<State>>>);

impl FutureValue {
    pub(crate) fn issued(value: DeviceValue) -> Self {
        Self(Arc::new(Readers(Arc::new(Watched::new(State::Issued(Ok(value)))))))
    }

    pub(crate) fn unissued() -> (Self, Issuer) {
        let state = Arc::new(Watched::new(State::Unissued {
            deconstructions: Vec::new(),
            has_readers: true,
        }));
        (Self(Arc::new(Readers(state.clone()))), Issuer(Some(state)))
    }

    fn state(&self) -> &Watched<State> {
        &self.0.0
    }

    pub(crate) fn is_issued(&self) -> bool {
        matches!(*self.state().lock(), State::Issued(_))
    }

    /// Unknown until it is issued, and for ever if it has failed.
    pub(crate) fn shape(&self) -> Option<Shape> {
        match &*self.state().lock() {
            State::Issued(Ok(value)) => Some(value.shape().clone()),
            _ => None,
        }
    }

    pub(crate) async fn get(&self) -> Result<DeviceValue> {
        self.state().until(0, |state| state.outcome()).await
    }

    /// One for each of a tuple's `count` elements, without waiting for it.
    pub(crate) fn deconstruct(&self, count: usize) -> Vec<Self> {
        let (elements, issuers) = (0..count).map(|_| Self::unissued()).unzip();
        let mut state = self.state().lock();
        match &mut *state {
            State::Unissued { deconstructions, .. } => deconstructions.push(issuers),
            State::Issued(outcome) => {
                let outcome = outcome.clone();
                drop(state);
                issue_elements(issuers, &outcome);
            }
        }
        elements
    }
}

impl Drop for Readers {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        let value = match &mut *state {
            State::Unissued { has_readers, .. } => return *has_readers = false,
            State::Issued(_) => std::mem::replace(&mut *state, State::unread()),
        };
        drop(state);
        drop(value);
    }
}

impl State {
    fn outcome(&self) -> Option<Result<DeviceValue>> {
        match self {
            Self::Issued(outcome) => Some(outcome.clone()),
            Self::Unissued { .. } => None,
        }
    }

    fn unread() -> Self {
        Self::Unissued { deconstructions: Vec::new(), has_readers: false }
    }
}

fn issue_elements(issuers: Vec<Issuer>, tuple: &Result<DeviceValue>) {
    match tuple.as_ref().map_err(Error::clone).and_then(DeviceValue::elements) {
        Ok(elements) => issuers
            .into_iter()
            .zip(elements)
            .for_each(|(issuer, element)| issuer.issue(Ok(element))),
        Err(error) => issuers.into_iter().for_each(|issuer| issuer.issue(Err(error.clone()))),
    }
}

impl Issuer {
    pub(crate) fn issue(mut self, outcome: Result<DeviceValue>) {
        if let Some(state) = self.0.take() {
            fill(&state, outcome);
        }
    }
}

fn fill(value: &Watched<State>, outcome: Result<DeviceValue>) {
    loop {
        let mut state = value.lock();
        let State::Unissued { deconstructions, has_readers } = &mut *state else { return };
        if let Some(issuers) = deconstructions.pop() {
            drop(state);
            issue_elements(issuers, &outcome);
        } else if *has_readers {
            *state = State::Issued(outcome);
            return state.wake(0);
        } else {
            return;
        }
    }
}

impl Drop for Issuer {
    fn drop(&mut self) {
        if let Some(state) = self.0.take() {
            fill(
                &state,
                Err(Error::new(Code::Aborted, "the execution ended without giving this value")),
            );
        }
    }
}
