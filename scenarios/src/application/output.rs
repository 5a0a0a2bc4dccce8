//! What a command prints, as lines.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::process::Command;

use super::Screen;
use platform::Stream;

/// The oldest lines go once there are this many.
const KEPT_LINES: usize = 400;
/// Of each. It is more than a report shows, so that a secret is still whole when it is hidden.
const KEPT_CHARACTERS: usize = 8192;
/// A longer line is watched in pieces, which end where no marker or id can be split.
const LONGEST_LINE: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Line<'a> {
    /// Without colours.
    pub text: &'a str,
    /// False for the last words of a command that ended in the middle of a line.
    pub is_whole: bool,
    pub is_error: bool,
}

pub type Watcher = Box<dyn FnMut(Line<'_>) -> bool + Send>;

struct Lines {
    /// For standard output and standard error: the line that is not yet whole, or `None` once it has closed.
    partial: [Option<Vec<u8>>; 2],
    kept: VecDeque<String>,
    watch: Watcher,
}

impl Lines {
    /// No bytes means the end.
    fn feed(&mut self, stream: usize, bytes: &[u8]) {
        let Some(mut partial) = self.partial[stream].take() else { return };
        if bytes.is_empty() {
            if !partial.is_empty() {
                self.take(stream, &partial, false);
            }
            return;
        }
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            partial.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                self.take(stream, &partial, true);
                partial.clear();
            } else if partial.len() > LONGEST_LINE {
                let end = partial
                    .iter()
                    .rposition(|byte| b"{}[],;\"".contains(byte))
                    .map_or(partial.len(), |at| at + 1);
                self.take(stream, &partial[..end], true);
                partial.drain(..end);
            }
        }
        self.partial[stream] = Some(partial);
    }

    fn take(&mut self, stream: usize, bytes: &[u8], is_whole: bool) {
        let mut text = String::from_utf8_lossy(bytes);
        if text.contains('\x1b') {
            text = anstream::adapter::strip_str(&text).to_string().into();
        }
        let text = text.trim_end();
        if (self.watch)(Line { text, is_whole, is_error: stream == 1 }) {
            if self.kept.len() == KEPT_LINES {
                self.kept.pop_front();
            }
            self.kept.push_back(text.chars().take(KEPT_CHARACTERS).collect());
        }
    }
}

pub struct Output {
    lines: Arc<Mutex<Lines>>,
    streams: [Stream; 2],
}

impl Output {
    /// Takes both of the command's streams.
    pub fn connect(command: &mut Command, screen: Screen, watch: Watcher) -> io::Result<Self> {
        let lines = Lines { partial: [Some(Vec::new()), Some(Vec::new())], kept: VecDeque::new(), watch };
        let lines = Arc::new(Mutex::new(lines));
        let ((out, stdout), (err, stderr)) =
            (Stream::open(screen, 0, lines.clone())?, Stream::open(Screen::Pipe, 1, lines.clone())?);
        command.stdout(stdout).stderr(stderr);
        Ok(Self { lines, streams: [out, err] })
    }

    pub fn read(&self) {
        self.streams.iter().for_each(Stream::read);
    }

    pub fn is_closed(&self) -> bool {
        self.read();
        self.lines.lock().partial.iter().all(Option::is_none)
    }

    /// Waits a while for the streams to close, and then takes them for closed.
    pub async fn finish(&self, patience: Duration) {
        let began = Instant::now();
        while !self.is_closed() && began.elapsed() < patience {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        (0..2).for_each(|stream| self.lines.lock().feed(stream, &[]));
    }

    pub fn lines(&self) -> Vec<String> {
        self.lines.lock().kept.iter().cloned().collect()
    }
}

#[cfg(unix)]
mod platform {
    use std::os::fd::OwnedFd;
    use std::process::Stdio;

    use rustix::fs::{Mode, OFlags};
    use rustix::io::Errno;
    use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
    use rustix::termios::{OptionalActions, Winsize, tcgetattr, tcsetattr, tcsetwinsize};
    use tokio::net::unix::pipe::Receiver;
    use tokio_util::task::AbortOnDropHandle;

    use super::{Arc, Lines, Mutex, Screen, io};

    /// More than a pipe or a terminal holds, so that a command that never pauses cannot keep a reader for ever.
    const BYTES_AT_ONCE: usize = 256 << 10;
    /// So wide that no logger wraps a marker.
    const COLUMNS: u16 = 1000;

