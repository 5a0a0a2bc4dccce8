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
