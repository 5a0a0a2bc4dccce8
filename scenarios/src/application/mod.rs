//! Runs a user's command in a process group of its own. No member of the group outlives this process.

mod misnamed;
mod secrets;
mod variables;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinSet;

pub(crate) use misnamed::{Misnamed, Name};
pub(crate) use secrets::Secrets;
pub(crate) use variables::{Variables, check_variable, expand};

/// Longer lines are kept in pieces of this size.
const LINE_LIMIT: u64 = 2048;
/// The oldest lines go once there are this many.
const KEPT_LINES: usize = 400;
/// A process that left the group can hold the pipes open for ever.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// The program and arguments that run one line in the platform's shell.
pub(crate) fn shell(line: &str) -> Vec<OsString> {
    let [shell, flag] = if cfg!(windows) { ["cmd", "/C"] } else { ["sh", "-c"] };
    vec![shell.into(), flag.into(), line.into()]
}

/// Sees each line of output as it comes, and says whether to keep it.
type Watcher = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// A running command. Dropping it kills its whole group.
pub(crate) struct Application {
    child: Child,
    group: group::Group,
    lines: Arc<Mutex<VecDeque<String>>>,
    readers: JoinSet<()>,
}

impl Application {
    /// `command` is a program and its arguments. `watch` sees every line of both streams, and returns
    /// whether [`Self::output`] should keep it.
    pub(crate) fn start(
        command: &[OsString],
        variables: &[(String, String)],
        watch: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let (program, arguments) = command
            .split_first()
            .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, "the command is empty"))?;
        let mut command = Command::new(program);
        // Python holds back what it prints to a pipe, and a killed process would take that with it.
        command.args(arguments).env("PYTHONUNBUFFERED", "1").envs(variables.iter().cloned());
        // Standard input stays open, since many samples run until a key is pressed.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let (mut child, group) = group::Group::spawn(&mut command).map_err(|error| {
            let is_a_line = arguments.is_empty() && program.to_string_lossy().contains(' ');
            let hint =
                if is_a_line { "; if that is a program and its arguments, leave out the quotes" } else { "" };
            io::Error::new(
                error.kind(),
                format!("`{}` could not be started: {error}{hint}", program.display()),
            )
        })?;

        let (lines, watch) = (Arc::default(), Arc::new(watch) as Watcher);
        let mut readers = JoinSet::new();
        child.stdout.take().map(|out| readers.spawn(keep_lines(out, Arc::clone(&lines), watch.clone())));
        child.stderr.take().map(|err| readers.spawn(keep_lines(err, Arc::clone(&lines), watch)));
        Ok(Self { child, group, lines, readers })
    }

    /// The command's process id, while it runs.
    pub(crate) fn id(&self) -> Option<u32> {
        self.child.id()
    }

    /// How the command ended, if it has.
    pub(crate) fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Its most recent lines, from both streams.
    pub(crate) fn output(&self) -> Vec<String> {
        self.lines.lock().iter().cloned().collect()
    }

    /// Asks the group to end, and kills what is left after `grace`. Returns whether asking was enough.
    pub(crate) async fn stop(&mut self, grace: Duration) -> bool {
        self.group.terminate();
        // A wrapper such as a shell ends before the program in it, which holds the pipes until it is done.
        let ended = async {
            let _ = self.child.wait().await;
            while self.readers.join_next().await.is_some() {}
        };
        let grace = if cfg!(unix) { grace } else { Duration::ZERO };
        let in_time = tokio::time::timeout(grace, ended).await.is_ok();
        self.kill().await;
        in_time
    }

    /// Kills the group, and returns once its output is all read.
    pub(crate) async fn kill(&mut self) {
        self.group.kill();
        let _ = self.child.kill().await;
        let drained = async { while self.readers.join_next().await.is_some() {} };
        let _ = tokio::time::timeout(LAST_WORDS, drained).await;
    }
}

async fn keep_lines(stream: impl AsyncRead + Unpin, lines: Arc<Mutex<VecDeque<String>>>, watch: Watcher) {
    let (mut stream, mut bytes) = (BufReader::new(stream), Vec::new());
    while (&mut stream).take(LINE_LIMIT).read_until(b'\n', &mut bytes).await.is_ok_and(|read| read > 0) {
        let line = String::from_utf8_lossy(&bytes);
        let line = line.trim_end();
        if watch(line) {
            let mut lines = lines.lock();
            if lines.len() == KEPT_LINES {
                lines.pop_front();
            }
            lines.push_back(line.into());
        }
        bytes.clear();
    }
}

