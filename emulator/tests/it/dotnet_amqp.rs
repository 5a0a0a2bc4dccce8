//! The .NET SDK's side of AMQP, replayed from a reading of its source, since it cannot run in these tests.
//!
//! It unboxes with plain casts, so each assertion names the one AMQP type that does not throw there. The older
//! `Microsoft.Azure.EventHubs` holds the same conversation, and reads `type` and `partition_count` besides.

use std::time::{Duration, SystemTime};

use hubsim_emulator::{Auth, Emulator, Key, Promotion};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::wire::*;

const WINDOW: u32 = 5000;
const PARTITION: &str = "/orders/Partitions/0";
const SOURCE: &str = "/orders/ConsumerGroups/$Default/Partitions/0";
const IDEMPOTENT: &str = "com.microsoft:idempotent-producer";
const PRODUCER_STATE: [&str; 3] =
    ["com.microsoft:producer-id", "com.microsoft:producer-epoch", "com.microsoft:producer-sequence-number"];

async fn start() -> Emulator {
    Emulator::builder().hub("orders", 2).auth(Auth::Strict).start().await.unwrap()
}

fn symbols(names: &[&str]) -> Value {
    Value::Array(names.iter().map(|name| symbol(name)).collect::<Vec<_>>().into())
}

fn by_symbol<'a>(entries: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    map(entries.into_iter().map(|(key, value)| (symbol(key), value)))
}

/// .NET tells a string from a symbol, in keys too.
fn get(map: &Value, key: Value) -> Value {
    let Value::Map(map) = map else { panic!("{map:?} is not a map") };
    map.get(&key).cloned().unwrap_or(Null)
}

fn millis(time: Value) -> i64 {
    let Value::Timestamp(time) = time else { panic!("{time:?} is not a timestamp") };
    time.milliseconds()
}

/// Signed for the hub, whatever link it is then used for.
fn token(hub: &str) -> Value {
    let expires = SystemTime::now() + Duration::from_secs(1800);
    Key::default().sas_token(&format!("amqps://localhost/{hub}"), expires).into()
}

/// A session with one link, or with the two of a node. .NET shares none.
struct Session {
    channel: u16,
    deliveries: u32,
    /// The server's attach for the link with handle 0.
    attached: Vec<Value>,
}

struct DotNet {
    peer: Peer,
    channels: u16,
    cbs: Option<Session>,
}

impl DotNet {
    async fn connect(emulator: &Emulator) -> Self {
        let mut peer = Peer::dial(emulator.endpoints().amqp.as_ref().unwrap()).await;
        peer.socket.write_all(b"AMQP\x03\x01\x00\x00").await.unwrap();
        peer.socket.read_u64().await.unwrap();
        let offered = peer.read().await.unwrap().fields;
        assert!(matches!(&offered[0], Value::Array(names) if names.contains(&symbol("MSSBCBS"))));
        peer.write(0x41, vec![symbol("MSSBCBS"), Null, Null], &[]).await;
        assert_eq!(peer.read().await.unwrap().fields[0], Value::Ubyte(0));

        peer.socket.write_all(b"AMQP\x00\x01\x00\x00").await.unwrap();
        let open = vec!["scope".into(), "localhost".into(), Uint(65_536), Value::Ushort(8191), Uint(60_000)];
        peer.write(OPEN, open, &[]).await;
        peer.socket.read_u64().await.unwrap();
        let open = peer.expect(&[OPEN]).await.fields;
        assert!(matches!(open[4], Uint(60_000..)), "it refuses a peer whose idle timeout is under a minute");
        Self { peer, channels: 0, cbs: None }
    }

    async fn write(&mut self, session: &Session, code: u64, fields: Vec<Value>, payload: &[u8]) {
        let body = [&encode(&[described(code, List(fields))]), payload].concat();
        let head = [&(body.len() as u32 + 8).to_be_bytes()[..], &[2, 0], &session.channel.to_be_bytes()];
        self.peer.socket.write_all(&[head.concat(), body].concat()).await.unwrap();
    }

    async fn begin(&mut self) -> Session {
        let session = Session { channel: self.channels, deliveries: 0, attached: Vec::new() };
        self.channels += 1;
        self.write(&session, BEGIN, vec![Null, Uint(1), Uint(WINDOW), Uint(WINDOW), Uint(262_143)], &[])
            .await;
        let begun = self.peer.expect(&[BEGIN]).await.fields;
        assert_eq!(begun[..2], [Value::Ushort(session.channel), Uint(0)]);
        session
    }

