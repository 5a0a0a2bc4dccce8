//! The `hubsim` binary, run as a user runs it.

mod certificates;
mod checkpoints;
mod commands;
mod completions;
mod crashes;
mod credentials;
mod limits;
mod manual;
mod misnamed;
mod process;
mod profiles;
mod refusals;
mod send_and_tail;
mod serving;
mod tiering;
mod verdicts;
