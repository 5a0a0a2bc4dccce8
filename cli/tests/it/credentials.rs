use std::time::{Duration, SystemTime};

use hubsim_client::{
    AccessToken, BlobStore, ClientOptions, Consumer, ErrorKind, EventPosition, Producer, RetryOptions,
};
use hubsim_emulator::{Admin, Auth, Builder, Emulator, Key, Right};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

const EVENT_HUBS: &str = "https://eventhubs.azure.net";
const STORAGE: &str = "https://storage.azure.com";

fn root() -> Key {
    Key::new("admin", "admin-secret")
}

fn strict() -> Builder {
    let sender = Key::new("sender", "send-secret").rights([Right::Send]);
    Emulator::builder().hub("orders", 1).hub("other", 1).auth(Auth::Strict).key(sender).key(root())
}

fn in_an_hour() -> SystemTime {
    SystemTime::now() + Duration::from_secs(3600)
}

fn once(options: ClientOptions) -> ClientOptions {
    options.retry(RetryOptions::default().max_retries(0))
}

fn options(emulator: &Emulator, credential: &str, hub: &str) -> ClientOptions {
    let host = emulator.endpoints().amqp.as_ref().unwrap();
    once(
        ClientOptions::new(format!("Endpoint=sb://{host};{credential};UseDevelopmentEmulator=true"), hub)
            .unwrap(),
    )
}

async fn send(options: ClientOptions) -> Result<(), String> {
    let sent = async { Producer::open(options).await?.send("hello").await }.await;
    sent.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::Unauthorized, "{error}"))
        .map_err(|e| e.to_string())
}

/// The status and the whole answer.
async fn get(emulator: &Emulator, path: &str, headers: &str) -> (u16, String) {
    let address = emulator.endpoints().http.trim_start_matches("http://");
    let mut socket = tokio::net::TcpStream::connect(address).await.unwrap();
    let request = format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n{headers}\r\n");
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).await.unwrap();
    (answer[9..12].parse().unwrap(), answer)
}

#[tokio::test]
async fn each_bad_credential_gets_azures_error_and_a_journal_entry_without_the_secret() {
    let emulator = strict().start().await.unwrap();
    let signed = |resource, expires| format!("SharedAccessSignature={}", root().sas_token(resource, expires));
    let cases = [
        ("SharedAccessKeyName=admin;SharedAccessKey=wrong-secret".into(), "InvalidSignature:"),
        (
            "SharedAccessKeyName=RootManageSharedAccessKey;SharedAccessKey=SAS_KEY_VALUE".into(),
            "InvalidSignature:",
        ),
        (signed("sb://localhost/orders", SystemTime::now()), "ExpiredToken:"),
        (signed("sb://localhost/other", in_an_hour()), "InvalidAudience:"),
    ];
    for (credential, reason) in &cases {
        let error = send(options(&emulator, credential, "orders")).await.unwrap_err();
        assert!(error.contains(reason), "{error}");
    }
    assert_eq!(emulator.admin().hub("orders").await.unwrap().events(), 0);
    send(options(&emulator, &signed("sb://localhost/orders", in_an_hour()), "orders")).await.unwrap();

    let journal = serde_json::to_string(&emulator.admin().journal(None).await.unwrap()).unwrap();
    assert!(cases.iter().all(|(_, reason)| journal.contains(reason)), "{journal}");
    assert!(!journal.contains("-secret") && !journal.contains("sig="), "{journal}");
}

#[tokio::test]
async fn a_key_that_only_sends_neither_reads_nor_makes_groups() {
    let emulator = strict().auto_create(true).start().await.unwrap();
    let options = options(&emulator, "SharedAccessKeyName=sender;SharedAccessKey=send-secret", "orders");
    send(options.clone()).await.unwrap();
    let consumer = Consumer::open(options, "unmade").await.unwrap();
    let read = async { consumer.read("0", EventPosition::earliest()).await?.next().await.unwrap() };
    assert!(read.await.unwrap_err().to_string().contains("'Listen' claim(s) are required"));
    assert_eq!(emulator.admin().hub("orders").await.unwrap().groups, ["$Default"]);
}

