//! The two request and reply nodes: `$cbs` takes tokens, and `$management` describes hubs and partitions.
//!
//! SDKs cast without converting, so every type here is binding.

use super::address::Node;
use super::error::status_and_condition;
use crate::api::Operation;
use crate::broker::Client;
use crate::codec::encode::Out::{self, Bool, Described, Int, List, Long, Map, Null, Symbol, Timestamp};
use crate::codec::message::{
    AMQP_VALUE, APPLICATION_PROPERTIES, PROPERTIES, section, wire_last_enqueued, wire_segment,
};
use crate::codec::value::Value;
use crate::model::names::quoted;
use crate::model::refusal::Refusal;

const HUB: &str = "com.microsoft:eventhub";
const PARTITION: &str = "com.microsoft:partition";

pub struct Request<'a> {
    message_id: Value<'a>,
    pub reply_to: Option<&'a str>,
    properties: Value<'a>,
    body: Value<'a>,
}

impl<'a> Request<'a> {
    /// `message` has been checked.
    pub fn of(message: &'a [u8]) -> Self {
        let [message_id, _, _, _, reply_to] = section(message, PROPERTIES).fields();
        Self {
            message_id,
            reply_to: reply_to.as_text(),
            properties: section(message, APPLICATION_PROPERTIES),
            body: section(message, AMQP_VALUE),
        }
    }

    fn text(&self, key: &str) -> &'a str {
        self.properties.get(key).as_text().unwrap_or_default()
    }

    /// The encoded reply. `capable` is whether the request's link asked for the geo-replication capability.
    pub fn answer(&self, node: Node, capable: bool, client: &mut Client) -> Vec<u8> {
        let answered = match node {
            Node::Cbs => self.put_token(client),
            Node::Management => self.read(capable, client),
        };
        answered.unwrap_or_else(|refusal| {
            let (status, condition) = status_and_condition(&refusal);
            // On `$cbs`, Python shows neither the status nor the text of a reply that has a condition.
            self.reply(status, &refusal.to_string(), (node == Node::Management).then_some(condition), Null)
        })
    }

    fn put_token(&self, client: &mut Client) -> Result<Vec<u8>, Refusal> {
        if self.text("operation") != "put-token" {
            let why =
                format!("$cbs knows only the operation put-token, not {}.", quoted(self.text("operation")));
            return Err(client.refuse(Operation::Authenticate, Refusal::NotAllowed(why)));
        }
        client.present_token_for(self.body.as_text().unwrap_or_default(), self.text("name"))?;
        Ok(self.reply(202, "Accepted", None, Null))
    }

    fn read(&self, capable: bool, client: &mut Client) -> Result<Vec<u8>, Refusal> {
        use Out::String as Text;
        // .NET presents no token to `$cbs` first, so this one may be what chooses the namespace.
        if let Some(token) = self.properties.get("security_token").as_text() {
            client.present_token(token)?;
        }
        let ok = |entries: &[(Out<'_>, Out<'_>)]| Ok(self.reply(200, "OK", None, Map(entries)));
        match (self.text("operation"), self.text("type")) {
            ("READ", HUB) => {
                let hub = client.hub_properties(self.text("name"))?;
                let ids: Vec<String> = (0..hub.partitions).map(|index| index.to_string()).collect();
                ok(&[
                    (Text("name"), Text(&hub.name)),
                    (Text("type"), Text(HUB)),
                    (Text("created_at"), Timestamp(hub.created_at.0)),
                    (Text("partition_count"), Int(hub.partitions as i32)),
                    (
                        Text("partition_ids"),
                        Out::Strings(&ids.iter().map(String::as_str).collect::<Vec<_>>()),
                    ),
                    (Text("georeplication_factor"), Int(hub.replication_factor as i32)),
                ])
            }
            ("READ", PARTITION) => {
                let number =
                    self.properties.get("partition").as_int::<i64>().map(|number| number.to_string());
                let id = number.as_deref().unwrap_or(self.text("partition"));
                let (hub, partition) = client.partition_properties(self.text("name"), id, capable)?;
                ok(&[
                    (Text("name"), Text(&hub)),
                    (Text("type"), Text(PARTITION)),
                    (Text("partition"), Text(id)),
                    (Text("begin_sequence_number_epoch"), Int(wire_segment(partition.begin_segment))),
                    (Text("begin_sequence_number"), Long(partition.begin_sequence)),
                    (Text("last_enqueued_sequence_number_epoch"), Int(wire_segment(partition.last_segment))),
                    (Text("last_enqueued_sequence_number"), Long(partition.last_sequence)),
                    (Text("last_enqueued_offset"), Text(&partition.last_offset)),
                    (Text("last_enqueued_time_utc"), wire_last_enqueued(&partition)),
                    (Text("is_partition_empty"), Bool(partition.is_empty)),
                ])
            }
            (operation, kind) => {
                let why = format!(
                    "$management can READ a {HUB} or a {PARTITION}; it cannot {} a {}.",
                    quoted(operation),
                    quoted(kind)
                );
                Err(client.refuse(Operation::Management, Refusal::NotAllowed(why)))
            }
        }
    }

    fn reply(&self, status: i32, description: &str, condition: Option<&str>, body: Out<'_>) -> Vec<u8> {
        let mut properties = [Null; 13];
        properties[5] = Out::Echo(self.message_id);
        let mut outcome = vec![
            (Out::String("status-code"), Int(status)),
            (Out::String("status-description"), Out::String(description)),
        ];
        if let Some(condition) = condition {
            outcome.push((Out::String("error-condition"), Symbol(condition)));
            // Python looks for the text under this spelling alone, and would show its user `None`.
            outcome.push((Out::String("statusDescription"), Out::String(description)));
        }
        let mut reply = Vec::new();
        Described(PROPERTIES, &List(&properties)).write(&mut reply);
        Described(APPLICATION_PROPERTIES, &Map(&outcome)).write(&mut reply);
        Described(AMQP_VALUE, &body).write(&mut reply);
        reply
    }
}
