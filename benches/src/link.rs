//! A network link of limited speed, on loopback.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::Result;

/// Lets a sleep that ran over be made up for.
const SLACK: Duration = Duration::from_millis(5);

/// Relays to `server` for as long as this process runs, and returns the address to use instead. All connections
/// together get at most `bytes_a_second` from the server.
pub fn limited(server: &str, bytes_a_second: f64) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (address, server) = (listener.local_addr()?.to_string(), server.to_owned());
    let free_at = Arc::new(Mutex::new(Instant::now()));
    let relay = move |client: TcpStream| {
        let (server, free_at) = (TcpStream::connect(&server)?, free_at.clone());
        let pace = move |bytes: usize| {
            let Ok(mut free_at) = free_at.lock() else { return Duration::ZERO };
            *free_at = (*free_at).max(Instant::now() - SLACK);
            *free_at += Duration::from_secs_f64(bytes as f64 / bytes_a_second);
            free_at.saturating_duration_since(Instant::now())
        };
        let (from_client, to_server) = (client.try_clone()?, server.try_clone()?);
        std::thread::spawn(move || pump(from_client, to_server, |_| Duration::ZERO));
        std::thread::spawn(move || pump(server, client, pace));
        std::io::Result::Ok(())
    };
    std::thread::spawn(move || listener.incoming().try_for_each(|client| relay(client?)));
    Ok(address)
}

fn pump(mut from: TcpStream, mut to: TcpStream, wait: impl Fn(usize) -> Duration) -> std::io::Result<()> {
    to.set_nodelay(true)?;
    let mut buffer = vec![0; 64 << 10];
    while let Ok(read @ 1..) = from.read(&mut buffer) {
        std::thread::sleep(wait(read));
        to.write_all(&buffer[..read])?;
    }
    to.shutdown(Shutdown::Write)
}