#[tokio::test]
async fn a_namespaces_key_is_good_in_that_namespace_alone() {
    let emulator = strict().start().await.unwrap();
    let mut strings = Vec::new();
    for name in ["one", "localhost"] {
        strings.push(emulator.admin().create_namespace(name).await.unwrap().connection_string);
        emulator
            .admin()
            .in_namespace(name)
            .create_hub(hubsim_emulator::NewHub::new("orders", 1))
            .await
            .unwrap();
    }
    let by_address = strings[0].replace("localhost", "127.0.0.1");
    send(once(ClientOptions::new(&by_address, "orders").unwrap())).await.unwrap();
    // The host name outranks the key name, and so leads this key to the other namespace.
    let error = send(once(ClientOptions::new(&strings[0], "orders").unwrap())).await.unwrap_err();
    assert!(error.contains("'Send' claim(s) are required"), "{error}");

    let secret = by_address.split(';').find_map(|pair| pair.strip_prefix("SharedAccessKey=")).unwrap();
    let admin = emulator.admin().clone().with_key(Key::new("one", secret));
    assert_eq!(admin.namespaces().await.unwrap_err().code(), Some("unauthorized"));
}

#[tokio::test]
async fn a_reader_is_detached_when_its_token_expires() {
    let emulator = strict().start().await.unwrap();
    send(options(&emulator, "SharedAccessKeyName=admin;SharedAccessKey=admin-secret", "orders"))
        .await
        .unwrap();
    // On a busy machine a short token can expire before the reader has attached.
    for seconds in [3, 10, 30] {
        let token =
            root().sas_token("sb://localhost/orders", SystemTime::now() + Duration::from_secs(seconds));
        let options = options(&emulator, &format!("SharedAccessSignature={token}"), "orders");
        let Ok(consumer) = Consumer::open(options, "$Default").await else { continue };
        let Ok(mut events) = consumer.read("0", EventPosition::earliest()).await else { continue };
        let Some(Ok(_)) = events.next().await else { continue };
        let ended = tokio::time::timeout(Duration::from_secs(90), events.next()).await.unwrap();
        assert!(ended.unwrap().unwrap_err().to_string().contains("ExpiredToken:"));
        return;
    }
    panic!("no reader attached in time");
}

#[tokio::test]
async fn the_admin_api_takes_only_a_key_that_manages_everything() {
    let emulator = strict().start().await.unwrap();
    let stranger = Admin::new(&emulator.endpoints().http).unwrap();
    stranger.health().await.unwrap();
    for key in [Key::default(), Key::new("admin", "wrong"), Key::new("sender", "send-secret")] {
        assert_eq!(stranger.clone().with_key(key).hubs().await.unwrap_err().code(), Some("unauthorized"));
    }
    let (status, answer) = get(&emulator, "/api/v1/hubs", "").await;
    assert!(status == 401 && answer.contains("Basic realm"), "{answer}");
    for (authorization, status) in [
        ("Basic YWRtaW46YWRtaW4tc2VjcmV0".into(), 200),
        ("Basic YWRtaW46YWRtaW4=".into(), 401),
        (format!("Bearer {}", root().jwt(EVENT_HUBS, in_an_hour())), 200),
        (format!("Bearer {}", root().jwt(STORAGE, in_an_hour())), 401),
        (root().sas_token("sb://localhost/orders", in_an_hour()), 401),
    ] {
        let answer = get(&emulator, "/api/v1/hubs", &format!("Authorization: {authorization}\r\n")).await;
        assert_eq!(answer.0, status, "{answer:?}");
    }
}

