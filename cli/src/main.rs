//! The `hubsim` command. It parses arguments and prints results; the libraries do the work.
//!
//! Results go to standard output, and logs and progress to standard error.

mod arguments;
mod commands;
mod failure;
mod logging;
mod output;
mod signals;

use std::process::ExitCode;

use failure::Failure;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}

fn run() -> Result<(), Failure> {
    let (command, common) = arguments::parse();
    let _log = logging::start(common.log.as_deref().unwrap_or(command.default_log_level()))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command.run(&common));
    // A read of standard input, or a write that nobody reads, must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
