use std::io::Write;
use std::path::Path;
use std::process::Command;

use hubsim_client::{BlobStore, Producer};
use hubsim_emulator::{Auth, Emulator, Promotion};
use testcontainers::runners::AsyncRunner;
use tokio::net::{TcpListener, TcpStream};

use super::*;

fn image() -> Hubsim {
    Hubsim::default().hub("orders", 2).regions(["east", "west"]).strict("admin", "secret")
}

async fn send_and_fail_over(hubsim: &Running) {
    BlobStore::new(hubsim.blob_connection_string(), "checkpoints").unwrap().create_container().await.unwrap();
    let producer = Producer::connect(hubsim.connection_string(), "orders").await.unwrap();
    hubsim.admin().pause_replication().await.unwrap();
    producer.send("only in east").await.unwrap();
    assert_eq!(hubsim.admin().failover("west", Promotion::Forced).await.unwrap().lost_events(), 1);
}

fn why_no_container() -> Option<&'static str> {
    let home = std::env::home_dir().unwrap_or_default();
    let sockets = [Path::new("/var/run/docker.sock"), &home.join(".docker/run/docker.sock")];
    if !cfg!(windows)
        && std::env::var_os("DOCKER_HOST").is_none()
        && !sockets.iter().any(|path| path.exists())
    {
        return Some("there is no Docker engine");
    }
    let inspected = Command::new("docker").args(["image", "inspect", "hubsim:latest"]).output();
    (!inspected.is_ok_and(|done| done.status.success())).then_some("no Docker engine has the image 'hubsim'")
}

#[tokio::test]
async fn a_container_gives_connection_strings_and_an_admin() {
    if let Some(why) = why_no_container() {
        assert!(std::env::var_os("HUBSIM_REQUIRE_DOCKER").is_none(), "{why}");
        // Not by `eprintln!`, which the test runner would swallow.
        return writeln!(std::io::stderr(), "SKIPPED the container test: {why}").unwrap();
    }
    let container = image().start().await.unwrap();
    send_and_fail_over(&Running::of(&container).await.unwrap()).await;
}

#[tokio::test]
async fn everything_is_reached_through_the_one_mapped_port() {
    let builder = Emulator::builder().hub("orders", 2).regions(["east", "west"]);
    let emulator = builder.auth(Auth::Strict).key(Key::new("admin", "secret")).start().await.unwrap();
    let (mapped, inside) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), emulator.endpoints().amqp.clone());
    let address = mapped.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = mapped.accept().await {
            let mut server = TcpStream::connect(inside.as_ref().unwrap()).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
    });

    let hubsim = Running::at(&address.to_string(), &image()).await.unwrap();
    for text in [hubsim.connection_string(), hubsim.blob_connection_string()] {
        assert!(text.contains(&format!(":{}", address.port())), "{text}");
    }
    send_and_fail_over(&hubsim).await;
}
