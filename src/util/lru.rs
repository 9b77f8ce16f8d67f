//! An LRU cache with a size in bytes and an optional TTL for each entry.
//!
//! The caller passes the limit to `evict` or `truncate`, because a limit can depend on the memory
//! budget, and eviction must often precede the reservation for a new entry.

use super::clock::Instant;
use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::time::Duration;

pub struct Lru<K, V> {
    entries: BTreeMap<K, Entry<V>>,
    /// The keys by `Entry::sequence_number`, least recently used first.
    usage_order: BTreeMap<u64, K>,
    total_bytes: usize,
}

struct Entry<V> {
    value: V,
    bytes: usize,
    expiry: Option<Instant>,
    sequence_number: u64,
}

impl<K, V> Default for Lru<K, V> {
    fn default() -> Lru<K, V> {
        Lru {
            entries: BTreeMap::new(),
            usage_order: BTreeMap::new(),
            total_bytes: 0,
        }
    }
}

impl<K: Ord + Clone, V> Lru<K, V> {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Returns the unexpired value for `key`. Does not change its position or its expiry.
    pub fn peek(&self, key: &K) -> Option<&V> {
        let entry = self.entries.get(key)?;
        (!entry.is_expired(Instant::now())).then_some(&entry.value)
    }

    /// Returns the unexpired value for `key`, marks it most recently used, and restarts its `ttl`.
    pub fn get(&mut self, key: &K, ttl: Option<Duration>) -> Option<&V> {
        self.peek(key)?;
        let entry = self.remove_entry(key)?;
        self.insert(key.clone(), entry.value, entry.bytes, ttl);
        self.peek(key)
    }

    /// Returns the keys in `range`, including expired keys that have not been evicted yet.
    pub fn keys_in(&self, range: impl RangeBounds<K>) -> impl Iterator<Item = &K> {
        self.entries.range(range).map(|(key, _)| key)
    }

    /// Inserts or replaces the entry for `key`. With a `ttl` of `None`, the entry never expires.
    pub fn insert(&mut self, key: K, value: V, bytes: usize, ttl: Option<Duration>) {
        self.remove(&key);
        let newest = self.usage_order.last_key_value();
        let entry = Entry {
            value,
            bytes,
            expiry: ttl.map(|ttl| Instant::now() + ttl),
            sequence_number: newest.map_or(0, |(number, _)| number + 1),
        };
        self.total_bytes += bytes;
        self.usage_order.insert(entry.sequence_number, key.clone());
        self.entries.insert(key, entry);
    }

    pub fn remove(&mut self, key: &K) {
        self.remove_entry(key);
    }

    /// Evicts the least recently used entry while it is expired or the total exceeds `max_bytes`.
    pub fn evict(&mut self, max_bytes: usize) {
        let now = Instant::now();
        while let Some((_, key)) = self.usage_order.first_key_value()
            && (self.total_bytes > max_bytes || self.entries[key].is_expired(now))
        {
            self.remove(&key.clone());
        }
    }

    /// Evicts the least recently used entries until at most `max_count` remain.
    pub fn truncate(&mut self, max_count: usize) {
        while self.entries.len() > max_count
            && let Some((_, key)) = self.usage_order.pop_first()
        {
            self.remove(&key);
        }
    }

    /// Evicts every entry that is expired at `now`. Takes linear time; if all entries have the
    /// same TTL, `evict` is sufficient.
    pub fn evict_expired(&mut self, now: Instant) {
        for (_, entry) in self
            .entries
            .extract_if(.., |_, entry| entry.is_expired(now))
        {
            self.usage_order.remove(&entry.sequence_number);
            self.total_bytes -= entry.bytes;
        }
    }

    fn remove_entry(&mut self, key: &K) -> Option<Entry<V>> {
        let entry = self.entries.remove(key)?;
        self.usage_order.remove(&entry.sequence_number);
        self.total_bytes -= entry.bytes;
        Some(entry)
    }
}

impl<V> Entry<V> {
    fn is_expired(&self, now: Instant) -> bool {
        self.expiry.is_some_and(|expiry| expiry <= now)
    }
}

#[test]
fn expired_entry_is_not_returned_and_is_evicted() {
    let mut cache = Lru::default();
    cache.insert(1, (), 1, Some(Duration::ZERO));
    assert!(cache.peek(&1).is_none() && cache.get(&1, None).is_none());
    cache.evict(usize::MAX);
    assert!(cache.is_empty());
}

#[test]
fn random_operations_match_reference_model() {
    const HOUR: Duration = Duration::from_secs(3600);
    crate::util::seeded::check_property(|random| {
        let mut cache = Lru::default();
        // (key, bytes, ttl), least recently used first. The cached value is `bytes`.
        let mut expected: Vec<(usize, usize, Option<Duration>)> = Vec::new();
        for _ in 0..60 {
            let (key, bytes) = (random.generate_below(8), random.generate_below(10));
            let ttl = random.choose_item(&[None, Some(HOUR), Some(3 * HOUR)]);
            let index = expected.iter().position(|entry| entry.0 == key);
            match random.generate_below(10) {
                0 => {
                    cache.evict(3 * bytes);
                    while expected.iter().map(|entry| entry.1).sum::<usize>() > 3 * bytes {
                        expected.remove(0);
                    }
                }
                1 => {
                    cache.truncate(bytes);
                    expected.drain(..expected.len().saturating_sub(bytes));
                }
                2 => {
                    cache.evict_expired(Instant::now() + 2 * HOUR);
                    expected.retain(|entry| entry.2 != Some(HOUR));
                }
                3 | 4 => {
                    let value = index.map(|index| expected.remove(index).1);
                    assert_eq!(cache.get(&key, ttl), value.as_ref());
                    expected.extend(value.map(|bytes| (key, bytes, ttl)));
                }
                _ => {
                    cache.insert(key, bytes, bytes, ttl);
                    expected.retain(|entry| entry.0 != key);
                    expected.push((key, bytes, ttl));
                }
            }
            let expected_keys = expected.iter().map(|entry| &entry.0);
            assert!(cache.usage_order.values().eq(expected_keys));
            assert_eq!(cache.keys_in(..).count(), expected.len());
            let expected_bytes: usize = expected.iter().map(|entry| entry.1).sum();
            assert_eq!(cache.total_bytes, expected_bytes);
        }
    });
}
