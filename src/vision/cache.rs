//! Caches decoded pixels and conversion results by the digest of the image file.
//!
//! Clients resend all images with every message, and a model often requests a crop of the image
//! that it has just received. Keys are content digests, so a modified file never gets a stale
//! result.

use crate::document::FileFormat;
use crate::image::{DecodedImage, Detail};
use crate::memory::threads;
use crate::memory::{Budget, CacheReservation};
use crate::util::cancel::{Cancel, POLL_INTERVAL};
use crate::util::clock::Instant;
use crate::util::error::Result;
use crate::util::ids::Digest;
use crate::util::lru::Lru;
use crate::util::sync::{Monitor, lock};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// The TTL of decoded pixels. It is short, so that an idle process frees them.
const PIXELS_TTL: Duration = Duration::from_secs(30);

/// Long enough to last until the next message, including generation and reading time.
const CONVERTED_TTL: Duration = Duration::from_secs(900);

/// Longer than `CONVERTED_TTL`, because a cache miss requires another download.
const DOWNLOADED_TTL: Duration = Duration::from_secs(3600);

const MAX_DATA_URL_BYTES: usize = 48 << 20;
const MAX_DESCRIPTION_BYTES: usize = 2 << 20;
const MAX_ENTRIES: usize = 2048;

/// Key labels. The label of a data URL is the name of its `Detail`.
const DESCRIPTION: &str = "description";
const DOCUMENT_TEXT: &str = "document_text";
const PREVIEW: &str = "preview";
const FAILURE: &str = "failure";

type TextKey = (Digest, &'static str);
type TextCache = Lru<TextKey, (Conversion, CacheReservation)>;

/// An attachment in one `AttachmentFormat`.
#[derive(Clone)]
pub struct Conversion {
    /// The digest of the file.
    pub digest: Digest,
    pub format: FileFormat,
    /// A data URL for each tile, or else one text.
    pub texts: Vec<Arc<str>>,
    /// A sentence for each part of the file that the model does not get.
    pub notes: Vec<String>,
}

impl Conversion {
    pub fn get_text(&self) -> &str {
        &self.texts[0]
    }

    pub fn count_bytes(&self) -> usize {
        let notes = self.notes.iter().map(String::len);
        self.texts.iter().map(|text| text.len()).chain(notes).sum()
    }
}

#[derive(Default)]
pub struct ImageCache {
    state: Monitor<CacheState>,
    /// True while the thread that evicts expired entries is running.
    has_sweeper: Mutex<bool>,
}

#[derive(Default)]
struct CacheState {
    /// Only the most recent image is cached, because it can take hundreds of megabytes.
    decoded: Option<Arc<CachedPixels>>,
    decoded_expiry: Option<Instant>,
    /// Data URLs, document texts and error messages.
    conversions: TextCache,
    /// These have no TTL: a regenerated description would differ, and invalidate the prompt cache.
    descriptions: TextCache,
    /// The download key and content digest of each recent download, newest first.
    downloads: VecDeque<(Digest, Digest)>,
    in_progress: Vec<Job>,
}

pub struct CachedPixels {
    pub decoded: DecodedImage,
    digest: Digest,
    _memory: Option<CacheReservation>,
}

/// The representation of an attachment that is sent to a chat model.
#[derive(Clone, Copy, PartialEq)]
pub enum AttachmentFormat {
    DataUrl(Detail),
    Description,
    DocumentText,
    /// One data URL for the user, also of an image that a model gets in tiles.
    Preview,
}

impl AttachmentFormat {
    fn to_label(self) -> &'static str {
        match self {
            AttachmentFormat::DataUrl(detail) => detail.as_str(),
            AttachmentFormat::Description => DESCRIPTION,
            AttachmentFormat::DocumentText => DOCUMENT_TEXT,
            AttachmentFormat::Preview => PREVIEW,
        }
    }
}

/// A mutually exclusive operation. Other threads wait, then read the result from the cache.
#[derive(Clone, Copy, PartialEq)]
pub enum Job {
    /// Decoding or resizing, for the key with this id. One job at a time limits its share of the
    /// CPU.
    Pixels(usize),
    Describing(Digest),
}

