//! The processes of one command, as one thing to signal.

pub use platform::Group;

#[cfg(unix)]
mod platform {
    use std::io;
    use std::os::unix::process::CommandExt;
    use std::process::Stdio;

    use rustix::process::{Pid, Signal, kill_process, kill_process_group};
    use tokio::process::{Child, Command};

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

/// Elsewhere only the command's own process is ended.
#[cfg(not(unix))]
mod platform {
    use std::io;

    use tokio::process::{Child, Command};

    pub struct Group;

    impl Group {
        pub fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
            Ok((command.spawn()?, Self))
        }

        pub fn is_empty(&self) -> bool {
            true
        }

        pub fn terminate(&self) {}

        pub fn kill(&mut self) {}
    }
}
