//! Being asked to stop.

use std::io;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
#[cfg(windows)]
use tokio::signal::windows::{CtrlBreak, CtrlC, ctrl_break, ctrl_c};

/// Once there is one, neither Ctrl-C nor SIGTERM ends the process by itself.
#[cfg(unix)]
pub struct Termination(Signal, Signal);
#[cfg(windows)]
pub struct Termination(CtrlC, CtrlBreak);

impl Termination {
    pub fn listen() -> io::Result<Self> {
        #[cfg(unix)]
        return Ok(Self(signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?));
        #[cfg(windows)]
        return Ok(Self(ctrl_c()?, ctrl_break()?));
    }

    /// Passes over Ctrl-C, which a terminal sends to this process's children too.
    pub async fn next(&mut self) {
        self.1.recv().await;
    }
}

/// Resolves on Ctrl-C or SIGTERM and, if `at_end_of_input`, when standard input closes. The handlers are in place
/// when this returns, not when it is first polled.
pub fn stop_requested(at_end_of_input: bool) -> io::Result<impl Future<Output = ()>> {
    let Termination(mut interrupt, mut terminate) = Termination::listen()?;
    // If a closed terminal ends its starter, its input closes too, and it can tidy up.
    #[cfg(unix)]
    at_end_of_input.then(|| signal(SignalKind::hangup())).transpose()?;
    Ok(async move {
        let (mut input, mut sink) = (tokio::io::stdin(), tokio::io::sink());
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = tokio::io::copy(&mut input, &mut sink), if at_end_of_input => {}
        }
    })
}

/// For a command with nothing to tidy. It works even while the command waits for a reader of its output.
pub fn exit_when_asked(at_end_of_input: bool) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let asked = {
        let _entered = runtime.enter();
        stop_requested(at_end_of_input)?
    };
    std::thread::spawn(move || {
        runtime.block_on(asked);
        std::process::exit(0)
    });
    Ok(())
}
