//! A relay that holds every byte back for a while, as distance does. It does not limit bandwidth.
//!
//! It uses threads, because the runtime's timers count whole milliseconds and a round trip is often about one.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

const READ_BYTES: usize = 256 << 10;
/// Reads on their way in one direction. When there are this many, the sender is held back, as by a full window.
const IN_FLIGHT: usize = 4096;

/// Returns a loopback port that leads to `target`, with `delay` in each direction.
pub(super) fn delay(target: String, delay: Duration) -> io::Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = listener.local_addr()?.port();
    thread::Builder::new().spawn(move || {
        for client in listener.incoming() {
            // The client sees its connection close, and tries again or says so.
            let _ = client.and_then(|client| {
                let server = TcpStream::connect(&target)?;
                relay(client.try_clone()?, server.try_clone()?, delay)?;
                relay(server, client, delay)
            });
        }
    })?;
    Ok(port)
}

fn relay(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, in_flight) = mpsc::sync_channel::<(Instant, Vec<u8>)>(IN_FLIGHT);
    thread::Builder::new().spawn(move || {
        let mut buffer = vec![0; READ_BYTES];
        while let Ok(read @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + delay, buffer[..read].to_vec())).is_ok()
        {}
    })?;
    thread::Builder::new().spawn(move || {
        let _ = in_flight.into_iter().try_for_each(|(arrival, bytes)| {
            thread::sleep(arrival.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        });
        let _ = to.shutdown(Shutdown::Both);
    })?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_come_back_whole_and_no_sooner_than_the_round_trip() {
        let echo = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = delay(echo.local_addr().unwrap().to_string(), Duration::from_millis(40)).unwrap();
        thread::spawn(move || {
            let (socket, _) = echo.accept().unwrap();
            io::copy(&mut &socket, &mut &socket)
        });
        let mut client = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        let sent: Vec<u8> = (0..1_000_000_u32).map(|index| (index % 251) as u8).collect();
        let (start, mut received) = (Instant::now(), vec![0; sent.len()]);
        client.write_all(&sent).unwrap();
        client.read_exact(&mut received[..1]).unwrap();
        assert!(start.elapsed() >= Duration::from_millis(80));
        client.read_exact(&mut received[1..]).unwrap();
        assert!(sent == received);
    }
}
