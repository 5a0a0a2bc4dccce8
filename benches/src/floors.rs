//! The least work that could do each job, on this machine at this moment.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use crate::Result;
use crate::wire::READ_BYTES;

/// Times `count` writes of `block` through loopback TCP, until the other end has passed all of it to `sink`.
fn through_a_socket(block: &[u8], count: u64, mut sink: impl Write + Send) -> Result<Duration> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut writer = TcpStream::connect(listener.local_addr()?)?;
    writer.set_nodelay(true)?;
    let (mut reader, _) = listener.accept()?;
    let started = Instant::now();
    std::thread::scope(|scope| {
        let copying = scope.spawn(|| {
            let mut buffer = vec![0; READ_BYTES];
            loop {
                match reader.read(&mut buffer)? {
                    0 => return std::io::Result::Ok(started.elapsed()),
                    read => sink.write_all(&buffer[..read])?,
                }
            }
        });
        (0..count).try_for_each(|_| writer.write_all(block))?;
        writer.shutdown(Shutdown::Write)?;
        Ok(copying.join().map_err(|_| "the floor's reader panicked")??)
    })
}

/// The floor of ingest: a bare loop that copies a socket to a file.
pub fn socket_to_file(delivery: &[u8], count: u64) -> Result<Duration> {
    through_a_socket(delivery, count, &tempfile::tempfile()?)
}

/// The floor of delivery: loopback TCP that carries `bytes` and does nothing with them.
pub fn raw_tcp(bytes: u64) -> Result<Duration> {
    through_a_socket(&vec![7; READ_BYTES], bytes / READ_BYTES as u64, std::io::sink())
}
