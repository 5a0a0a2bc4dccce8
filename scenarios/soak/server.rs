//! The binary under test: one data directory and one set of ports, across any number of processes.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use hubsim_emulator::Endpoints;
use rand::RngExt;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::watch;

use crate::Result;

pub const REGIONS: [&str; 2] = ["east", "west"];
pub const ACCOUNTS: [&str; 2] = ["one", "two"];
/// Small, so that most of what is retained is only in the remote tier, and the cache fills at once.
const TIER_LIMITS: [&str; 3] =
    ["--tier-chunk-size=256KiB", "--tier-local-size=4MiB", "--tier-cache-size=2MiB"];
const START_PATIENCE: Duration = Duration::from_secs(120);

pub struct Server {
    command: Command,
    process: Child,
    pid: watch::Sender<Option<u32>>,
    pub log: PathBuf,
}

/// From below the range that the system hands out, so that nothing is given one while the emulator is down.
fn free_ports() -> impl Iterator<Item = u16> {
    let first = rand::rng().random_range(20_000..30_000);
    (first..32_000).filter(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok())
}

impl Server {
    pub async fn start(binary: &Path, directory: &Path) -> Result<(Self, Endpoints)> {
        let (log, mut command) = (directory.join("hubsim.log"), Command::new(binary));
        command.env_clear().args(["--json", "--bind=127.0.0.1", "--amqps-port=off"]).args(TIER_LIMITS);
        command.arg("--data").arg(directory.join("data")).args(["--regions", &REGIONS.join(",")]);
        for (listener, port) in ["amqp", "http", "kafka", "blob"].into_iter().zip(free_ports()) {
            command.arg(format!("--{listener}-port={port}"));
        }
        for account in ACCOUNTS {
            command.arg(format!("--tier={account}=dir:{}", directory.join("tier").join(account).display()));
        }
        command.stdout(Stdio::piped()).stderr(File::create(&log)?).kill_on_drop(true);
        let process = command.spawn().map_err(|error| format!("cannot run {}: {error}", binary.display()))?;
        let mut server = Self { command, process, pid: watch::Sender::new(None), log };
        let endpoints = server.ready().await?;
        Ok((server, endpoints))
    }

    /// `None` while it is down or starting.
    pub fn pid(&self) -> watch::Receiver<Option<u32>> {
        self.pid.subscribe()
    }

    pub fn spawn(&mut self) -> Result<()> {
        self.process = self.command.spawn()?;
        Ok(())
    }

    pub async fn ready(&mut self) -> Result<Endpoints> {
        let (output, mut line) = (self.process.stdout.as_mut().ok_or("it has no output")?, String::new());
        let _ = tokio::time::timeout(START_PATIENCE, BufReader::new(output).read_line(&mut line)).await;
        let endpoints = serde_json::from_str(&line).map_err(|_| self.blame("did not start"))?;
        self.pid.send_replace(self.process.id());
        Ok(endpoints)
    }

    pub fn require_running(&mut self) -> Result<()> {
        match self.process.try_wait()? {
            Some(status) => Err(self.blame(&format!("ended by itself, with {status}")).into()),
            None => Ok(()),
        }
    }

    pub async fn kill(&mut self) -> Result<()> {
        self.require_running()?;
        self.pid.send_replace(None);
        Ok(self.process.kill().await?)
    }

    fn blame(&self, what: &str) -> String {
        let log = std::fs::read_to_string(&self.log).unwrap_or_default();
        format!("the emulator {what}; its log ends: {}", log.lines().next_back().unwrap_or_default())
    }
}