/// An exclusive lock on a `Job`, released on drop.
pub struct JobGuard<'a> {
    cache: &'a ImageCache,
    job: Job,
}

impl ImageCache {
    pub fn start_job(&self, job: Job, cancel: &Cancel) -> Result<JobGuard<'_>> {
        let mut state = self
            .state
            .wait_until(cancel, |state| !state.in_progress.contains(&job))?;
        state.in_progress.push(job);
        Ok(JobGuard { cache: self, job })
    }

    /// Returns the cached pixels if they match `digest`. Otherwise, evicts them to free memory.
    pub fn get_pixels(&self, digest: &Digest) -> Option<Arc<CachedPixels>> {
        let mut state = self.state.lock();
        state.decoded.take_if(|cached| cached.digest != *digest);
        state.decoded_expiry = Some(Instant::now() + PIXELS_TTL);
        state.decoded.clone()
    }

    pub fn insert_pixels(
        self: &Arc<Self>,
        digest: Digest,
        decoded: DecodedImage,
    ) -> Arc<CachedPixels> {
        let memory = decoded
            .is_complete
            .then(|| CacheReservation::try_reserve(decoded.count_bytes()))
            .flatten();
        let is_reserved = memory.is_some();
        let cached = Arc::new(CachedPixels {
            decoded,
            digest,
            _memory: memory,
        });
        if is_reserved {
            let mut state = self.state.lock();
            state.decoded = Some(cached.clone());
            state.decoded_expiry = Some(Instant::now() + PIXELS_TTL);
        }
        self.start_sweeper();
        cached
    }

    pub fn get_conversion(&self, digest: &Digest, form: AttachmentFormat) -> Option<Conversion> {
        self.get((*digest, form.to_label()))
    }

    pub fn insert_conversion(
        self: &Arc<Self>,
        digest: Digest,
        form: AttachmentFormat,
        conversion: Conversion,
    ) {
        self.insert((digest, form.to_label()), conversion);
    }

    /// Returns the error message of a failed conversion of the file with `digest`.
    pub fn get_failure(&self, digest: &Digest) -> Option<String> {
        self.get((*digest, FAILURE))?.notes.pop()
    }

    pub fn insert_failure(self: &Arc<Self>, digest: Digest, message: String) {
        let failure = Conversion {
            digest,
            format: FileFormat::Text,
            texts: Vec::new(),
            notes: vec![message],
        };
        self.insert((digest, FAILURE), failure);
    }

    fn get(&self, key: TextKey) -> Option<Conversion> {
        let mut state = self.state.lock();
        let (cache, _, ttl) = state.select_cache(key);
        Some(cache.get(&key, ttl)?.0.clone())
    }

    fn insert(self: &Arc<Self>, key: TextKey, conversion: Conversion) {
        let mut state = self.state.lock();
        let (cache, max_bytes, ttl) = state.select_cache(key);
        let bytes = conversion.count_bytes();
        cache.remove(&key);
        cache.truncate(MAX_ENTRIES - 1);
        cache.evict(max_bytes.saturating_sub(bytes));
        if let Some(memory) = CacheReservation::try_reserve(bytes) {
            cache.insert(key, (conversion, memory), bytes, ttl);
        }
        drop(state);
        self.start_sweeper();
    }

    pub fn evict_conversions(&self) {
        self.state
            .lock()
            .evict_expired(Instant::now() + CONVERTED_TTL);
    }

    /// Returns the content digest of the download with `key`.
    pub fn get_download_digest(&self, key: &Digest) -> Option<Digest> {
        let state = self.state.lock();
        state
            .downloads
            .iter()
            .find(|(download_key, _)| download_key == key)
            .map(|(_, digest)| *digest)
    }

    pub fn record_download(&self, key: Digest, digest: Digest) {
        let mut state = self.state.lock();
        state.downloads.push_front((key, digest));
        state.downloads.truncate(MAX_ENTRIES);
    }

    /// Starts the eviction thread. It exits when no entry has a TTL, so an idle process never
    /// wakes.
    fn start_sweeper(self: &Arc<Self>) {
        let mut has_sweeper = lock(&self.has_sweeper);
        if !*has_sweeper {
            let cache = self.clone();
            *has_sweeper = threads::spawn("image-cache", move || cache.sweep_until_empty()).is_ok();
        }
    }

    fn sweep_until_empty(&self) {
        loop {
            std::thread::sleep(POLL_INTERVAL);
            let mut has_sweeper = lock(&self.has_sweeper);
            // Evict early if a request is waiting for memory.
            let time_offset = if Budget::get_global().has_waiters() {
                CONVERTED_TTL
            } else {
                Duration::ZERO
            };
            if !self
                .state
                .lock()
                .evict_expired(Instant::now() + time_offset)
            {
                *has_sweeper = false;
                return;
            }
        }
    }
}

