//! Making an AMQP message of an event that came as text and JSON.

use std::collections::BTreeMap;

use bytes::BufMut;
use serde_json::Value as Json;

use super::encode::{MAP, Out, compound, variable};
use super::message::{APPLICATION_PROPERTIES, DATA, MESSAGE_ANNOTATIONS, PROPERTIES};
use crate::broker::Span;
use crate::model::names::quoted;
use crate::model::refusal::Refusal;
use crate::model::time::Timestamp;

#[derive(Default)]
pub struct Draft<'a> {
    pub body: &'a [u8],
    pub message_id: Option<&'a str>,
    pub correlation_id: Option<&'a str>,
    pub content_type: Option<&'a str>,
    pub properties: Option<&'a BTreeMap<String, Json>>,
    /// The device whose telemetry this imitates, and when IoT Hub would have had it.
    pub device: Option<(&'a str, Timestamp)>,
}

impl Draft<'_> {
    /// Appends the message, and says where it is.
    pub fn write(&self, out: &mut Vec<u8>) -> Result<Span, Refusal> {
        let start = out.len();
        if let Some((device, now)) = self.device {
            let annotations = [
                ("iothub-connection-device-id", Out::String(device)),
                ("iothub-connection-auth-generation-id", Out::String("638400000000000000")),
                (
                    "iothub-connection-auth-method",
                    Out::String(r#"{"scope":"device","type":"sas","issuer":"iothub"}"#),
                ),
                ("iothub-enqueuedtime", Out::Timestamp(now.0)),
                ("iothub-message-source", Out::String("Telemetry")),
            ];
            let annotations = annotations.map(|(name, value)| (Out::Symbol(name), value));
            Out::Described(MESSAGE_ANNOTATIONS, &Out::Map(&annotations)).write(out);
        }
        if self.content_type.is_some_and(|text| !text.is_ascii()) {
            return Err(Refusal::Invalid("A content type must be ASCII.".into()));
        }
        if self.message_id.or(self.correlation_id).or(self.content_type).is_some() {
            let mut fields = [Out::Null; 13];
            fields[0] = self.message_id.map_or(Out::Null, Out::String);
            fields[5] = self.correlation_id.map_or(Out::Null, Out::String);
            fields[6] = self.content_type.map_or(Out::Null, Out::Symbol);
            Out::Described(PROPERTIES, &Out::List(&fields)).write(out);
        }
        if let Some(properties) = self.properties.filter(|properties| !properties.is_empty()) {
            write_properties(out, properties)?;
        }
        out.put_slice(&[0x00, 0x53, DATA]);
        variable(out, 0xA0, self.body);
        Ok(Span { start: start as u32, len: (out.len() - start) as u32 })
    }
}

/// A number takes the first of int, long and double that it fits, as it does in Azure.
fn write_properties(out: &mut Vec<u8>, properties: &BTreeMap<String, Json>) -> Result<(), Refusal> {
    if let Some((name, _)) = properties.iter().find(|(_, value)| value.is_array() || value.is_object()) {
        let name = quoted(name);
        return Err(Refusal::Invalid(format!(
            "The property {name} must be a string, a number, a boolean or null."
        )));
    }
    out.put_slice(&[0x00, 0x53, APPLICATION_PROPERTIES]);
    compound(out, MAP, |out| {
        for (name, value) in properties {
            Out::String(name).write(out);
            match (value, value.as_i64()) {
                (_, Some(whole)) => i32::try_from(whole).map_or(Out::Long(whole), Out::Int).write(out),
                (Json::Number(number), None) => {
                    out.push(0x82);
                    out.put_f64(number.as_f64().unwrap_or_default());
                }
                (Json::String(text), _) => Out::String(text).write(out),
                (Json::Bool(truth), _) => Out::Bool(*truth).write(out),
                (Json::Null | Json::Array(_) | Json::Object(_), _) => Out::Null.write(out),
            }
        }
        properties.len() * 2
    });
    Ok(())
}
