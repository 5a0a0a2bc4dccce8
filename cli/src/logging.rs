//! The log, on standard error. A thread of its own writes it, so that a reader who stops holds up nothing.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant, SystemTime};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::failure::Failure;
use crate::output::count;

const MAX_WAITING: usize = 4096;
/// A line is written once in this time, and then with the number of its repeats.
const FOLD: Duration = Duration::from_secs(5);
const LAST_WORDS: Duration = Duration::from_millis(500);

static DROPPED: AtomicU64 = AtomicU64::new(0);

enum Message {
    Line(SystemTime, Vec<u8>),
    /// The sender is dropped once all before it is written.
    End(mpsc::Sender<()>),
}

/// Dropping it writes what is waiting, if anyone reads.
pub struct Log(SyncSender<Message>);

impl Drop for Log {
    fn drop(&mut self) {
        let (end, ended) = mpsc::channel();
        let queue = self.0.clone();
        std::thread::spawn(move || queue.send(Message::End(end)).is_ok());
        let _ = ended.recv_timeout(LAST_WORDS);
    }
}

/// Takes a whole line with each write.
#[derive(Clone)]
struct Lines(SyncSender<Message>);

impl Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.0.try_send(Message::Line(SystemTime::now(), line.trim_ascii_end().into())).is_err() {
            DROPPED.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A bare level applies to hubsim alone, since some libraries log whole frames, tokens included.
pub fn start(level: &str) -> Result<Log, Failure> {
    let level: LevelFilter = level.parse().map_err(|_| {
        Failure::usage(format!("'{level}' is not a log level: use off, error, warn, info or debug"))
    })?;
    let (queue, waiting) = mpsc::sync_channel(MAX_WAITING);
    std::thread::Builder::new().name("hubsim-log".into()).spawn(move || write_all(&waiting))?;
    let lines = Lines(queue.clone());
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(move || lines.clone())
        .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .with_target(false)
        .without_time()
        .log_internal_errors(false);
    tracing_subscriber::registry().with(Targets::new().with_target("hubsim", level)).with(layer).init();
    Ok(Log(queue))
}

fn write_line(time: SystemTime, text: &[u8], remark: &str) {
    let time = format!("{} ", humantime::format_rfc3339_micros(time));
    let _ = io::stderr().write_all(&[time.as_bytes(), text, remark.as_bytes(), b"\n"].concat());
}

fn write_all(waiting: &Receiver<Message>) {
    loop {
        let (mut repeats, until) = (BTreeMap::<Vec<u8>, u64>::new(), Instant::now() + FOLD);
        let last = loop {
            match waiting.recv_timeout(until.saturating_duration_since(Instant::now())) {
                Ok(Message::Line(time, text)) => match repeats.get_mut(&text) {
                    Some(repeats) => *repeats += 1,
                    None => {
                        write_line(time, &text, "");
                        repeats.insert(text, 0);
                    }
                },
                other => break other,
            }
            if repeats.len() >= MAX_WAITING || Instant::now() >= until {
                break Err(RecvTimeoutError::Timeout);
            }
        };
        for (text, repeats) in repeats.into_iter().filter(|(_, repeats)| *repeats > 0) {
            write_line(SystemTime::now(), &text, &format!(" ({})", count(repeats, "more time")));
        }
        if let dropped @ 1.. = DROPPED.swap(0, Ordering::Relaxed) {
            let remark = format!("{} left out, since the log was not read in time", count(dropped, "line"));
            write_line(SystemTime::now(), b" WARN ", &remark);
        }
        match last {
            Ok(Message::End(end)) => return drop(end),
            Err(RecvTimeoutError::Disconnected) => return,
            _ => {}
        }
    }
}
