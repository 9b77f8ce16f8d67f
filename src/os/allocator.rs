//! The memory allocator, jemalloc, and its settings.
//!
//! musl's allocator maps and unmaps every block larger than a few kilobytes, and the page faults
//! more than double the cost of a request. glibc's allocator never returns freed image buffers to
//! the OS. `docs/architecture.md` has the measurements.

use crate::memory::CacheReservation;
use crate::util::semaphore::{Permit, Semaphore};
use std::ffi::CStr;
use std::ptr;
use std::sync::LazyLock;

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// jemalloc reads its options from this symbol, before `main`.
///
/// - `tcache:false`: a cache per thread would double the memory of 1,000 open streams. A limited
///   number of threads get a small [`ThreadCache`].
/// - `narenas:4`: the default is four arenas per core, and each arena retains its free pages.
/// - `dirty_decay_ms`: how long freed pages are retained for reuse by the next request.
/// - `oversize_threshold`: a block of this size is returned to the OS as soon as it is freed.
/// - `retain:false`: freed addresses are unmapped too, since an rlimit counts them.
/// - `thp:never`: with transparent huge pages, one used byte would cost 2 MB. On other systems,
///   jemalloc rejects the option.
#[unsafe(export_name = "_rjem_malloc_conf")]
static OPTIONS: &u8 = &OPTIONS_TEXT.as_bytes()[0];

const OPTIONS_TEXT: &str = concat!(
    "tcache:false,tcache_max:2048,tcache_nslots_small_max:20,narenas:4,",
    "dirty_decay_ms:1000,oversize_threshold:1048576,retain:false",
    cfg_select! {
        target_os = "linux" => ",thp:never\0",
        _ => "\0",
    }
);

const MAX_THREAD_CACHES: usize = 64;

/// Enough for 20 blocks of each size class.
const THREAD_CACHE_BYTES: usize = 256 << 10;

/// A guard for jemalloc's thread cache. Without the cache, the allocator executes a third of a
/// short request's instructions. Do not drop the guard before the thread exits.
pub struct ThreadCache {
    _permit: Permit,
    _memory: CacheReservation,
}

impl ThreadCache {
    /// Enables the cache. Returns `None` if `MAX_THREAD_CACHES` is reached or memory is low.
    pub fn enable_for_current_thread() -> Option<ThreadCache> {
        static CACHES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(MAX_THREAD_CACHES));
        let cache = ThreadCache {
            _permit: CACHES.try_acquire()?,
            _memory: CacheReservation::try_reserve(THREAD_CACHE_BYTES)?,
        };
        let mut is_enabled = true;
        // SAFETY: `name` is a C string, and this control reads one valid `bool`.
        unsafe {
            let (name, value) = (
                c"thread.tcache.enabled".as_ptr(),
                (&raw mut is_enabled).cast(),
            );
            tikv_jemalloc_sys::mallctl(
                name,
                ptr::null_mut(),
                ptr::null_mut(),
                value,
                size_of::<bool>(),
            );
        }
        Some(cache)
    }
}

/// Limits glibc to one arena. Call before any thread starts. C code still uses the system
/// allocator, and glibc would map 64 MB of address space per thread, which an rlimit counts.
pub fn limit_system_allocator() {
    #[cfg(target_env = "gnu")]
    // SAFETY: no memory is passed.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Returns pages that have been free for `dirty_decay_ms` to the OS.
///
/// jemalloc runs decay only during allocator calls, so an idle process must trigger it.
pub fn release_idle_memory() {
    control_arenas(c"arena.4096.decay");
}

/// Returns all free pages to the OS.
pub fn release_free_memory() {
    control_arenas(c"arena.4096.purge");
}

/// Invokes the `mallctl` command `name`, in which 4096 is `MALLCTL_ARENAS_ALL`.
fn control_arenas(name: &CStr) {
    // SAFETY: `name` is a C string, and this control reads and writes no value.
    unsafe {
        let null = ptr::null_mut();
        tikv_jemalloc_sys::mallctl(name.as_ptr(), null, ptr::null_mut(), null, 0);
    }
}

/// Makes SQLite allocate with jemalloc. Call it before the first connection is opened.
pub fn configure_sqlite_allocator() {
    use rusqlite::ffi;
    use std::ffi::{c_int, c_void};
    use tikv_jemalloc_sys as jemalloc;

    unsafe extern "C" fn allocate(bytes: c_int) -> *mut c_void {
        // SAFETY: SQLite passes a positive size.
        unsafe { jemalloc::malloc(bytes as usize) }
    }
    unsafe extern "C" fn reallocate(block: *mut c_void, bytes: c_int) -> *mut c_void {
        // SAFETY: SQLite passes a block from `allocate`, and a positive size.
        unsafe { jemalloc::realloc(block, bytes as usize) }
    }
    unsafe extern "C" fn get_size(block: *mut c_void) -> c_int {
        // SAFETY: SQLite passes a block from `allocate`.
        c_int::try_from(unsafe { jemalloc::malloc_usable_size(block) }).unwrap_or(c_int::MAX)
    }
    extern "C" fn round_up(bytes: c_int) -> c_int {
        (bytes + 7) & !7
    }
    extern "C" fn initialize(_: *mut c_void) -> c_int {
        ffi::SQLITE_OK
    }

    let methods = ffi::sqlite3_mem_methods {
        xMalloc: Some(allocate),
        xFree: Some(jemalloc::free),
        xRealloc: Some(reallocate),
        xSize: Some(get_size),
        xRoundup: Some(round_up),
        xInit: Some(initialize),
        xShutdown: None,
        pAppData: ptr::null_mut(),
    };
    static CONFIGURED: std::sync::Once = std::sync::Once::new();
    // SAFETY: SQLite copies `methods`. Once it is initialized, it rejects both calls.
    CONFIGURED.call_once(|| unsafe {
        ffi::sqlite3_config(ffi::SQLITE_CONFIG_MALLOC, &raw const methods);
        // The statistics take a global lock for each allocation.
        ffi::sqlite3_config(ffi::SQLITE_CONFIG_MEMSTATUS, 0);
    });
}

/// Maps the pages of `buffer`, all of which is about to be written. That takes a third of the time
/// of a fault for each page. A kernel that lacks the advice ignores it.
pub fn prefault_pages(buffer: &mut [u8]) {
    const HUGE_PAGE_BYTES: usize = 2 << 20;
    // Linux's `MADV_HUGEPAGE` and `MADV_POPULATE_WRITE`.
    const ADVICE: [libc::c_int; 2] = [14, 23];
    let start = buffer.as_ptr().align_offset(HUGE_PAGE_BYTES);
    let pages = buffer.get_mut(start..).unwrap_or_default();
    let length = pages.len() - pages.len() % HUGE_PAGE_BYTES;
    if cfg!(target_os = "linux") && length > 0 {
        for advice in ADVICE {
            // SAFETY: the range is inside `buffer`, and neither advice changes its content.
            unsafe { libc::madvise(pages.as_mut_ptr().cast(), length, advice) };
        }
    }
}
