//! What an open console costs a sender.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use hubsim_benches::load::Sender;
use hubsim_benches::report::{compare, timed};
use hubsim_benches::server::Server;
use hubsim_benches::{BATCH_EVENTS, EVENT_BYTES, Result};

const ROUNDS: usize = 31;
const BATCHES: u64 = 5120;
/// What the page asks for while it follows a hub, which is the view that reads the log.
const REFRESH: [&str; 3] = ["namespaces", "hubs/bench", "hubs/bench/events"];
/// The page refreshes every second. A round is shorter than that, so this asks ten times as often.
const PAUSE: Duration = Duration::from_millis(100);

fn main() -> Result<()> {
    compare("ingest beside ten consoles' worth of requests / alone", "M events/s", ROUNDS, || {
        Ok((ingest(true)?, ingest(false)?))
    })
}

fn ingest(watched: bool) -> Result<f64> {
    let server = Server::start(&["--hub", "bench:4"])?;
    let mut sender = Sender::open(&server.amqp(), "bench", EVENT_BYTES, BATCH_EVENTS)?;
    let (address, (running, stopped)) = (server.amqp(), channel());
    let console = watched.then(|| std::thread::spawn(move || follow(&address, &stopped)));
    let took = timed(|| sender.send(BATCHES))?;
    drop(running);
    console.map(|console| console.join().map_err(|_| "the console's thread panicked")?).transpose()?;
    server.stop()?;
    Ok((BATCHES * BATCH_EVENTS) as f64 / took.as_secs_f64() / 1e6)
}

fn follow(address: &str, stopped: &Receiver<()>) -> Result<()> {
    while stopped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
        for path in REFRESH {
            let (mut socket, mut answer) = (TcpStream::connect(address)?, String::new());
            socket.write_all(format!("GET /api/v1/{path} HTTP/1.0\r\n\r\n").as_bytes())?;
            socket.read_to_string(&mut answer)?;
            if answer.get(9..12) != Some("200") {
                return Err(answer.into());
            }
        }
    }
    Ok(())
}
