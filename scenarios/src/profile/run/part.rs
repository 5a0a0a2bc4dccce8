//! Starts one part of a run as a process, on chosen cores, and talks to it.

use std::ffi::OsString;
use std::io;
use std::process::Stdio;
use std::time::Duration;

pub(in crate::profile) use cores::available_cores;
pub(super) use cores::pinned;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use super::{ProfileError, Result};
use crate::profile::worker::protocol::{Job, Order, Status};

/// Long enough for a client to use up its retries in connecting.
const ANSWER: Duration = Duration::from_secs(300);
/// The emulator deletes its events before it ends.
const FAREWELL: Duration = Duration::from_secs(30);

/// Dropping it closes its input, which ends it.
pub(super) struct Part {
    pub name: String,
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Part {
    /// Returns it once it is connected, with its first answer.
    pub async fn start<T: DeserializeOwned>(
        name: String,
        program: &[OsString],
        cores: Option<&[usize]>,
        job: Job,
    ) -> Result<(Self, T)> {
        let (program, arguments) = program.split_first().ok_or(ProfileError::from("there is no program"))?;
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        // Out of Ctrl-C's reach, so that it ends in good order when its input closes.
        #[cfg(unix)]
        command.process_group(0);
        let mut child = pinned(cores, || command.spawn()).map_err(ProfileError::of(&name))?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (input, output) = pipes.expect("both were asked for as pipes");
        let mut part = Self { name, child, input, output: BufReader::new(output) };
        let answer = part.ask(job).await?;
        Ok((part, answer))
    }

    pub fn id(&self) -> Option<u32> {
        self.child.id()
    }

    pub async fn order(&mut self, order: Order) -> Result<Status> {
        self.ask(order).await
    }

    pub async fn ask<T: DeserializeOwned>(&mut self, question: impl Serialize) -> Result<T> {
        let exchange = async {
            self.input.write_all((serde_json::to_string(&question)? + "\n").as_bytes()).await?;
            let mut line = String::new();
            self.output.read_line(&mut line).await?;
            io::Result::Ok(serde_json::from_str::<Result<T, String>>(&line)?)
        };
        let answer = match tokio::time::timeout(ANSWER, exchange).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(error)) => match tokio::time::timeout(Duration::from_secs(1), self.child.wait()).await {
                Ok(Ok(status)) => Err(format!("its process ended ({status})")),
                _ => Err(error.to_string()),
            },
            Err(_) => Err("its process has stopped answering".into()),
        };
        answer.map_err(ProfileError::of(&self.name))
    }

    pub async fn stop(self) {
        let Self { mut child, input, .. } = self;
        drop(input);
        if tokio::time::timeout(FAREWELL, child.wait()).await.is_err() {
            let _ = child.kill().await;
        }
    }
}

#[cfg(target_os = "linux")]
mod cores {
    use std::io;

    use affinity::{get_thread_affinity, set_thread_affinity};

    /// A container's quota can allow fewer cores than may be chosen from.
    pub fn available_cores() -> Vec<usize> {
        let count = std::thread::available_parallelism().map_or(1, usize::from);
        let allowed = get_thread_affinity().unwrap_or_else(|_| (0..count).collect());
        allowed.into_iter().take(count).collect()
    }

    /// A new process inherits the cores of the thread that starts it.
    pub fn pinned<T>(cores: Option<&[usize]>, start: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let Some(cores) = cores else { return start() };
        let failed = |error| io::Error::other(format!("its cores cannot be chosen: {error}"));
        let before = get_thread_affinity().map_err(failed)?;
        set_thread_affinity(cores).map_err(failed)?;
        let started = start();
        set_thread_affinity(before).map_err(failed)?;
        started
    }
}

/// A profile that sets `cores` is refused here before it starts.
#[cfg(not(target_os = "linux"))]
mod cores {
    pub fn available_cores() -> Vec<usize> {
        (0..std::thread::available_parallelism().map_or(1, usize::from)).collect()
    }

    pub fn pinned<T>(_: Option<&[usize]>, start: impl FnOnce() -> std::io::Result<T>) -> std::io::Result<T> {
        start()
    }
}
