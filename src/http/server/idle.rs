//! Tracks idle connections, and evicts them under memory pressure.
//!
//! An unauthenticated client can open a connection and send nothing, or a partial head. Without
//! eviction, a few thousand such connections would exhaust the memory that authenticated clients
//! need.

use super::head::MAX_HEAD_BYTES;
use super::socket::Socket;
use crate::memory::Budget;
use crate::util::clock::Instant;
use std::collections::VecDeque;
use std::net::{Shutdown, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

/// Maximum number of pending connections, which have not sent a complete request head yet. They are
/// also limited to a quarter of the memory budget.
const MAX_PENDING_CONNECTIONS: usize = 1024;

/// Time that a pending connection has to send its first head once the limit is reached.
const PENDING_GRACE_PERIOD: Duration = Duration::from_millis(100);

pub struct Client {
    pub socket: Arc<Socket>,
    pub peer: SocketAddr,
    /// The thread that clears this flag owns the connection: either the connection thread, to
    /// handle a request, or the acceptor, to evict it.
    is_idle: AtomicBool,
    /// True until the first request head is complete.
    is_pending: AtomicBool,
    accepted_at: Instant,
}

impl Client {
    pub fn new(socket: Socket, peer: SocketAddr) -> Arc<Client> {
        Arc::new(Client {
            socket: Arc::new(socket),
            peer,
            is_idle: AtomicBool::new(true),
            is_pending: AtomicBool::new(true),
            accepted_at: Instant::now(),
        })
    }

    pub fn mark_head_received(&self) {
        self.is_pending.store(false, SeqCst);
    }

    fn is_pending(&self) -> bool {
        self.is_pending.load(SeqCst)
    }

    pub fn mark_idle(&self) {
        self.is_idle.store(true, SeqCst);
    }

    /// Clears `is_idle`. Returns false if the connection has already been evicted.
    pub fn try_mark_busy(&self) -> bool {
        self.is_idle.swap(false, SeqCst)
    }

    /// Evicts the connection if it is idle. Returns true if it was evicted.
    fn evict_if_idle(&self) -> bool {
        let was_idle = self.try_mark_busy();
        if was_idle {
            // Wakes the connection thread, which can still write a rejection.
            let _ = self.socket.tcp.shutdown(Shutdown::Read);
        }
        was_idle
    }
}

/// The open connections. Both lists are ordered oldest first.
#[derive(Default)]
pub struct Clients {
    all: Vec<Weak<Client>>,
    pending: VecDeque<Weak<Client>>,
}

impl Clients {
    pub fn add_client(&mut self, client: &Arc<Client>) {
        // Remove closed connections before the vector reallocates.
        if self.all.len() == self.all.capacity() {
            self.all.retain(|client| client.strong_count() > 0);
            self.all.reserve(self.all.len());
        }
        self.all.push(Arc::downgrade(client));
        self.pending.push_back(Arc::downgrade(client));
    }

    /// Evicts connections if necessary to admit one more. While this blocks, new connections queue
    /// in the kernel's listen backlog.
    pub fn ensure_capacity(&mut self) {
        let budget = Budget::get_global();
        let max_pending = budget.get_capacity() / 4 / (budget.get_thread_bytes() + MAX_HEAD_BYTES);
        self.limit_pending_connections(max_pending.min(MAX_PENDING_CONNECTIONS));
        if budget.is_nearly_full() {
            // Evict two connections for each one accepted, so that free memory recovers.
            let open_clients = self.all.iter().filter_map(Weak::upgrade);
            let evicted_count = open_clients
                .filter(|client| client.evict_if_idle())
                .take(2)
                .count();
            if evicted_count > 0 {
                std::thread::yield_now();
            }
        }
    }

    fn limit_pending_connections(&mut self, max_count: usize) {
        if self.pending.len() >= max_count {
            self.pending
                .retain(|client| client.upgrade().is_some_and(|client| client.is_pending()));
        }
        if self.pending.len() >= max_count
            && let Some(oldest) = self.pending.pop_front().and_then(|client| client.upgrade())
        {
            while oldest.is_pending() && oldest.accepted_at.elapsed() < PENDING_GRACE_PERIOD {
                std::thread::sleep(Duration::from_millis(1));
            }
            if oldest.is_pending() {
                oldest.evict_if_idle();
            }
        }
    }
}
