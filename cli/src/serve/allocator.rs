//! Has the allocator give large blocks back to the system.

/// By default glibc keeps up to 64 MiB that have been freed in each of its arenas, of which it has
/// eight a core. Large requests that come one after another would then add up, on their threads.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code, reason = "no safe call sets this")]
pub fn return_large_blocks() {
    for (setting, bytes) in [(libc::M_MMAP_THRESHOLD, 2 << 20), (libc::M_TRIM_THRESHOLD, 4 << 20)] {
        // SAFETY: it takes no pointer, and changes the setting under the allocator's own lock.
        unsafe { libc::mallopt(setting, bytes) };
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn return_large_blocks() {}
