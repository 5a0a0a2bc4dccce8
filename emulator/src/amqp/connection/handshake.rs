//! From the first byte to `open`. We never write first: that makes Python's socket set-up fail at random.

use std::time::Duration;

use super::{Connection, IDLE_TIMEOUT, MAX_SESSIONS, Stage};
use crate::amqp::error::AmqpError;
use crate::amqp::frame::{
    self, AMQP_HEADER, MAX_FRAME_BYTES, OPEN, SASL_HEADER, SASL_INIT, SASL_MECHANISMS, SASL_OUTCOME,
};
use crate::codec::encode::Out::{self, Null, Symbols, Ubyte, Uint, Ushort};
use crate::codec::value::Value;
use crate::model::names::{printable, quoted};

/// .NET and uamqp know only the first, which means the same as `ANONYMOUS`.
const MECHANISMS: [&str; 4] = ["MSSBCBS", "PLAIN", "ANONYMOUS", "EXTERNAL"];
/// The standard's floor.
const MIN_FRAME_BYTES: usize = 512;
const MIN_HEARTBEAT: Duration = Duration::from_millis(50);

impl Connection {
    pub(super) fn on_header(&mut self, header: &[u8; 8]) -> Result<(), AmqpError> {
        if header == SASL_HEADER && self.stage == Stage::Header {
            self.out.extend_from_slice(SASL_HEADER);
            frame::write(&mut self.out, 0, SASL_MECHANISMS, &[Symbols(&MECHANISMS)]);
            self.stage = Stage::Sasl;
        } else if header == AMQP_HEADER {
            self.out.extend_from_slice(AMQP_HEADER);
            self.stage = Stage::Open;
        } else {
            // The standard's way to say which protocol we do speak.
            self.out.extend_from_slice(if self.stage == Stage::Header { SASL_HEADER } else { AMQP_HEADER });
            return Err(AmqpError::not_allowed(format!(
                "The protocol header '{}' is not AMQP 1.0's.",
                header.escape_ascii()
            )));
        }
        Ok(())
    }

    pub(super) fn on_handshake(&mut self, code: u8, fields: Value<'_>) -> Result<(), AmqpError> {
        match (self.stage, code) {
            (Stage::Sasl, SASL_INIT) => self.on_sasl_init(fields),
            (Stage::Open, OPEN) => self.on_open(fields),
            _ => Err(AmqpError::not_allowed(format!("The performative {code:#04x} is not allowed here."))),
        }
    }

    fn on_sasl_init(&mut self, fields: Value<'_>) -> Result<(), AmqpError> {
        let [mechanism, response] = fields.fields();
        let mechanism = mechanism.as_text().unwrap_or_default();
        let known = MECHANISMS.contains(&mechanism);
        frame::write(&mut self.out, 0, SASL_OUTCOME, &[Ubyte((!known).into()), Null]);
        if !known {
            return Err(AmqpError::not_allowed(format!(
                "The SASL mechanism {} was not offered.",
                quoted(mechanism)
            )));
        }
        if mechanism == "PLAIN" {
            let mut parts = response.as_text().unwrap_or_default().splitn(3, '\0').skip(1).map(String::from);
            self.plain = parts.next().zip(parts.next());
        }
        self.stage = Stage::HeaderAfterSasl;
        Ok(())
    }

    fn on_open(&mut self, fields: Value<'_>) -> Result<(), AmqpError> {
        let [_, host, max_frame, _, idle_timeout, _, _, _, desired, properties] = fields.fields();
        self.frame_bytes =
            max_frame.as_int().unwrap_or(MAX_FRAME_BYTES).clamp(MIN_FRAME_BYTES, MAX_FRAME_BYTES);
        let idle_timeout = idle_timeout.as_int::<u32>().filter(|millis| *millis > 0);
        self.heartbeat =
            idle_timeout.map(|millis| Duration::from_millis(u64::from(millis) / 3).max(MIN_HEARTBEAT));

        let greeting = &mut self.client.greeting;
        greeting.host = host.as_text().map(printable).or(greeting.host.take());
        let version = properties.get("version").as_text().unwrap_or_default();
        greeting.library = properties
            .get("product")
            .as_text()
            .map(|product| printable(format!("{product} {version}").trim()));
        greeting.capable = desired.has_symbol("com.microsoft.georeplication");
        self.write_open();
        match self.plain.take() {
            Some((name, key)) => self.client.present_key(&name, &key).map_err(|refusal| (&refusal).into()),
            None => Ok(()),
        }
    }

    pub(super) fn write_open(&mut self) {
        let (frame_bytes, channel_max) = (Uint(MAX_FRAME_BYTES as u32), Ushort(MAX_SESSIONS as u16 - 1));
        let idle_timeout = Uint(IDLE_TIMEOUT.as_millis() as u32);
        let fields = [
            Out::String("hubsim"),
            Null,
            frame_bytes,
            channel_max,
            idle_timeout,
            Null,
            Null,
            Null,
            Null,
            Null,
        ];
        frame::write(&mut self.out, 0, OPEN, &fields);
        self.stage = Stage::Running;
    }
}
