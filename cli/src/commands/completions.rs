//! `hubsim completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::failure::Failure;
use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    /// The shell that will read the script
    shell: Shell,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    // Not straight to standard output, where the generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::arguments::Cli::command(), "hubsim", &mut script);
    print(String::from_utf8_lossy(&script))
}
