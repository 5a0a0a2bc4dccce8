use std::fs;
use std::path::Path;

use hubsim_client::{ClientOptions, ErrorKind, Producer, RetryOptions};
use hubsim_emulator::{Emulator, StartError};

async fn send(host: &str, ca: &[u8]) -> Result<(), ErrorKind> {
    let text = format!("Endpoint=sb://{host};SharedAccessKeyName=a;SharedAccessKey=b");
    let options = ClientOptions::new(text, "eh1").unwrap().retry(RetryOptions::default().max_retries(0));
    async { Producer::open(options.trust_pem(ca)).await?.send("hello").await }
        .await
        .map_err(|error| error.kind())
}

fn ca(emulator: &Emulator) -> Vec<u8> {
    fs::read(emulator.endpoints().ca_file.as_ref().unwrap()).unwrap()
}

fn self_signed(directory: &Path, name: &str) {
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    fs::write(directory.join(format!("{name}.crt")), made.cert.pem()).unwrap();
    fs::write(directory.join(format!("{name}.key")), made.signing_key.serialize_pem()).unwrap();
}

#[tokio::test]
async fn every_port_takes_tls_by_name_and_by_address() {
    let emulator = Emulator::builder().start().await.unwrap();
    let endpoints = emulator.endpoints().clone();
    for host in [&endpoints.amqps.unwrap(), &endpoints.amqp.unwrap(), &endpoints.http.replace("http://", "")]
    {
        assert_eq!(send(host, &ca(&emulator)).await, Ok(()), "{host}");
    }
}

#[tokio::test]
async fn the_ca_outlives_a_restart_and_is_no_other_emulators() {
    let data = tempfile::tempdir().unwrap();
    let trusted = ca(&Emulator::builder().data(data.path()).start().await.unwrap());
    let again = Emulator::builder().data(data.path()).start().await.unwrap();
    assert_eq!(ca(&again), trusted);
    assert_eq!(send(again.endpoints().amqps.as_ref().unwrap(), &trusted).await, Ok(()));
    let other = Emulator::builder().start().await.unwrap();
    assert_eq!(send(other.endpoints().amqps.as_ref().unwrap(), &trusted).await, Err(ErrorKind::Tls));
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(fs::metadata(data.path().join("tls/ca-key.pem")).unwrap().permissions().mode() & 0o077, 0);
    }
}

#[tokio::test]
async fn a_data_directory_that_cannot_hold_the_ca_stops_start_up() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let error = Emulator::builder().data(file.path().join("data")).start().await.unwrap_err();
    assert!(error.to_string().contains("data cannot be written"), "{error}");
}

#[tokio::test]
async fn a_certificate_of_the_users_own_is_served_and_a_bad_one_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let file = |name: &str| directory.path().join(name);
    self_signed(directory.path(), "a");
    self_signed(directory.path(), "b");
    let emulator = Emulator::builder().tls_certificate(file("a.crt"), file("a.key")).start().await.unwrap();
    assert_eq!(emulator.endpoints().ca_file, None);
    let trusted = fs::read(file("a.crt")).unwrap();
    assert_eq!(send(emulator.endpoints().amqps.as_ref().unwrap(), &trusted).await, Ok(()));

    fs::write(file("junk.crt"), "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n").unwrap();
    for (chain, key, expected) in [
        ("none.crt", "a.key", "none.crt: the file cannot be read"),
        ("a.key", "a.key", "a.key: expected a certificate"),
        ("a.crt", "a.crt", "a.crt: expected a private key"),
        ("junk.crt", "a.key", "junk.crt: the certificate cannot be used"),
        ("a.crt", "b.key", "b.key is not the key of the certificate"),
    ] {
        let error = Emulator::builder().tls_certificate(file(chain), file(key)).start().await.unwrap_err();
        assert!(matches!(&error, StartError::Invalid(why) if why.contains(expected)), "{error}");
    }
}
