//! A RabbitMQ node of our own, on loopback, with streams to send to.

use std::fs::File;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::json;
use tempfile::TempDir;

use crate::Result;
use crate::load::Sender;

const BOOT: Duration = Duration::from_secs(120);
/// Spinning schedulers would be charged to it as CPU time.
const RUNTIME_FLAGS: &str = "-noinput +sbwt none +sbwtdcpu none +sbwtdio none";
/// Its documented settings for AMQP 1.0 throughput, far above their defaults, so that flow control does not
/// keep it from batching its writes and reads.
const TUNING: &str =
    "[{rabbit, [{max_link_credit, 16384}, {max_incoming_window, 16384}, {max_queue_credit, 4096}]}].";

/// Killed when dropped.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// It is killed, and its data deleted, when dropped.
pub struct RabbitMq {
    node: Process,
    /// Erlang's name server. The node would otherwise start one that stays behind.
    _names: Process,
    port: u16,
    home: TempDir,
}

/// The address of one of the streams.
pub fn stream(index: usize) -> String {
    format!("/queues/bench{index}")
}

impl RabbitMq {
    /// Starts `rabbitmq-server` from `PATH`, and returns once it has accepted a send to the first stream.
    pub fn start(streams: usize) -> Result<Self> {
        let home = tempfile::tempdir()?;
        let listeners =
            (0..3).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<std::io::Result<Vec<_>>>()?;
        let ports = listeners.into_iter().map(|listener| Ok(listener.local_addr()?.port()));
        let [port, names_port, node_port] = ports.collect::<Result<Vec<_>>>()?[..] else { unreachable!() };
        configure(&home, port, streams)?;

        let missing = |error| format!("RabbitMQ 4 must be on PATH, as rabbitmq-server and epmd: {error}");
        let names =
            Command::new("epmd").args(["-address", "127.0.0.1", "-port", &names_port.to_string()]).spawn();
        let names = Process(names.map_err(missing)?);
        let (log, mut command) = (File::create(home.path().join("output"))?, Command::new("rabbitmq-server"));
        for (variable, file) in [
            ("HOME", ""),
            ("RABBITMQ_CONFIG_FILE", "rabbitmq.conf"),
            ("RABBITMQ_ADVANCED_CONFIG_FILE", "advanced.config"),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", "plugins"),
            ("RABBITMQ_MNESIA_BASE", "data"),
            ("RABBITMQ_LOG_BASE", "log"),
        ] {
            command.env(variable, home.path().join(file));
        }
        command.env("ERL_EPMD_ADDRESS", "127.0.0.1");
        command.env("ERL_EPMD_PORT", names_port.to_string()).env("RABBITMQ_DIST_PORT", node_port.to_string());
        command
            .env("RABBITMQ_NODENAME", "bench@localhost")
            .env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", RUNTIME_FLAGS);
        // With this, its script becomes the node instead of starting it, so the process id is the node's.
        command.env("RABBITMQ_ALLOW_INPUT", "true").stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let mut server = Self { node: Process(command.spawn().map_err(missing)?), _names: names, port, home };
        server.first_send().map(|()| server)
    }

    fn first_send(&mut self) -> Result<()> {
        let started = Instant::now();
        while let Err(error) =
            Sender::open(&self.amqp(), &stream(0), 1, 1).and_then(|mut sender| sender.send(1))
        {
            if self.node.0.try_wait()?.is_some() || started.elapsed() > BOOT {
                let output = std::fs::read_to_string(self.home.path().join("output"))?;
                return Err(format!("RabbitMQ did not take a send: {error}\n{output}").into());
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// Its AMQP port, as `host:port`.
    pub fn amqp(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// The node's process id.
    pub fn pid(&self) -> u32 {
        self.node.0.id()
    }
}

fn configure(home: &TempDir, port: u16, streams: usize) -> Result<()> {
    let stream = |index| {
        let kind = json!({ "x-queue-type": "stream" });
        json!({ "name": format!("bench{index}"), "vhost": "/", "durable": true, "auto_delete": false, "arguments": kind })
    };
    // An anonymous client is taken for `guest`.
    let definitions = json!({
        "vhosts": [{ "name": "/" }],
        "users": [{ "name": "guest", "password": "guest", "tags": [] }],
        "permissions": [{ "user": "guest", "vhost": "/", "configure": ".*", "read": ".*", "write": ".*" }],
        "queues": (0..streams).map(stream).collect::<Vec<_>>(),
    });
    let settings = format!(
        "listeners.tcp.1 = 127.0.0.1:{port}\ndistribution.listener.interface = 127.0.0.1\n\
         definitions.import_backend = local_filesystem\ndefinitions.local.path = {}\n",
        home.path().join("definitions.json").display()
    );
    for (file, text) in [
        ("rabbitmq.conf", settings),
        ("advanced.config", TUNING.into()),
        ("plugins", "[].".into()),
        ("definitions.json", definitions.to_string()),
    ] {
        std::fs::write(home.path().join(file), text)?;
    }
    Ok(())
}
