//! Keeps the allocator from holding on to what requests have freed.

/// By default glibc has eight arenas a core, and each keeps about the most that its threads have
/// used. Large requests that come one after another would then add up.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code, reason = "no safe call sets these")]
pub fn keep_little() {
    use libc::{M_ARENA_MAX, M_MMAP_THRESHOLD, M_TRIM_THRESHOLD};
    let settings = [(M_ARENA_MAX, 4), (M_MMAP_THRESHOLD, 2 << 20), (M_TRIM_THRESHOLD, 4 << 20)];
    for (setting, value) in settings {
        // SAFETY: it takes no pointer, and the broker has started none of its threads yet.
        unsafe { libc::mallopt(setting, value) };
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn keep_little() {}
