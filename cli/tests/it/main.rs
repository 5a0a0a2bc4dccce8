//! The `hubsim` binary, run as a user runs it.

mod send_and_tail;
