//! Running the binary.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

/// With none of the variables of whoever runs the tests.
pub fn hubsim() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hubsim"));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("HUBSIM_")) {
        command.env_remove(name);
    }
    command
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

pub fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { status: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

/// A serving `hubsim`. It is killed when dropped.
pub struct Serving {
    process: Child,
    /// What it printed, up to and including the ready line.
    pub banner: String,
    pub ready: Value,
    pub scratch: TempDir,
}

impl Serving {
    pub fn start(flags: &[&str]) -> Self {
        Self::by(hubsim().args(flags))
    }

    pub fn by(command: &mut Command) -> Self {
        let scratch = TempDir::new().unwrap();
        let (ready, log) = (scratch.path().join("ready.json"), scratch.path().join("log"));
        command.args(["--ports", "auto", "--ready-file"]).arg(&ready);
        let mut process =
            command.stdout(Stdio::piped()).stderr(std::fs::File::create(&log).unwrap()).spawn().unwrap();
        let (mut output, mut banner) = (BufReader::new(process.stdout.take().unwrap()), String::new());
        while !banner.contains("Emulator Service is Successfully Up!") {
            assert_ne!(
                output.read_line(&mut banner).unwrap(),
                0,
                "it did not start: {:?}",
                std::fs::read_to_string(&log)
            );
        }
        Self {
            process,
            banner,
            ready: serde_json::from_slice(&std::fs::read(ready).unwrap()).unwrap(),
            scratch,
        }
    }

    pub fn connection_string(&self) -> &str {
        self.ready["connection_string"].as_str().unwrap()
    }

    pub fn admin_url(&self) -> &str {
        self.ready["http"].as_str().unwrap()
    }

    /// Runs a command against it; `line` is split at spaces.
    pub fn run(&self, line: &str) -> Ran {
        run(hubsim().env("HUBSIM_ADMIN", self.admin_url()).args(line.split(' ')))
    }

    /// The output of a command that must succeed.
    pub fn says(&self, line: &str) -> String {
        let ran = self.run(line);
        assert_eq!(ran.status, 0, "{line}: {ran:?}");
        ran.out
    }

    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.says(&format!("{line} --json"))).unwrap()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.scratch.path().join("log")).unwrap()
    }

    pub fn terminate(&mut self) -> Option<i32> {
        terminate(&mut self.process)
    }
}

/// Sends SIGTERM, and returns the exit status.
pub fn terminate(process: &mut Child) -> Option<i32> {
    Command::new("sh").args(["-c", "kill -TERM \"$0\"", &process.id().to_string()]).status().unwrap();
    process.wait().unwrap().code()
}

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