    /// `had` is how many deliveries, of one frame each, have come.
    async fn grant(&mut self, session: &Session, handle: u32, had: u32, credit: u32) {
        let flow = [had, WINDOW, session.deliveries + 1, WINDOW, handle, had, credit, 0].map(Uint);
        self.write(session, FLOW, flow.into(), &[]).await;
    }

    /// Both attaches and the first credit go out before any answer. The sender gives no delivery count.
    async fn node(&mut self, address: &str) -> Session {
        let session = self.begin().await;
        let terminus = |code, address: Value| described(code, List(vec![address]));
        let sender =
            [Bool(false), Value::Ubyte(1), Null, terminus(0x28, Null), terminus(0x29, address.into())];
        let receiver = [
            Bool(true),
            Value::Ubyte(1),
            Null,
            terminus(0x28, address.into()),
            terminus(0x29, "guid".into()),
        ];
        for (handle, fields) in [(0, sender), (1, receiver)] {
            let start = [format!("duplex:{handle}").into(), Uint(handle)];
            self.write(&session, ATTACH, [&start[..], &fields].concat(), &[]).await;
        }
        self.grant(&session, 1, 0, 50).await;
        for name in ["duplex:0", "duplex:1"] {
            assert_eq!(self.peer.expect(&[ATTACH]).await.fields[0], name.into());
        }
        self.peer.expect(&[FLOW]).await;
        session
    }

    async fn transfer(&mut self, session: &mut Session, format: u32, settled: bool, payload: &[u8]) {
        let tag = if settled { Vec::new() } else { session.deliveries.to_le_bytes().into() };
        let fields =
            vec![Uint(0), Uint(session.deliveries), Value::Binary(tag.into()), Uint(format), Bool(settled)];
        session.deliveries += 1;
        self.write(session, TRANSFER, fields, payload).await;
    }

    /// Returns the status, and the reply.
    async fn request(
        &mut self,
        node: &mut Session,
        entries: &[(&str, Value)],
        body: &[Value],
    ) -> (i32, Message) {
        let id = Value::from(format!("request{}", node.deliveries + 1));
        let sections = [
            described(0x73, List(vec![id.clone(), Null, Null, Null, "guid".into()])),
            described(0x74, map(entries.iter().map(|(key, value)| ((*key).into(), value.clone())))),
        ];
        self.transfer(node, 0, true, &encode(&[&sections, body].concat())).await;
        let reply = self.peer.message().await;
        assert_eq!(items(reply.section(0x73))[5], id);
        let field = |key: &str| get(&reply.section(0x74), key.into());
        let (Int(status), Value::String(_)) = (field("status-code"), field("status-description")) else {
            panic!("the status of {reply:?} has the wrong types")
        };
        (status, reply)
    }

    async fn put_token(&mut self, path: &str) -> i32 {
        let mut cbs = match self.cbs.take() {
            Some(cbs) => cbs,
            None => self.node("$cbs").await,
        };
        let entries = [
            ("operation", "put-token".into()),
            ("type", "servicebus.windows.net:sastoken".into()),
            ("name", format!("amqp://localhost{path}").into()),
            ("expiration", Value::Timestamp(2_000_000_000_000.into())),
        ];
        let body = described(0x77, token(path.split('/').nth(1).unwrap()));
        let (status, _) = self.request(&mut cbs, &entries, &[body]).await;
        self.cbs = Some(cbs);
        status
    }

    /// The request has no body, and carries its own token, since none goes to `$cbs`.
    async fn describe(&mut self, hub: &str, partition: Option<&str>) -> (i32, Message) {
        let kind = partition.map_or("com.microsoft:eventhub", |_| "com.microsoft:partition");
        let mut entries = vec![("name", hub.into()), ("operation", "READ".into()), ("type", kind.into())];
        entries.push(("security_token", token(hub)));
        entries.extend(partition.map(|id| ("partition", id.into())));
        let mut management = self.node("$management").await;
        self.request(&mut management, &entries, &[]).await
    }

