//! Being asked to stop.

/// Resolves on Ctrl-C or SIGTERM. The handlers are in place when this returns, not when it is first polled.
#[cfg(unix)]
pub fn stop_requested() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub fn stop_requested() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}

/// For a command with nothing to tidy. It works even while the command waits for a reader of its output.
pub fn exit_when_asked() -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let asked = {
        let _entered = runtime.enter();
        stop_requested()?
    };
    std::thread::spawn(move || {
        runtime.block_on(asked);
        std::process::exit(0)
    });
    Ok(())
}