impl CacheState {
    /// Returns the cache for the key, its byte limit, and the TTL of the entry.
    fn select_cache(
        &mut self,
        (digest, label): TextKey,
    ) -> (&mut TextCache, usize, Option<Duration>) {
        if label == DESCRIPTION {
            return (&mut self.descriptions, MAX_DESCRIPTION_BYTES, None);
        }
        let ttl = if self.downloads.iter().any(|download| download.1 == digest) {
            DOWNLOADED_TTL
        } else {
            CONVERTED_TTL
        };
        let max_bytes = MAX_DATA_URL_BYTES.min(Budget::get_global().get_capacity() / 8);
        (&mut self.conversions, max_bytes, Some(ttl))
    }

    /// Evicts the entries that are expired at `now`. Returns true if an entry with a TTL remains.
    fn evict_expired(&mut self, now: Instant) -> bool {
        let is_expired = self.decoded_expiry.is_some_and(|expiry| expiry <= now);
        self.decoded.take_if(|_| is_expired);
        self.conversions.evict_expired(now);
        self.decoded.is_some() || !self.conversions.is_empty()
    }
}

impl Drop for JobGuard<'_> {
    fn drop(&mut self) {
        self.cache
            .state
            .update(|state| state.in_progress.retain(|job| *job != self.job));
    }
}

#[test]
fn entries_expire_after_their_ttl() {
    let mut png = std::io::Cursor::new(Vec::new());
    image::RgbImage::new(4, 4)
        .write_to(&mut png, image::ImageFormat::Png)
        .unwrap();
    let source = crate::image::Source::new(png.into_inner());
    let view = crate::image::View::from_detail(Detail::Auto);
    let decoded = || {
        crate::image::open_source(&source)
            .unwrap()
            .decode(view)
            .unwrap()
    };
    let [pasted, downloaded] = [[1; 32], [2; 32]];
    let url = AttachmentFormat::DataUrl(Detail::Auto);

    let cache = Arc::<ImageCache>::default();
    cache.insert_pixels(pasted, decoded());
    assert!(cache.get_pixels(&pasted).is_some());
    assert!(cache.get_pixels(&downloaded).is_none() && cache.get_pixels(&pasted).is_none());

    cache.insert_pixels(pasted, decoded());
    cache.record_download([0; 32], downloaded);
    for (digest, form) in [
        (pasted, url),
        (pasted, AttachmentFormat::Description),
        (downloaded, url),
    ] {
        let (format, texts, notes) = (FileFormat::Image, vec!["text".into()], Vec::new());
        cache.insert_conversion(
            digest,
            form,
            Conversion {
                digest,
                format,
                texts,
                notes,
            },
        );
    }
    assert!(
        cache
            .state
            .lock()
            .evict_expired(Instant::now() + PIXELS_TTL)
    );
    assert!(cache.get_pixels(&pasted).is_none() && cache.get_conversion(&pasted, url).is_some());
    assert!(
        cache
            .state
            .lock()
            .evict_expired(Instant::now() + CONVERTED_TTL)
    );
    assert!(cache.get_conversion(&pasted, url).is_none());
    assert!(cache.get_conversion(&downloaded, url).is_some());
    assert!(
        !cache
            .state
            .lock()
            .evict_expired(Instant::now() + DOWNLOADED_TTL)
    );
    assert!(
        cache
            .get_conversion(&pasted, AttachmentFormat::Description)
            .is_some()
    );
}