    /// `fields` run from the role to the target.
    async fn attach(
        &mut self,
        path: &str,
        fields: [Value; 5],
        desired: &[&str],
        properties: Value,
    ) -> Result<Session, Error> {
        assert_eq!(self.put_token(path).await, 202);
        let mut session = self.begin().await;
        let count = if fields[0] == Bool(true) { Null } else { Uint(0) };
        let rest = [Null, Null, count, Null, Null, symbols(desired), properties];
        self.write(&session, ATTACH, [&["link".into(), Uint(0)][..], &fields, &rest].concat(), &[]).await;
        session.attached = self.peer.expect(&[ATTACH]).await.fields;
        if session.attached[5..7] == [Null, Null] { Err(self.peer.ending().await) } else { Ok(session) }
    }

    async fn producer(&mut self, path: &str, desired: &[&str], properties: Value) -> Result<Session, Error> {
        let [source, target] =
            [(0x28, "me"), (0x29, path)].map(|(code, address)| described(code, List(vec![address.into()])));
        let session =
            self.attach(path, [Bool(false), Null, Null, source, target], desired, properties).await?;
        self.peer.expect(&[FLOW]).await;
        Ok(session)
    }

    /// `position` is a selector without its `amqp.annotation.x-opt-`. .NET does not quote the value.
    async fn consumer(&mut self, path: &str, position: &str, level: Option<i64>) -> Result<Session, Error> {
        let selector = described(0x0137_0000_000A, format!("amqp.annotation.x-opt-{position}").into());
        let filter = by_symbol([("apache.org:selector-filter:string", selector)]);
        let source = described(0x28, List(vec![path.into(), Null, Null, Null, Null, Null, Null, filter]));
        let fields = [Bool(true), Value::Ubyte(1), Null, source, described(0x29, List(vec!["me".into()]))];
        let properties =
            [("com.microsoft:entity-type", Int(8)), ("com.microsoft:receiver-name", "me".into())];
        let owner = level.map(|level| ("com.microsoft:epoch", Long(level)));
        let desired = [GEO, "com.microsoft:enable-receiver-runtime-metric"];
        self.attach(path, fields, &desired, by_symbol(properties.into_iter().chain(owner))).await
    }

    /// One event is its own envelope. An envelope of several has none of their annotations.
    async fn send(&mut self, producer: &mut Session, events: &[Vec<u8>]) -> Result<(), String> {
        match events {
            [only] => self.transfer(producer, 0, false, only).await,
            _ => self.transfer(producer, BATCH, false, &batch(events.to_vec())).await,
        }
        self.peer.outcome().await.map_err(|error| error.condition)
    }

    async fn fill(&mut self, count: usize) {
        let mut producer = self.producer(PARTITION, &[GEO], Null).await.unwrap();
        self.send(&mut producer, &vec![encode(&[data("x")]); count]).await.unwrap();
    }
}

#[tokio::test]
async fn properties_have_the_types_that_it_casts_to() {
    let emulator = start().await;
    let mut client = DotNet::connect(&emulator).await;
    let hub = client.describe("orders", None).await.1.section(0x77);
    assert_eq!(
        ["name", "type", "partition_count", "partition_ids", "georeplication_factor"]
            .map(|key| get(&hub, key.into())),
        [
            "orders".into(),
            "com.microsoft:eventhub".into(),
            Int(2),
            Value::Array(vec![Value::from("0"), Value::from("1")].into()),
            Int(1)
        ]
    );
    assert!(millis(get(&hub, "created_at".into())) > 0);

    client.fill(3).await;
    // The Functions scale monitor subtracts these numbers, and takes -1 for a partition that was never used.
    for (id, begin, last, offset) in [("0", 0, 2, "128"), ("1", -1, -1, "-1")] {
        let partition = client.describe("orders", Some(id)).await.1.section(0x77);
        let field = |key: &str| get(&partition, key.into());
        assert_eq!(
            ["name", "partition", "last_enqueued_offset", "is_partition_empty"].map(field),
            ["orders".into(), id.into(), offset.into(), Bool(last < 0)]
        );
        assert_eq!(
            ["begin_sequence_number", "last_enqueued_sequence_number"].map(field),
            [begin, last].map(Long)
        );
        assert_eq!(millis(field("last_enqueued_time_utc")) > 0, last >= 0);
    }
}