#[cfg(unix)]
mod group {
    use std::os::unix::process::CommandExt;

    use rustix::process::{Pid, Signal, kill_process_group};

    use super::{Child, Command, Stdio, io};

    /// A process group, led by a shell that kills it when its input closes. So the group ends even if this
    /// process is killed outright, and its id cannot pass to a stranger while we may still signal it.
    pub struct Group(Option<std::process::Child>);

    impl Group {
        pub fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
            let mut leader = std::process::Command::new("/bin/sh");
            leader.args(["-c", "trap '' TERM; read _; kill -s KILL 0"]).process_group(0);
            let leader = leader.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
            let leader = leader.map_err(|error| io::Error::other(format!("/bin/sh is needed: {error}")))?;
            command.process_group(Pid::from_child(&leader).as_raw_nonzero().get());
            let group = Self(Some(leader));
            Ok((command.spawn()?, group))
        }

        pub fn terminate(&self) {
            self.signal(Signal::TERM);
        }

        pub fn kill(&mut self) {
            self.signal(Signal::KILL);
            let _ = self.0.take().map(|mut leader| leader.wait());
        }

        fn signal(&self, signal: Signal) {
            let _ = self.0.as_ref().map(|leader| kill_process_group(Pid::from_child(leader), signal));
        }
    }

    impl Drop for Group {
        fn drop(&mut self) {
            self.kill();
        }
    }
}

/// Elsewhere only the command's own process is ended.
#[cfg(not(unix))]
mod group {
    use super::{Child, Command, io};

    pub struct Group;

    impl Group {
        pub fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
            Ok((command.spawn()?, Self))
        }

        pub fn terminate(&self) {}

        pub fn kill(&mut self) {}
    }
}

#[cfg(all(test, unix))]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    /// Starts a script and waits for its first line.
    async fn started(script: &str) -> (Application, mpsc::UnboundedReceiver<String>) {
        let (sender, mut lines) = mpsc::unbounded_channel();
        let variables = Variables { hub: "orders".into(), ..Variables::default() }.pairs();
        let watch = move |line: &str| sender.send(line.to_owned()).is_ok();
        let application = Application::start(&shell(script), &variables, watch).unwrap();
        lines.recv().await.unwrap();
        (application, lines)
    }

    #[tokio::test]
    async fn a_stopped_command_has_time_to_finish() {
        let script = "trap 'echo bye >&2; exit' TERM; echo $EVENTHUB_NAME; while :; do sleep 1 & wait; done";
        let (mut application, _lines) = started(script).await;
        assert!(application.exit_status().is_none());
        assert!(application.stop(Duration::from_secs(60)).await);
        assert_eq!(application.output(), ["orders", "bye"]);
    }

    #[tokio::test]
    async fn children_that_ignore_the_request_are_killed() {
        let (mut application, mut lines) = started("trap '' TERM; sleep 600 & echo up; wait").await;
        assert!(!application.stop(Duration::from_millis(50)).await);
        // The watcher is dropped only when no process holds the pipes any more.
        assert_eq!(tokio::time::timeout(Duration::from_secs(60), lines.recv()).await, Ok(None));
    }

    #[tokio::test]
    async fn only_the_last_lines_are_kept() {
        let (mut application, mut lines) = started("seq 1000").await;
        while lines.recv().await.is_some() {}
        application.kill().await;
        assert_eq!(
            (application.output().len(), application.output().pop()),
            (KEPT_LINES, Some("1000".into()))
        );
    }

    #[tokio::test]
    async fn a_missing_program_is_named() {
        let error = Application::start(&["no-such-program".into()], &[], |_| true).err().unwrap();
        assert!(error.to_string().starts_with("`no-such-program` could not be started"));
        let error = Application::start(&["python app.py".into()], &[], |_| true).err().unwrap();
        assert!(error.to_string().ends_with("leave out the quotes"), "{error}");
    }
}
