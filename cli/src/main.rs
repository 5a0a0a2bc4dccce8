//! The `hubsim` command.

fn main() {}
