//! The `hubsim` binary, run as a user runs it.
