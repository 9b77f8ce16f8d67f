//! Detects the memory limit of this process.

use super::allocator;
use crate::memory::Limit;
use crate::memory::threads::STACK_BYTES;
use std::path::Path;

/// The resident part of a thread's stack, plus its kernel structures.
const RESIDENT_THREAD_BYTES: usize = 40 << 10;

/// Returns the memory limit. `configured` is `MEMORY_LIMIT`. The default is 75% of the cgroup limit
/// or rlimit, since child processes also count, and at most half of physical memory.
pub fn detect_limit(configured: Option<usize>) -> Limit {
    let address_space = get_address_space_limit();
    let enforced = read_cgroup_limit().into_iter().chain(address_space).min();
    let bytes = configured.unwrap_or_else(|| {
        let allowed = enforced.map_or(usize::MAX, |bytes| bytes / 4 * 3);
        allowed.min(get_physical_memory() / 2)
    });

    let mut thread_bytes = RESIDENT_THREAD_BYTES;
    // An rlimit counts the full stack, resident or not. The closer the rlimit is to `bytes`, the
    // larger the fraction of the stack that is charged to the budget.
    if let Some(address_space) = address_space {
        let fraction = (bytes as f64 / (0.75 * address_space as f64)).min(1.0);
        thread_bytes += (STACK_BYTES as f64 * fraction) as usize;
    }
    Limit {
        bytes,
        thread_bytes,
        purge: allocator::release_free_memory,
    }
}

/// Sets `RUST_MIN_STACK`, which also applies to tiny_http's threads. Call before any thread starts.
pub fn set_stack_size() {
    // SAFETY: no other thread can be reading the environment.
    unsafe { std::env::set_var("RUST_MIN_STACK", STACK_BYTES.to_string()) };
}

fn get_physical_memory() -> usize {
    // SAFETY: no memory is passed.
    let (pages, page_bytes) = unsafe {
        (
            libc::sysconf(libc::_SC_PHYS_PAGES),
            libc::sysconf(libc::_SC_PAGESIZE),
        )
    };
    usize::try_from(pages.saturating_mul(page_bytes)).unwrap_or(usize::MAX)
}

fn get_address_space_limit() -> Option<usize> {
    let limits = [libc::RLIMIT_AS, libc::RLIMIT_DATA].map(|resource| {
        let mut limit = libc::rlimit {
            rlim_cur: libc::RLIM_INFINITY,
            rlim_max: libc::RLIM_INFINITY,
        };
        // SAFETY: the call receives a valid `rlimit`.
        unsafe { libc::getrlimit(resource, &mut limit) };
        limit.rlim_cur
    });
    let lowest = limits
        .into_iter()
        .filter(|&limit| limit != libc::RLIM_INFINITY)
        .min()?;
    usize::try_from(lowest).ok()
}

fn read_cgroup_limit() -> Option<usize> {
    let memberships = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    find_lowest_cgroup_limit(&memberships, |file| std::fs::read_to_string(file).ok())
}

/// Returns the lowest limit of the cgroup and its ancestors. In a container, only the root cgroup
/// may be visible.
fn find_lowest_cgroup_limit(
    memberships: &str,
    read: impl Fn(&Path) -> Option<String>,
) -> Option<usize> {
    let mut limits = Vec::new();
    for line in memberships.lines() {
        let (mount, files, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", &["memory.max", "memory.high"][..], group),
            [_, "memory", group] => (
                "/sys/fs/cgroup/memory",
                &["memory.limit_in_bytes"][..],
                group,
            ),
            _ => continue,
        };
        for ancestor in Path::new(group.trim_start_matches('/')).ancestors() {
            for file in files {
                let text = read(&Path::new(mount).join(ancestor).join(file));
                limits.extend(text.and_then(|text| text.trim().parse::<usize>().ok()));
            }
        }
    }
    limits.into_iter().min()
}

#[test]
fn cgroup_limit_is_minimum_over_ancestors() {
    let read = |file: &Path| match file.to_str()? {
        "/sys/fs/cgroup/system.slice/memory.max" => Some("500\n".into()),
        "/sys/fs/cgroup/system.slice/flybridge.service/memory.max" => Some("max\n".into()),
        "/sys/fs/cgroup/memory/memory.limit_in_bytes" => Some("300\n".into()),
        _ => None,
    };
    assert_eq!(
        find_lowest_cgroup_limit("0::/system.slice/flybridge.service\n", read),
        Some(500)
    );
    assert_eq!(
        find_lowest_cgroup_limit("5:cpu:/a\n4:memory:/docker/abc\n", read),
        Some(300)
    );
    assert_eq!(find_lowest_cgroup_limit("0::/user.slice\n", read), None);
}