#[tokio::test]
async fn a_managed_identity_gets_the_rights_of_the_key_that_it_shows() {
    let emulator = strict().start().await.unwrap();
    let path = format!("/msi/token?api-version=2019-08-01&resource={EVENT_HUBS}");
    for header in ["", "X-IDENTITY-HEADER: sender=wrong\r\n"] {
        assert_eq!(get(&emulator, &path, header).await.0, 401);
    }
    let (_, answer) = get(&emulator, &path, "X-IDENTITY-HEADER: sender=send-secret:manage\r\n").await;
    let answer: serde_json::Value = serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap();
    let token = answer["access_token"].as_str().unwrap();
    let (host, ca) = (emulator.endpoints().amqps.as_ref().unwrap(), get(&emulator, "/ca.pem", "").await.1);
    let options = ClientOptions::with_token_provider(host, "orders", AccessToken::new(token, in_an_hour()));
    send(once(options.unwrap().trust_pem(ca))).await.unwrap();
    assert_eq!(get(&emulator, "/api/v1/hubs", &format!("Authorization: Bearer {token}\r\n")).await.0, 401);
}

#[tokio::test]
async fn blobs_need_the_accounts_own_key_or_a_token_for_storage() {
    let emulator = strict().start().await.unwrap();
    let list = async |text: &str| BlobStore::new(text, "checkpoints").unwrap().list_blobs("a b/").await;
    let own = emulator.blob_connection_string();
    let store = BlobStore::new(own, "checkpoints").unwrap();
    store.create_container().await.unwrap();
    assert!(list(own).await.unwrap().is_empty());

    let key = |text: &str| text.split(';').find(|pair| pair.starts_with("AccountKey=")).unwrap().to_owned();
    let other = emulator.admin().create_namespace("other").await.unwrap();
    let open = Emulator::builder().start().await.unwrap();
    for foreign in [other.blob_connection_string.as_str(), open.blob_connection_string()] {
        let error = list(&own.replace(&key(own), &key(foreign))).await.unwrap_err();
        assert!(error.to_string().contains("AuthenticationFailed"), "{error}");
    }
    let secret = other.connection_string.split(';').find_map(|pair| pair.strip_prefix("SharedAccessKey="));
    for (key, audience, status) in [
        (root(), STORAGE, 200),
        (root(), EVENT_HUBS, 403),
        (Key::new("sender", "send-secret"), STORAGE, 403),
        (Key::new("other", secret.unwrap()), STORAGE, 403),
    ] {
        let header = format!("Authorization: Bearer {}\r\n", key.jwt(audience, in_an_hour()));
        assert_eq!(get(&emulator, "/devstoreaccount1?comp=list", &header).await.0, status, "{key:?}");
    }
    assert_eq!(get(&emulator, "/devstoreaccount1?comp=list", "").await.0, 403);
}

#[tokio::test]
async fn a_page_on_another_site_gets_no_websocket() {
    let emulator = Emulator::builder().start().await.unwrap();
    for (origin, status) in [("https://example.com", 403), ("null", 403), ("http://localhost:3000", 400)] {
        let headers = format!("User-Agent: Mozilla/5.0\r\nOrigin: {origin}\r\n");
        assert_eq!(get(&emulator, "/$servicebus/websocket", &headers).await.0, status, "{origin}");
    }
}

#[tokio::test]
async fn the_command_line_makes_tokens_and_never_repeats_a_bad_key() {
    let emulator = strict().start().await.unwrap();
    let run = async |words: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hubsim"));
        let done =
            command.args(words.split(' ')).env("HUBSIM_ADMIN", &emulator.endpoints().http).output().await;
        let done = done.unwrap();
        (done.status.code().unwrap(), String::from_utf8([done.stdout, done.stderr].concat()).unwrap())
    };
    let credential =
        format!("SharedAccessSignature={}", run("token orders --key sender=send-secret").await.1.trim());
    send(options(&emulator, &credential, "orders")).await.unwrap();
    assert!(send(options(&emulator, &credential, "other")).await.is_err());

    assert!(matches!(run("hub list").await, (1, text) if text.contains("--admin-key")));
    assert_eq!(run("send orders hello --admin-key admin=admin-secret").await.0, 0);
    for words in
        ["token --key a=hunter2:x", "hub list --admin-key hunter2", "--ports auto --key a=hunter2:send"]
    {
        assert!(matches!(run(words).await, (2, text) if !text.contains("hunter2")), "{words}");
    }
}
