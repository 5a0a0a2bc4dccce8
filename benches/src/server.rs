//! The real `hubsim` binary in a process of its own, and what Linux knows about that process.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use hubsim_emulator::Endpoints;

use crate::Result;

/// `HUBSIM_BIN`, or the binary that `cargo build --profile dist` makes.
pub fn binary() -> Result<PathBuf> {
    let beside = || Some(std::env::current_exe().ok()?.ancestors().nth(3)?.join("dist/hubsim"));
    let path =
        std::env::var_os("HUBSIM_BIN").map(PathBuf::from).or_else(beside).filter(|path| path.is_file());
    path.ok_or_else(|| {
        "there is no hubsim binary; run 'cargo build --profile dist' first, or set HUBSIM_BIN".into()
    })
}

/// It is killed when dropped.
pub struct Server {
    process: Child,
    /// Where it listens.
    pub endpoints: Endpoints,
}

impl Server {
    /// Serves on free ports with these flags, and returns once it is ready.
    pub fn start(flags: &[&str]) -> Result<Self> {
        Self::by(Command::new(binary()?).args(flags))
    }

    /// As [`Self::start`], for a command that ends in the binary and its flags.
    pub fn by(command: &mut Command) -> Result<Self> {
        command.args(["--json", "--ports", "auto", "--log", "error"]);
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let mut line = String::new();
        BufReader::new(process.stdout.take().ok_or("no output")?).read_line(&mut line)?;
        match serde_json::from_str(&line) {
            Ok(endpoints) => Ok(Self { process, endpoints }),
            Err(_) => Err(format!("{command:?} did not start: {}", process.wait()?).into()),
        }
    }

    /// Its AMQP port, as `host:port`.
    pub fn amqp(&self) -> String {
        self.endpoints.amqp.clone().unwrap_or_default().replace("localhost", "127.0.0.1")
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Runs a `hubsim` command against it.
    pub fn command(&self, arguments: &[&str]) -> Result<String> {
        let output =
            Command::new(binary()?).args(["--admin", &self.endpoints.http]).args(arguments).output()?;
        if output.status.success() {
            Ok(String::from_utf8(output.stdout)?)
        } else {
            Err(String::from_utf8(output.stderr)?.into())
        }
    }

    /// Stops it cleanly, with SIGTERM.
    pub fn stop(mut self) -> Result<()> {
        Command::new("sh").args(["-c", "kill -TERM \"$0\"", &self.pid().to_string()]).status()?;
        Ok(self.process.wait().map(drop)?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// A process's resident memory in megabytes: now, and at its peak.
pub fn megabytes(pid: u32) -> Result<(f64, f64)> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let field = |name| {
        let kilobytes = status
            .lines()
            .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse::<f64>().ok());
        kilobytes.map(|kilobytes| kilobytes * 1024.0 / 1e6).ok_or("no memory figure in /proc")
    };
    Ok((field("VmRSS:")?, field("VmHWM:")?))
}

/// The processor time that a process's living threads have used.
pub fn cpu_time(pid: u32) -> Result<Duration> {
    let mut nanos = 0;
    for thread in std::fs::read_dir(format!("/proc/{pid}/task"))? {
        let stat = std::fs::read_to_string(thread?.path().join("schedstat")).unwrap_or_default();
        nanos += stat.split(' ').next().and_then(|running| running.parse().ok()).unwrap_or(0);
    }
    Ok(Duration::from_nanos(nanos))
}

/// As [`cpu_time`], with threads that have ended, but only to a hundredth of a second.
pub fn total_cpu_time(pid: u32) -> Result<Duration> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let ticks = fields.skip(11).take(2).map(str::parse::<u64>).sum::<std::result::Result<u64, _>>()?;
    Ok(Duration::from_millis(10 * ticks))
}
