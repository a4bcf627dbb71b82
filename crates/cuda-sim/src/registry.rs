//! The pool of device ordinals, and which lease each ordinal, handle and address belongs to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, RwLock};

use crate::code::{Code, Result};
use crate::engine::World;
use crate::memory::window_of_lease;
use crate::options::setting;
use crate::{Builder, Error, engine};

pub const DEVICES: usize = 64;
const PATIENCE: Duration = Duration::from_secs(60);

static WORLDS: RwLock<BTreeMap<u64, Arc<World>>> = RwLock::new(BTreeMap::new());
static POOL: Mutex<Pool> = Mutex::new(Pool { slots: [Slot::UNUSED; DEVICES], leases: 0 });
static RETURNED: Condvar = Condvar::new();

struct Pool {
    slots: [Slot; DEVICES],
    /// The newest lease's id.
    leases: u64,
}

struct Slot {
    leased: bool,
    last_lease: u64,
    /// Retains of the primary context that outlived the last lease. Their releases name only the
    /// ordinal and would hit the next lease, so such a slot is used last.
    stale_retains: u64,
}

impl Slot {
    const UNUSED: Self = Self { leased: false, last_lease: 0, stale_retains: 0 };
}

pub fn open(options: Builder) -> std::result::Result<Arc<World>, Error> {
    let wanted = options.devices;
    if !(1..=DEVICES).contains(&wanted) {
        return Err(Error::InvalidSetting {
            message: format!("{wanted} devices: the range is 1 to {DEVICES}"),
        });
    }
    if options.queue_depth == Some(0) {
        return Err(Error::InvalidSetting { message: "a queue depth of 0 admits no work".into() });
    }
    let seed = match options.seed {
        Some(seed) => seed,
        None => setting("CUDA_SIM_SEED")?.unwrap_or(0),
    };

    let deadline = Instant::now() + PATIENCE;
    let mut pool = POOL.lock();
    let mut ordinals = loop {
        let free: Vec<_> = (0..DEVICES).filter(|&ordinal| !pool.slots[ordinal].leased).collect();
        if free.len() >= wanted {
            break free;
        }
        if RETURNED.wait_until(&mut pool, deadline).timed_out() {
            return Err(Error::DevicesBusy { wanted, free: free.len() });
        }
    };
    ordinals.sort_by_key(|&at| (pool.slots[at].stale_retains > 0, pool.slots[at].last_lease));
    ordinals.truncate(wanted);
    ordinals.sort_unstable();

    pool.leases += 1;
    while by_window(window_of_lease(pool.leases)).is_some() {
        pool.leases += 1;
    }
    let world = World::new(pool.leases, ordinals, seed, options);
    engine::start(&world).map_err(|error| Error::Start { message: error.to_string() })?;
    for &ordinal in &world.ordinals {
        pool.slots[ordinal] = Slot { leased: true, last_lease: world.id, stale_retains: 0 };
    }
    WORLDS.write().insert(world.id, Arc::clone(&world));
    Ok(world)
}

pub fn close(world: &World) {
    let retains = world.lock().close();
    let mut pool = POOL.lock();
    WORLDS.write().remove(&world.id);
    for (&ordinal, stale_retains) in world.ordinals.iter().zip(retains) {
        pool.slots[ordinal] = Slot { leased: false, last_lease: world.id, stale_retains };
    }
    RETURNED.notify_all();
}

/// Takes the release of a primary context whose lease has ended.
pub fn release_stale(ordinal: usize) -> Result {
    let retains = &mut POOL.lock().slots[ordinal].stale_retains;
    *retains = retains.checked_sub(1).ok_or(Code::INVALID_CONTEXT)?;
    Ok(())
}

pub fn by_id(id: u64) -> Option<Arc<World>> {
    WORLDS.read().get(&id).cloned()
}

pub fn has_ended(id: u64) -> bool {
    (1..=POOL.lock().leases).contains(&id)
}

pub fn by_ordinal(ordinal: usize) -> Option<Arc<World>> {
    WORLDS.read().values().find(|world| world.ordinals.contains(&ordinal)).cloned()
}

pub fn by_window(window: u64) -> Option<Arc<World>> {
    WORLDS.read().values().find(|world| window_of_lease(world.id) == window).cloned()
}

pub fn the_only_one() -> Option<Arc<World>> {
    let worlds = WORLDS.read();
    worlds.values().next().filter(|_| worlds.len() == 1).cloned()
}
