//! The `hubsim` binary, run as a user runs it.

mod certificates;
mod credentials;
mod limits;
mod send_and_tail;
