//! The table of data handles.

use std::fmt;
use std::sync::Arc;

use dashmap::DashMap;
use se_base::block_on;
use se_base::sync::{Interleaved, Mutex};
use se_memory::{Device, Platform};
use smallvec::SmallVec;
use xla_literal::Shape;

use super::value::elements_of;
use super::{DeviceValue, FutureValue, Origin};
use crate::handle::Numbering;
use crate::{Code, Error, GlobalDataHandle, Result};

/// What one handle names.
pub(crate) struct Data {
    /// It is dynamic where the replicas' sizes differ, or were not known when the handle was made.
    pub(crate) shape: Shape,
    /// A value with no leaf has no device.
    pub(crate) replicas: SmallVec<[(Option<Device>, FutureValue); 1]>,
    pub(crate) origin: Option<Arc<Origin>>,
}

impl Data {
    pub(crate) fn replica(
        &self,
        handle: GlobalDataHandle,
        replica: usize,
    ) -> Result<&(Option<Device>, FutureValue)> {
        self.replicas.get(replica).ok_or_else(|| {
            Error::invalid(format_args!(
                "{handle} has no replica {replica}: it has {}",
                self.replicas.len()
            ))
        })
    }
}

/// Names device values by [`GlobalDataHandle`]s, with one value for each replica.
///
/// A handle that was never issued gives `NotFound`, and one that was freed gives `InvalidArgument`.
/// Freeing a handle never takes memory from work or executions that use it.
pub struct AllocationTracker {
    platform: Platform,
    numbering: Numbering,
    table: Interleaved<DashMap<GlobalDataHandle, Arc<Data>>>,
    /// Held while a live handle is freed or replaced, so that a launch can change several at once.
    changing: Mutex<()>,
}

impl AllocationTracker {
    /// An empty tracker for one platform's values.
    pub fn new(platform: Platform) -> Self {
        Self {
            platform,
            numbering: Numbering::default(),
            table: Default::default(),
            changing: Mutex::new(()),
        }
    }

    /// Gives a handle to a value, or to one value for each replica.
    ///
    /// # Errors
    /// `InvalidArgument` if there is none, their shapes differ in more than sizes, or one is of another
    /// platform.
    pub fn register(&self, replicas: &[DeviceValue]) -> Result<GlobalDataHandle> {
        let first = replicas
            .first()
            .ok_or_else(|| Error::invalid("a handle needs at least 1 replica"))?
            .shape();
        let mut shape = first.clone();
        for (replica, value) in replicas.iter().enumerate() {
            shape = shape.covering(value.shape()).map_err(|error| {
                let other = value.shape();
                error
                    .context(format_args!("replica {replica} is {other}, but replica 0 is {first}"))
            })?;
            if let Some(device) =
                value.device().filter(|device| device.executor().platform() != &self.platform)
            {
                return Err(Error::invalid(format_args!(
                    "replica {replica} is on {device}, which is of another platform"
                )));
            }
        }
        let replicas = replicas
            .iter()
            .map(|value| (value.device().cloned(), FutureValue::issued(value.clone())));
        Ok(self.insert(Data { shape, replicas: replicas.collect(), origin: None }))
    }

    /// One replica's value. The result of an execution is waited for until its work is queued.
    ///
    /// # Errors
    /// An unknown or freed handle, `InvalidArgument` if it has no such replica, `FailedPrecondition` if
    /// the calling execution would wait for itself, or the failure of the execution that was to give it.
    /// If that one was updating it in place, the failure is given only if no caller has had it yet.
    pub fn resolve(&self, handle: GlobalDataHandle, replica: usize) -> Result<DeviceValue> {
        block_on(self.resolve_async(handle, replica))
    }

    /// [`Self::resolve`] for any async executor.
    ///
    /// # Errors
    /// As [`Self::resolve`].
    pub async fn resolve_async(
        &self,
        handle: GlobalDataHandle,
        replica: usize,
    ) -> Result<DeviceValue> {
        let data = self.get(handle)?;
        let (_, value) = data.replica(handle, replica)?;
        let Some(origin) = &data.origin else { return value.get().await };
        origin.check_wait(handle)?;
        let value = value.get().await;
        origin.report().and(value)
    }

    /// The value's shape, which is known before the value is. An execution's value has the shape that
    /// was declared for it, and so may be dynamic. So is a dimension in which replicas differ.
    ///
    /// # Errors
    /// An unknown or freed handle.
    pub fn shape(&self, handle: GlobalDataHandle) -> Result<Shape> {
        Ok(self.get(handle)?.shape.clone())
    }

    /// Frees a handle. Each buffer goes with its last owner.
    ///
    /// # Errors
    /// An unknown or freed handle.
    pub fn unregister(&self, handle: GlobalDataHandle) -> Result<()> {
        let alone = self.changing.lock();
        let removed = self.table.remove(&handle);
        drop(alone);
        removed.map(drop).ok_or_else(|| self.missing(handle))
    }

    /// A new handle for each element of a tuple, on every replica, without copying or waiting.
    ///
    /// They and the tuple can be freed in any order.
    ///
    /// # Errors
    /// An unknown or freed handle, or `InvalidArgument` if it is no tuple.
    pub fn deconstruct_tuple(&self, handle: GlobalDataHandle) -> Result<Vec<GlobalDataHandle>> {
        let tuple = self.get(handle)?;
        let shapes = elements_of(&tuple.shape).map_err(|error| error.context(handle))?;
        let mut elements: Vec<_> = shapes
            .iter()
            .map(|shape| Data {
                shape: shape.clone(),
                replicas: SmallVec::new(),
                origin: tuple.origin.clone(),
            })
            .collect();
        for (device, value) in &tuple.replicas {
            for (element, value) in elements.iter_mut().zip(value.deconstruct(shapes.len())) {
                element.replicas.push((device.clone(), value));
            }
        }
        Ok(elements.into_iter().map(|element| self.insert(element)).collect())
    }

    /// How many handles are live.
    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// Whether none is.
    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub(crate) fn insert(&self, data: Data) -> GlobalDataHandle {
        let handle = GlobalDataHandle::new(self.numbering.issue());
        self.table.insert(handle, Arc::new(data));
        handle
    }

    pub(crate) fn get(&self, handle: GlobalDataHandle) -> Result<Arc<Data>> {
        self.table.get(&handle).map(|data| Arc::clone(&data)).ok_or_else(|| self.missing(handle))
    }

    /// Points each of some distinct handles at other data, or frees it, and returns what they named.
    /// If one is not live, none changes.
    pub(crate) fn replace_all(
        &self,
        changes: SmallVec<[(GlobalDataHandle, Option<Data>); 4]>,
    ) -> Result<SmallVec<[Arc<Data>; 4]>> {
        let _alone = self.changing.lock();
        // Nothing is undone later, since other threads would have seen it meanwhile.
        if let Some((freed, _)) = changes.iter().find(|(it, _)| !self.table.contains_key(it)) {
            return Err(self.missing(*freed));
        }
        let replace = |(handle, data)| match data {
            Some(data) => self.table.insert(handle, Arc::new(data)),
            None => self.table.remove(&handle).map(|(_, data)| data),
        };
        Ok(changes.into_iter().filter_map(replace).collect())
    }

    fn missing(&self, handle: GlobalDataHandle) -> Error {
        if self.numbering.has_issued(handle.get()) {
            Error::invalid(format_args!("{handle} has been freed"))
        } else {
            Error::new(Code::NotFound, format!("there is no {handle}"))
        }
    }
}

impl fmt::Debug for AllocationTracker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AllocationTracker({} handles)", self.len())
    }
}
