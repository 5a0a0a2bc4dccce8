//! Request and reply over a pair of links, as the claims and management nodes need.

use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::messaging::message::DecodeIntoMessage as _;
use fe2o3_amqp::types::messaging::{ApplicationProperties, Body, Message, MessageId, Properties};
use fe2o3_amqp::types::primitives::{SimpleValue, Value};
use fe2o3_amqp::{Receiver, Sender};
use serde_amqp::read::SliceReader;
use tokio::sync::Mutex;

use super::connection::Connection;
use super::{GEO_REPLICATION, errors, opaque, unique_name};
use crate::{Error, ErrorKind, Result};

pub(super) struct Node {
    address: &'static str,
    geo_capable: bool,
    /// Taken out during a call, so that a failed or dropped call leaves no half-used links behind.
    links: Mutex<Option<Links>>,
}

struct Links {
    requests: Sender,
    replies: Receiver,
    reply_to: String,
    last_id: u64,
    _session: SessionHandle<()>,
}

impl Node {
    pub fn new(address: &'static str, geo_capable: bool) -> Self {
        Self { address, geo_capable, links: Mutex::default() }
    }

    /// Returns the body of a successful reply.
    pub async fn call(
        &self,
        connection: &Connection,
        properties: &[(&str, &str)],
        body: Value,
    ) -> Result<Value> {
        let mut slot = self.links.lock().await;
        let mut links = match slot.take() {
            Some(links) => links,
            None => self.attach(connection).await?,
        };
        let reply = links.exchange(properties, body).await?;
        *slot = Some(links);
        read_reply(reply)
    }

    async fn attach(&self, connection: &Connection) -> Result<Links> {
        let mut session = connection.begin().await?;
        let reply_to = unique_name();
        let mut requests = Sender::builder().name(format!("{reply_to}-requests")).target(self.address);
        let mut replies =
            Receiver::builder().name(&reply_to).source(self.address).target(&reply_to).auto_accept(true);
        if self.geo_capable {
            requests = requests.add_desired_capabilities(GEO_REPLICATION);
            replies = replies.add_desired_capabilities(GEO_REPLICATION);
        }
        let requests = requests.attach(&mut session).await.map_err(errors::attach_sender)?;
        let replies = replies.attach(&mut session).await.map_err(errors::attach_receiver)?;
        Ok(Links { requests, replies, reply_to, last_id: 0, _session: session })
    }
}

impl Links {
    async fn exchange(&mut self, properties: &[(&str, &str)], body: Value) -> Result<Message<Body<Value>>> {
        self.last_id += 1;
        let id = MessageId::Ulong(self.last_id);
        let properties =
            properties.iter().map(|(name, value)| ((*name).to_owned(), SimpleValue::from(*value)));
        let request = Message::builder()
            .properties(Properties::builder().message_id(id.clone()).reply_to(&self.reply_to).build())
            .application_properties(ApplicationProperties(properties.collect()))
            .value(body)
            .build();
        let outcome = self.requests.send_batchable(request).await.map_err(errors::send)?;
        // Only the reply link notices a lost session, so the two are awaited together.
        let taken = async { errors::outcome(outcome.await) };
        let ((), reply) = futures_util::try_join!(taken, self.reply(id))?;
        Ok(reply)
    }

    async fn reply(&mut self, id: MessageId) -> Result<Message<Body<Value>>> {
        loop {
            let bytes = opaque::unwrap(self.replies.recv().await.map_err(errors::receive)?.into_body());
            let reply = Body::<Value>::decode_message_from_reader(SliceReader::new(&bytes))
                .map_err(|error| Error::protocol(format!("cannot decode the service's reply: {error}")))?;
            if reply.properties.as_ref().and_then(|found| found.correlation_id.as_ref()) == Some(&id) {
                return Ok(reply);
            }
        }
    }
}

fn read_reply(reply: Message<Body<Value>>) -> Result<Value> {
    let properties = reply.application_properties.unwrap_or_default();
    let text = |name: &str| match properties.get(name) {
        Some(SimpleValue::String(text)) => Some(text.as_str()),
        Some(SimpleValue::Symbol(text)) => Some(text.as_str()),
        _ => None,
    };
    let Some(&SimpleValue::Int(status)) = properties.get("status-code") else {
        return Err(Error::protocol("the service's reply has no status code"));
    };
    let description = text("status-description").unwrap_or("the service refused");
    let kind = match (status, text("error-condition")) {
        (200..=299, _) => return Ok(if let Body::Value(value) = reply.body { value.0 } else { Value::Null }),
        (_, Some(condition)) => return Err(Error::from_condition(condition, description)),
        (400, _) => ErrorKind::InvalidArgument,
        (401, _) => ErrorKind::Unauthorized,
        (403, _) => ErrorKind::QuotaExceeded,
        (404, _) => ErrorKind::NotFound,
        (408, _) => ErrorKind::Timeout,
        (503, _) => ErrorKind::Busy,
        _ => ErrorKind::Service,
    };
    Err(Error::new(kind, format!("{description} (status {status})")))
}
