//! The emulator from outside: through its sockets and its `Admin`.
