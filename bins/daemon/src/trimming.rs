//! glibc's allocator keeps what is freed in the middle of a heap, so a program would stay at its peak.

use std::time::Duration;

const PERIOD: Duration = Duration::from_secs(15);

/// Larger blocks get their own mappings, and a heap returns its end once so much of it is free. It is above the
/// size of a detector's table and of a frame, which come and go too often for that.
const LARGE: libc::c_int = 2 << 20;

/// Stops glibc from raising those two thresholds, up to 32 and 64 MiB, after a large block is freed. Each
/// thread's heap would keep that much at its end, where trimming does not reach.
#[allow(unsafe_code, reason = "no safe interface has this call")]
pub fn fix_thresholds() {
    for threshold in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
        // SAFETY: it takes no pointer. It is called before the program starts any thread that allocates.
        unsafe { libc::mallopt(threshold, LARGE) };
    }
}

/// Periodically returns free pages to the system. Never returns.
#[allow(unsafe_code, reason = "no safe interface has this call")]
pub async fn keep_trimming() {
    loop {
        tokio::time::sleep(PERIOD).await;
        // SAFETY: it takes no pointer, touches only free memory, and may be called from any thread.
        _ = tokio::task::spawn_blocking(|| unsafe { libc::malloc_trim(0) }).await;
    }
}
