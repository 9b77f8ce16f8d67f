//! Monitors in-flight requests: sends keep-alive pings, and cancels a request when its client
//! disconnects.

use super::exchange::Exchange;
use crate::memory::threads;
use crate::util::cancel::POLL_INTERVAL;
use crate::util::error::Result;
use crate::util::sync::lock;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

#[derive(Default)]
pub struct Watcher {
    /// In-flight exchanges, keyed by pointer address.
    exchanges: Mutex<HashMap<usize, Arc<Exchange>>>,
    thread: OnceLock<Thread>,
}

/// Guard that unregisters the exchange when dropped.
pub struct WatchGuard<'a> {
    watcher: &'a Watcher,
    address: usize,
}

impl Watcher {
    pub fn start(heartbeat: Duration) -> Result<Arc<Watcher>> {
        let watcher = Arc::<Watcher>::default();
        let thread_watcher = watcher.clone();
        let handle = threads::spawn("watcher", move || thread_watcher.poll_exchanges(heartbeat))?;
        watcher.thread.get_or_init(|| handle.thread().clone());
        Ok(watcher)
    }

    pub fn watch_exchange(&self, exchange: &Arc<Exchange>) -> WatchGuard<'_> {
        let address = Arc::as_ptr(exchange).addr();
        lock(&self.exchanges).insert(address, exchange.clone());
        // `unpark` makes a system call only if the thread is parked.
        self.thread.get().inspect(|thread| thread.unpark());
        WatchGuard {
            watcher: self,
            address,
        }
    }

    fn poll_exchanges(&self, heartbeat: Duration) {
        loop {
            thread::sleep((heartbeat / 8).min(POLL_INTERVAL));
            let exchanges = Vec::from_iter(lock(&self.exchanges).values().cloned());
            if exchanges.is_empty() {
                thread::park();
            }
            for exchange in exchanges {
                exchange.cancel_if_disconnected();
                exchange.send_ping_if_due(heartbeat);
            }
        }
    }
}

impl Drop for WatchGuard<'_> {
    fn drop(&mut self) {
        lock(&self.watcher.exchanges).remove(&self.address);
    }
}