    struct Source {
        fd: Receiver,
        stream: usize,
        lines: Arc<Mutex<Lines>>,
    }

    pub struct Stream {
        source: Arc<Source>,
        _reader: AbortOnDropHandle<()>,
    }

    /// Our end, and the command's.
    fn terminal() -> io::Result<(OwnedFd, OwnedFd)> {
        #[cfg(target_os = "linux")]
        let ours = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        #[cfg(not(target_os = "linux"))]
        let ours = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
        rustix::io::fcntl_setfd(&ours, rustix::io::FdFlags::CLOEXEC)?;
        grantpt(&ours)?;
        unlockpt(&ours)?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let theirs = rustix::fs::open(ptsname(&ours, Vec::new())?, flags, Mode::empty())?;
        // Some emulators of processors lack this call. Lines then end as on Windows.
        if let Ok(mut settings) = tcgetattr(&theirs) {
            settings.make_raw();
            tcsetattr(&theirs, OptionalActions::Now, &settings)?;
        }
        tcsetwinsize(&theirs, Winsize { ws_row: 50, ws_col: COLUMNS, ws_xpixel: 0, ws_ypixel: 0 })?;
        Ok((ours, theirs))
    }

    impl Source {
        /// Returns whether there may be more, or `None` once it has closed.
        fn read(&self) -> Option<bool> {
            // Held throughout, so that nobody takes the stream for read while another has bytes of it in hand.
            let (mut lines, mut bytes, mut total) = (self.lines.lock(), [0; 8192], 0);
            while total < BYTES_AT_ONCE {
                match rustix::io::read(&self.fd, &mut bytes) {
                    Err(Errno::AGAIN) => return Some(false),
                    Err(Errno::INTR) => {}
                    // A terminal that nobody holds any more answers with an error.
                    Ok(0) | Err(_) => {
                        lines.feed(self.stream, &[]);
                        return None;
                    }
                    Ok(count) => {
                        lines.feed(self.stream, &bytes[..count]);
                        total += count;
                    }
                }
            }
            Some(true)
        }

        async fn follow(self: Arc<Self>) {
            while self.fd.readable().await.is_ok() {
                let read = self.fd.try_io(|| match self.read() {
                    Some(false) => Err(io::ErrorKind::WouldBlock.into()),
                    more => Ok(more),
                });
                if let Ok(None) = read {
                    return;
                }
                tokio::task::yield_now().await;
            }
        }
    }

    impl Stream {
        pub(super) fn open(
            screen: Screen,
            stream: usize,
            lines: Arc<Mutex<Lines>>,
        ) -> io::Result<(Self, Stdio)> {
            let (ours, theirs) = match screen {
                Screen::Terminal => terminal()
                    .map_err(|why| io::Error::other(format!("no terminal could be opened: {why}")))?,
                Screen::Pipe => io::pipe().map(|(ours, theirs)| (ours.into(), theirs.into()))?,
            };
            rustix::io::ioctl_fionbio(&ours, true)?;
            let source = Arc::new(Source { fd: Receiver::from_owned_fd_unchecked(ours)?, stream, lines });
            let reader = AbortOnDropHandle::new(tokio::spawn(source.clone().follow()));
            Ok((Self { source, _reader: reader }, theirs.into()))
        }

        pub fn read(&self) {
            self.source.read();
        }
    }
}

/// Elsewhere there is no terminal, and a thread reads each pipe as fast as it can.
#[cfg(not(unix))]
mod platform {
    use std::io::Read;
    use std::process::Stdio;

    use super::{Arc, Lines, Mutex, Screen, io};

    pub struct Stream;

    impl Stream {
        pub(super) fn open(_: Screen, stream: usize, lines: Arc<Mutex<Lines>>) -> io::Result<(Self, Stdio)> {
            let (mut ours, theirs) = io::pipe()?;
            std::thread::spawn(move || {
                let mut bytes = [0; 8192];
                while let Ok(count @ 1..) = ours.read(&mut bytes) {
                    lines.lock().feed(stream, &bytes[..count]);
                }
                lines.lock().feed(stream, &[]);
            });
            Ok((Self, theirs.into()))
        }

        pub fn read(&self) {}
    }
}