#[tokio::test]
async fn an_event_comes_back_with_its_own_bytes_and_the_annotations_that_it_casts() {
    let emulator = start().await;
    let mut client = DotNet::connect(&emulator).await;
    let mut producer = client.producer(PARTITION, &[GEO], Null).await.unwrap();
    assert_eq!(producer.attached[10], Value::Ulong(1 << 20), "it sizes its batches by this");
    // A decimal, a char, a Guid and a TimeSpan, which no SDK that we run can send. The body is empty.
    let entries: [&[u8]; 4] = [
        b"\xa1\x01d\x94\x30\x3e\0\0\0\0\0\0\0\0\0\0\0\0\0\x0f",
        b"\xa1\x01c\x73\0\0\0\xe9",
        b"\xa1\x01g\x980123456789abcdef",
        b"\xa1\x01t\x00\xa3\x16com.microsoft:timespan\x55\x07",
    ];
    let entries = entries.concat();
    let own =
        [&[0, 0x53, 0x74, 0xC1, entries.len() as u8 + 1, 8], &entries[..], b"\0\x53\x75\xa0\0"].concat();
    let keyed = encode(&[described(0x72, by_symbol([("x-opt-partition-key", "k".into())])), data("b")]);
    client.send(&mut producer, std::slice::from_ref(&own)).await.unwrap();
    client.send(&mut producer, &[keyed.clone(), keyed]).await.unwrap();

    let consumer = client.consumer(SOURCE, "offset > -1", Some(0)).await.unwrap();
    assert_eq!(consumer.attached[9], Uint(0), "it reads the initial delivery count without a null check");
    assert_eq!(consumer.attached[10], Null, "a limit here would refuse a full event with its annotations");
    client.grant(&consumer, 0, 0, 2).await;
    let first = client.peer.expect(&[TRANSFER]).await;
    assert!(first.fields[4] == Bool(true) && first.payload.ends_with(&own), "{first:?}");

    let second = client.peer.message().await;
    let annotation = |section, key| get(&second.section(section), symbol(key));
    assert_eq!(annotation(0x72, "x-opt-sequence-number"), Long(1));
    assert_eq!(annotation(0x72, "x-opt-partition-key"), "k".into());
    assert_eq!(annotation(0x71, "last_enqueued_sequence_number"), Long(2));
    assert!(matches!(annotation(0x71, "last_enqueued_offset"), Value::String(_)));
    let enqueued = millis(annotation(0x72, "x-opt-enqueued-time"));
    assert_eq!(millis(annotation(0x71, "last_enqueued_time_utc")), enqueued);
    assert!(millis(annotation(0x71, "runtime_info_retrieval_time_utc")) >= enqueued);

    // Releases before 5.12 parse the offset as a long. All of them reconnect by it.
    let Value::String(offset) = annotation(0x72, "x-opt-offset") else { panic!("{second:?}") };
    let after = format!("offset > {}", offset.parse::<i64>().unwrap());
    for (position, expected) in [(after.as_str(), 2), ("sequence-number >= 1", 1), ("enqueued-time > 0", 0)] {
        let mut client = DotNet::connect(&emulator).await;
        let consumer = client.consumer(SOURCE, position, Some(0)).await.unwrap();
        client.grant(&consumer, 0, 0, 1).await;
        assert_eq!(client.peer.message().await.sequence(), expected, "{position}");
    }
}

#[tokio::test]
async fn a_prefetch_beyond_its_session_window_waits_for_the_window() {
    let emulator = start().await;
    let mut client = DotNet::connect(&emulator).await;
    client.fill(WINDOW as usize + 1).await;
    let consumer = client.consumer(SOURCE, "offset > -1", None).await.unwrap();
    client.grant(&consumer, 0, 0, 2 * WINDOW).await;
    for _ in 0..WINDOW {
        client.peer.expect(&[TRANSFER]).await;
    }
    // One frame more would end the session. It would also come before this reply, and be taken for it.
    assert_eq!(client.put_token(SOURCE).await, 202);
    client.grant(&consumer, 0, WINDOW, WINDOW).await;
    assert_eq!(client.peer.message().await.sequence(), i64::from(WINDOW));
}

