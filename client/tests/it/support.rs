use std::time::Duration;

/// Generous, since the machine may be busy. No passing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let poll = async {
        loop {
            if let Some(found) = probe().await {
                return found;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, poll).await.unwrap_or_else(|_| panic!("timed out waiting until {what}"))
}
