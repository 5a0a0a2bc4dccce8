//! For the fuzzers: what a service sends.

use bytes::{Bytes, BytesMut};

use super::{decode, opaque};
use crate::fuzz::Parser;

/// A delivered message, or frames on their way to the AMQP library.
pub const AMQP: Parser = (
    |bytes| {
        let mut wrapped = BytesMut::new();
        let has_payload =
            opaque::wrap_payloads(&mut bytes.into(), &mut wrapped).is_ok() && wrapped.len() > bytes.len();
        has_payload | decode::event(&Bytes::copy_from_slice(bytes)).is_ok()
    },
    || {
        let stamped = b"\0\x53\x72\xc1\x49\x06\xa3\x15x-opt-sequence-number\x55\x01\xa3\x0cx-opt-offset\xa1\x010\
            \xa3\x13x-opt-enqueued-time\x83\0\0\0\0\0\0\0\x01\
            \0\x53\x73\xc0\x0a\x01\x83\0\0\0\0\0\0\0\x01\0\x53\x74\xc1\x05\x02\xa1\x01p\x41\0\x53\x75\xa0\x01x";
        vec![stamped.into(), b"\0\0\0\x10\x02\0\0\0\0\x53\x14\x45\0\x53\x77\x40".into()]
    },
);
