//! Turns a delivered message into an event, moving its strings and its body and copying neither.

use std::time::SystemTime;

use bytes::Bytes;
use fe2o3_amqp::types::messaging::annotations::OwnedKey;
use fe2o3_amqp::types::messaging::{Body, DeliveryAnnotations, Message, MessageId, Properties};
use fe2o3_amqp::types::primitives::Value;

use crate::event::{ENQUEUED_TIME, Labels, OFFSET, PARTITION_KEY, SEGMENT, SEQUENCE_NUMBER};
use crate::{Error, Event, LastEnqueued, PropertyValue, ReceivedEvent, Result};

pub(super) fn event(message: Message<Body<Value>>) -> Result<ReceivedEvent> {
    let (mut sequence_number, mut found_segment, mut enqueued_time) = (None, None, None);
    let (mut offset, mut partition_key) = (None, None);
    let mut annotations = Vec::new();
    for (key, value) in message.message_annotations.into_iter().flat_map(|section| section.0) {
        let OwnedKey::Symbol(key) = key else { continue };
        match (key.as_str(), value) {
            (SEQUENCE_NUMBER, value) => sequence_number = integer(&value),
            (SEGMENT, value) => found_segment = segment(&value),
            (ENQUEUED_TIME, value) => enqueued_time = time(&value),
            (OFFSET, Value::String(text)) => offset = Some(text),
            (PARTITION_KEY, Value::String(text)) => partition_key = Some(text),
            (_, value) => annotations.push((key.0, property(value))),
        }
    }
    let missing = |name: &str| Error::protocol(format!("a delivered event has no usable {name}"));
    let properties = message.application_properties.into_iter().flat_map(|section| section.0);
    Ok(ReceivedEvent {
        sequence_number: sequence_number.ok_or_else(|| missing(SEQUENCE_NUMBER))?,
        segment: found_segment,
        offset: offset.ok_or_else(|| missing(OFFSET))?,
        enqueued_time: enqueued_time.ok_or_else(|| missing(ENQUEUED_TIME))?,
        partition_key,
        last_enqueued: message.delivery_annotations.and_then(last_enqueued),
        event: Event {
            body: body(message.body),
            properties: properties.map(|(name, value)| (name, property(value.into()))).collect(),
            annotations,
            labels: message.properties.and_then(labels),
        },
    })
}

/// Data sections are joined. Text and binary values are their bytes; other values keep their AMQP encoding.
fn body(body: Body<Value>) -> Bytes {
    let encoded = |value: &Value| serde_amqp::to_vec(value).unwrap_or_default();
    let bytes = match body {
        Body::Data(sections) => {
            let sections = sections.into_iter().map(|section| section.0.into_vec());
            sections.reduce(|all, next| append(all, &next)).unwrap_or_default()
        }
        Body::Value(value) => match value.0 {
            Value::Null => Vec::new(),
            Value::String(text) => text.into_bytes(),
            Value::Binary(bytes) => bytes.into_vec(),
            other => encoded(&other),
        },
        Body::Sequence(sections) => {
            encoded(&Value::List(sections.into_iter().flat_map(|items| items.0).collect()))
        }
        Body::Empty => Vec::new(),
    };
    bytes.into()
}

fn append(mut all: Vec<u8>, next: &[u8]) -> Vec<u8> {
    all.extend_from_slice(next);
    all
}

fn labels(properties: Properties) -> Option<Box<Labels>> {
    let id = |id: MessageId| match id {
        MessageId::String(text) => text,
        MessageId::Ulong(number) => number.to_string(),
        MessageId::Uuid(uuid) => property(Value::Uuid(uuid)).to_string(),
        MessageId::Binary(bytes) => property(Value::Binary(bytes)).to_string(),
    };
    let labels = Labels {
        message_id: properties.message_id.map(id),
        correlation_id: properties.correlation_id.map(id),
        content_type: properties.content_type.map(|symbol| symbol.0),
    };
    (labels != Labels::default()).then(|| Box::new(labels))
}

fn last_enqueued(annotations: DeliveryAnnotations) -> Option<Box<LastEnqueued>> {
    let get = |name: &str| {
        let mut pairs = annotations.0.iter();
        pairs.find(|(key, _)| matches!(key, OwnedKey::Symbol(key) if key.as_str() == name)).map(|pair| pair.1)
    };
    let Value::String(offset) = get("last_enqueued_offset")? else { return None };
    Some(Box::new(LastEnqueued {
        sequence_number: integer(get("last_enqueued_sequence_number")?)?,
        segment: get("last_enqueued_sequence_number_epoch").and_then(segment),
        offset: offset.clone(),
        enqueued_time: time(get("last_enqueued_time_utc")?)?,
        retrieved_at: time(get("runtime_info_retrieval_time_utc")?)?,
    }))
}

fn property(value: Value) -> PropertyValue {
    match value {
        Value::Null => PropertyValue::Null,
        Value::Bool(value) => value.into(),
        Value::Ubyte(value) => u64::from(value).into(),
        Value::Ushort(value) => u64::from(value).into(),
        Value::Uint(value) => value.into(),
        Value::Ulong(value) => value.into(),
        Value::Byte(value) => i64::from(value).into(),
        Value::Short(value) => i64::from(value).into(),
        Value::Int(value) => value.into(),
        Value::Long(value) => value.into(),
        Value::Float(value) => f64::from(value.0).into(),
        Value::Double(value) => value.0.into(),
        Value::Char(value) => value.to_string().into(),
        Value::Timestamp(value) => PropertyValue::Timestamp(value.milliseconds()),
        Value::Uuid(value) => PropertyValue::Uuid(value.into_inner()),
        Value::Binary(value) => value.into_vec().into(),
        Value::String(value) => value.into(),
        Value::Symbol(value) => value.0.into(),
        // .NET wraps URIs, time spans and dates with an offset in described types.
        Value::Described(described) => property(described.value),
        other => format!("{other:?}").into(),
    }
}

pub(super) fn integer(value: &Value) -> Option<i64> {
    match *value {
        Value::Long(number) => Some(number),
        Value::Int(number) => Some(number.into()),
        Value::Short(number) => Some(number.into()),
        _ => None,
    }
}

/// The wire's -1 means none.
pub(super) fn segment(value: &Value) -> Option<u64> {
    integer(value)?.try_into().ok()
}

pub(super) fn time(value: &Value) -> Option<SystemTime> {
    let Value::Timestamp(stamp) = value else { return None };
    crate::time::from_millis(stamp.milliseconds())
}
