//! The processes of one command, as one thing to signal.

use std::ffi::OsString;
use std::io;

pub use platform::{Child, Foreground, Group, close_input};

/// `words` are a program and its arguments.
pub fn command(words: &[OsString]) -> io::Result<tokio::process::Command> {
    let empty = || io::Error::new(io::ErrorKind::InvalidInput, "the command is empty");
    words.split_first().map(|(program, arguments)| platform::command(program, arguments)).ok_or_else(empty)
}

#[cfg(unix)]
mod platform {
    use std::ffi::OsString;
    use std::io;
    use std::os::unix::process::CommandExt;
    use std::process::{ExitStatus, Stdio};

    use rustix::process::{Pid, Signal, kill_process, kill_process_group};
    pub use tokio::process::Child;
    use tokio::process::Command;

    pub fn command(program: &OsString, arguments: &[OsString]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments);
        command
    }

    pub fn close_input(child: &mut Child) {
        child.stdin = None;
    }

    /// It stays in this process's group, where it can use the terminal.
    pub struct Foreground(Child);

    impl Foreground {
        pub fn spawn(command: &mut Command) -> io::Result<Self> {
            command.spawn().map(Self)
        }

        pub async fn wait(&mut self) -> io::Result<ExitStatus> {
            self.0.wait().await
        }

        pub fn terminate(&mut self) {
            let _ =
                self.0.id().and_then(|id| Pid::from_raw(id as i32)).map(|id| kill_process(id, Signal::TERM));
        }
    }

    const FILTERS: [&str; 9] = ["cat", "tee", "grep", "sed", "awk", "gawk", "mawk", "ts", "jq"];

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

        /// Its living processes but the leader, each with whether it only copies output. `None` without `/proc`.
        fn members(&self) -> Option<Vec<(Pid, bool)>> {
            let leader = self.0.as_ref()?.id().to_string();
            let member = |entry: std::fs::DirEntry| {
                let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
                let ((id, _), (name, rest)) =
                    (stat.split_once(' ')?, stat.split_once('(')?.1.rsplit_once(") ")?);
                let [state, _parent, group, ..] = Vec::from_iter(rest.splitn(4, ' '))[..] else {
                    return None;
                };
                let is_member = group == leader && id != leader && state != "Z";
                Some((Pid::from_raw(id.parse().ok()?)?, FILTERS.contains(&name))).filter(|_| is_member)
            };
            Some(std::fs::read_dir("/proc").ok()?.flatten().filter_map(member).collect())
        }

        pub fn is_empty(&self) -> bool {
            self.members().is_some_and(|members| members.is_empty())
        }

        /// Filters are spared. They end with their input, and until then the last markers pass through them.
        pub fn terminate(&self) {
            let (filters, others): (Vec<_>, Vec<_>) =
                self.members().into_iter().flatten().partition(|(_, is_filter)| *is_filter);
            match filters.is_empty() {
                true => self.signal(Signal::TERM),
                false => others.into_iter().for_each(|(id, _)| _ = kill_process(id, Signal::TERM)),
            }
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

/// A job object holds the command and all that it starts, and ends them even if this process is killed outright.
/// Windows has no way to ask them.
#[cfg(windows)]
mod platform {
    use std::ffi::OsString;
    use std::io;
    use std::process::ExitStatus;

    use process_wrap::tokio::{ChildWrapper, CommandWrap, JobObject, KillOnDrop};
    use tokio::process::Command;

    pub fn command(program: &OsString, arguments: &[OsString]) -> Command {
        // Windows itself finds only an .exe, and not such scripts as npm.cmd.
        let mut command = Command::new(which::which(program).unwrap_or_else(|_| program.into()));
        match arguments {
            // cmd does not undo the usual quoting.
            [flag, line] if program == "cmd" && flag == "/C" => {
                command.raw_arg(format!(r#"/S /C "{}""#, line.display()))
            }
            _ => command.args(arguments),
        };
        command
    }

    pub struct Child(Box<dyn ChildWrapper>);

    pub type Foreground = Child;

    pub fn close_input(child: &mut Child) {
        *child.0.stdin() = None;
    }

    impl Child {
        pub fn spawn(command: &mut Command) -> io::Result<Self> {
            let mut command = CommandWrap::from(std::mem::replace(command, Command::new("")));
            command.wrap(KillOnDrop).wrap(JobObject).spawn().map(Self)
        }

        pub fn id(&self) -> Option<u32> {
            self.0.id()
        }

        /// As on Unix, this is about the command's own process.
        pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
            self.0.inner_mut().try_wait()
        }

        pub async fn wait(&mut self) -> io::Result<ExitStatus> {
            self.0.inner_mut().wait().await
        }

        pub fn terminate(&mut self) {
            let _ = self.0.start_kill();
        }

        /// Returns once the whole job has ended.
        pub async fn kill(&mut self) -> io::Result<()> {
            Box::into_pin(self.0.kill()).await
        }
    }

    pub struct Group;

    impl Group {
        pub fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
            Ok((Child::spawn(command)?, Self))
        }

        pub fn is_empty(&self) -> bool {
            true
        }

        pub fn terminate(&self) {}

        pub fn kill(&mut self) {}
    }
}
