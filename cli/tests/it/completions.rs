use std::process::Command;

#[test]
fn every_shell_is_told_of_commands_and_flags() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let done = Command::new(env!("CARGO_BIN_EXE_hubsim")).args(["completions", shell]).output().unwrap();
        let script = String::from_utf8(done.stdout).unwrap();
        assert!(
            done.status.success() && script.contains("failover") && script.contains("amqps-port"),
            "{shell}"
        );
    }
}
