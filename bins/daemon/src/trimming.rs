//! glibc's allocator keeps what is freed in the middle of a heap, so a program would stay at its peak.

use std::time::Duration;

const PERIOD: Duration = Duration::from_secs(15);

/// Periodically returns free pages to the system. Never returns.
#[allow(unsafe_code, reason = "no safe interface has this call")]
pub async fn keep_trimming() {
    loop {
        tokio::time::sleep(PERIOD).await;
        // SAFETY: it takes no pointer, touches only free memory, and may be called from any thread.
        _ = tokio::task::spawn_blocking(|| unsafe { libc::malloc_trim(0) }).await;
    }
}