#[tokio::test]
async fn refusals_become_the_exceptions_that_its_live_tests_expect() {
    // In any other words, a missing entity is a passing fault to it, which it retries.
    let is_final =
        |text: &str| text.contains("The messaging entity ") && text.contains(" could not be found");
    let emulator = start().await;
    let mut client = DotNet::connect(&emulator).await;
    assert_eq!(client.put_token("/missing").await, 404);
    let (status, reply) = client.describe("missing", None).await;
    let field = |key: &str| get(&reply.section(0x74), key.into());
    assert_eq!((status, field("error-condition")), (404, symbol("amqp:not-found")));
    assert!(is_final(&text(&field("status-description"))));
    let error =
        client.consumer(&SOURCE.replace("$Default", "missing"), "offset > -1", None).await.err().unwrap();
    assert!(error.condition == "amqp:not-found" && is_final(&error.description), "{error:?}");

    let out_of_range = "com.microsoft:argument-out-of-range";
    for id in ["XYZ", "-1", "1000", "-"] {
        let reply = client.describe("orders", Some(id)).await.1;
        assert_eq!(get(&reply.section(0x74), "error-condition".into()), symbol(out_of_range));
        let sending = client.producer(&PARTITION.replace('0', id), &[GEO], Null).await;
        let reading = client.consumer(&SOURCE.replace('0', id), "offset > @latest", None).await;
        assert_eq!([sending, reading].map(|link| link.err().unwrap().condition), [out_of_range; 2]);
    }

    // A starting processor tries a partition with no owner level, and forgives only some refusals of that.
    client.consumer(SOURCE, "offset > -1", Some(0)).await.unwrap();
    assert_eq!(
        client.consumer(SOURCE, "offset > -1", None).await.err().unwrap().condition,
        "amqp:link:stolen"
    );
}

#[tokio::test]
async fn an_idempotent_producer_is_known_by_its_events_after_it_reconnects() {
    let emulator = start().await;
    let mut client = DotNet::connect(&emulator).await;
    let options = |values: [Value; 3]| by_symbol(PRODUCER_STATE.into_iter().zip(values));
    let mut producer = client.producer(PARTITION, &[GEO, IDEMPOTENT], Null).await.unwrap();
    let state = PRODUCER_STATE.map(|key| get(&producer.attached[13], symbol(key)));
    let [Long(id), Short(level), Int(last)] = state else { panic!("{state:?} has the wrong types") };
    let ten_after = |last: i32| -> Vec<_> {
        let stamp = |number| described(0x72, options([Long(id), Short(level), Int(number)]));
        (last + 1..=last + 10).map(|number| encode(&[stamp(number), data("x")])).collect()
    };
    client.send(&mut producer, &ten_after(last)).await.unwrap();

    // Its new link does not say who it was.
    let mut producer = client.producer(PARTITION, &[GEO, IDEMPOTENT], Null).await.unwrap();
    client.send(&mut producer, &ten_after(last)).await.unwrap();
    assert_eq!(emulator.admin().hub("orders").await.unwrap().events(), 10);

    // Given one option, it sends all three.
    let partial = options([Long(id), Null, Null]);
    let mut producer = client.producer(PARTITION, &[GEO, IDEMPOTENT], partial).await.unwrap();
    assert_eq!(get(&producer.attached[13], symbol(PRODUCER_STATE[2])), Int(last + 10));
    let overlapping = client.send(&mut producer, &ten_after(last + 5)).await;
    assert_eq!(overlapping.unwrap_err(), "com.microsoft:out-of-order-sequence");
    let negative = client.producer(PARTITION, &[GEO, IDEMPOTENT], options([Null, Short(-1), Null])).await;
    assert_eq!(negative.err().unwrap().condition, "com.microsoft:argument-out-of-range");
}

#[tokio::test]
async fn after_a_failover_it_resumes_by_the_offset_of_its_last_event() {
    let emulator = Emulator::builder().hub("orders", 1).regions(["east", "west"]).start().await.unwrap();
    let mut client = DotNet::connect(&emulator).await;
    client.fill(2).await;
    let hub = client.describe("orders", None).await.1.section(0x77);
    assert_eq!(get(&hub, "georeplication_factor".into()), Int(2));
    let consumer = client.consumer(SOURCE, "offset > -1", None).await.unwrap();
    client.grant(&consumer, 0, 0, 1).await;
    let offset = client.peer.message().await.offset();
    emulator.admin().failover("west", Promotion::Planned).await.unwrap();

    let mut client = DotNet::connect(&emulator).await;
    let consumer = client.consumer(SOURCE, &format!("offset > {offset}"), None).await.unwrap();
    client.grant(&consumer, 0, 0, 1).await;
    assert_eq!(client.peer.message().await.sequence(), 1);
}
