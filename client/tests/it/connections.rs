use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use hubsim_client::*;
use hubsim_emulator::{Emulator, Listener, Port};

use crate::support::*;

#[tokio::test]
async fn producers_consumers_and_processors_carry_on_after_a_restart() {
    let data = tempfile::tempdir().unwrap();
    let builder = || Emulator::builder().hub(HUB, 1).data(data.path());
    let hub = Hub::on(builder().start().await.unwrap()).await;
    let port = hub.emulator.connection_string().parse::<ConnectionString>().unwrap().port();
    let idempotent = Producer::open_idempotent(hub.options(), Idempotence::default()).await.unwrap();
    let mut events = hub.consumer().await.read("0", EventPosition::earliest()).await.unwrap();
    hub.emulator.admin().create_group(HUB, "processors").await.unwrap();
    let recorder = Recorder::default();
    let processor = Processor::builder(hub.options(), "processors").cycle(CYCLE, PATIENCE);
    let _processor = processor.start(recorder.clone()).await.unwrap();
    idempotent.send_to(Route::partition(0), "e0").await.unwrap();
    assert_eq!(take(&mut events, 1).await, ["e0"]);
    recorder.wait_for("e0").await;

    let Hub { emulator, producer } = hub;
    drop(emulator);
    let restart = async || builder().port(Listener::Amqp, Port::Number(port)).start().await.ok();
    let (sent, _emulator) = tokio::join!(producer.send("e1"), eventually("it restarts", restart));
    sent.unwrap();
    idempotent.send_to(Route::partition(0), "e2").await.unwrap();
    assert_eq!(take(&mut events, 2).await, ["e1", "e2"]);
    recorder.wait_for("e2").await;
    assert_eq!(recorder.bodies(), names("e", 0..3));
}

#[tokio::test]
async fn a_stream_that_is_out_of_retries_says_so_and_goes_on() {
    let hub = Hub::start(1).await;
    let options = hub.options().retry(quick_retries().max_retries(0));
    let consumer = Consumer::open(options, DEFAULT_CONSUMER_GROUP).await.unwrap();
    let mut events = consumer.read("0", EventPosition::earliest()).await.unwrap();
    let drop_once = hubsim_emulator::Fault::new(hubsim_emulator::Effect::Drop).count(1);
    hub.fault(drop_once.on(hubsim_emulator::Operation::Receive)).await;
    hub.producer.send("x").await.unwrap();
    assert_eq!(next(&mut events).await.unwrap_err().kind(), ErrorKind::Connection);
    assert_eq!(take(&mut events, 1).await, ["x"]);
}

/// Gives tokens that last a second, and fails once.
struct ShortLived(Arc<AtomicU32>);

#[async_trait]
impl TokenProvider for ShortLived {
    async fn token(&self, scope: &str) -> Result<AccessToken> {
        assert_eq!(scope, "https://eventhubs.azure.net/.default");
        match self.0.fetch_add(1, Ordering::Relaxed) {
            1 => Err(Error::new(ErrorKind::Unauthorized, "planted")),
            _ => Ok(AccessToken::new("token", SystemTime::now() + Duration::from_secs(1))),
        }
    }
}

#[tokio::test]
async fn tokens_are_renewed_unasked_even_after_a_failure() {
    let (hub, asked) = (Hub::start(1).await, Arc::new(AtomicU32::new(0)));
    let address = hub.emulator.endpoints().amqp.clone().unwrap();
    let options = ClientOptions::with_token_provider(&address, HUB, ShortLived(asked.clone())).unwrap();
    let producer = Producer::open(options.without_tls()).await.unwrap();
    until("it has been renewed", || asked.load(Ordering::Relaxed) > 3).await;
    producer.send("x").await.unwrap();
}

#[tokio::test]
async fn a_waiting_reader_notices_a_region_that_went_silent() {
    let hub = Hub::replicated().await;
    hub.emulator.admin().set_policies([("forced-disconnect", "blackhole")]).await.unwrap();
    let options = hub.options().retry(quick_retries().attempt_timeout(Duration::from_secs(1)));
    let consumer = Consumer::open(options.clone(), DEFAULT_CONSUMER_GROUP).await.unwrap();
    let mut events = consumer.read("0", EventPosition::earliest()).await.unwrap();
    hub.fail_over(hubsim_emulator::Promotion::Forced).await;
    Producer::open(options).await.unwrap().send("from the west").await.unwrap();
    assert_eq!(take(&mut events, 1).await, ["from the west"]);
}

#[tokio::test]
async fn a_reader_follows_an_alias_to_an_empty_hub() {
    let hub = Hub::start(1).await;
    let admin = hub.emulator.admin();
    admin.create_namespace("standby").await.unwrap();
    let alias = admin.pair_alias("front", "standby").await.unwrap().connection_string;
    let options = ClientOptions::new(alias, HUB).unwrap().retry(quick_retries());
    let producer = Producer::open(options.clone()).await.unwrap();
    let consumer = Consumer::open(options, DEFAULT_CONSUMER_GROUP).await.unwrap();
    let (notices, mut noticed) = tokio::sync::mpsc::unbounded_channel();
    let reading = ReadOptions::default().on_notice(move |_, notice| notices.send(notice.kind()).unwrap());
    let mut events = consumer.read_with("0", EventPosition::earliest(), reading).await.unwrap();
    producer.send_all(Route::Any, names("old", 0..3)).await.unwrap();
    take(&mut events, 2).await;
    let last = next(&mut events).await.unwrap();

    admin.fail_over_alias("front").await.unwrap();
    until("the clock has moved on", || SystemTime::now() > last.enqueued_time() + Duration::from_millis(1))
        .await;
    producer.send_all(Route::Any, names("new", 0..6)).await.unwrap();
    assert_eq!(take(&mut events, 6).await, names("new", 0..6));
    assert_eq!(noticed.try_recv(), Ok(ErrorKind::Repositioned));
}

#[tokio::test]
async fn over_tls_the_certificate_and_the_key_are_both_checked() {
    let builder = Emulator::builder().hub(HUB, 1).auth(hubsim_emulator::Auth::Strict);
    let emulator = builder.port(Listener::Amqps, Port::Number(0)).start().await.unwrap();
    let endpoints = emulator.endpoints();
    let authority = std::fs::read(endpoints.ca_file.as_ref().unwrap()).unwrap();
    let key: Vec<_> =
        emulator.connection_string().split(';').filter(|part| part.starts_with("SharedAccess")).collect();
    let text = format!("Endpoint=sb://{};{}", endpoints.amqps.as_ref().unwrap(), key.join(";"));
    let options = |text: &str| ClientOptions::new(text, HUB).unwrap();

    let untrusted = Producer::open(options(&text)).await.unwrap_err();
    let wrong_key = Producer::open(options(&format!("{text}x")).trust_pem(&authority)).await.unwrap_err();
    assert_eq!([untrusted.kind(), wrong_key.kind()], [ErrorKind::Tls, ErrorKind::Unauthorized]);

    let (trusting, large) = (options(&text).trust_pem(&authority), "x".repeat(900_000));
    Producer::open(trusting.clone()).await.unwrap().send(large.as_str()).await.unwrap();
    let consumer = Consumer::open(trusting, DEFAULT_CONSUMER_GROUP).await.unwrap();
    assert!(take(&mut consumer.read("0", EventPosition::earliest()).await.unwrap(), 1).await == [large]);
}
