//! For the fuzzers: a connection's requests, and what it logs in with.

use std::net::SocketAddr;

use bytes::Bytes;
use futures_util::FutureExt;

use super::apis::samples;
use super::connection::{Arrival, Connection, Outcome};
use super::login::{Login, Mechanism};
use crate::broker::{Client, Greeting};
use crate::codec::fuzz::{batch, seal_batches};
use crate::fuzz::{GAP, Parser, STRICT, in_new_namespace, pieces, texts};

fn connection(client: Client) -> Connection {
    let local = SocketAddr::from(([127, 0, 0, 1], 9092));
    Connection::new(client, Arrival { local, peer: local, advertised: None })
}

/// A connection string as the password of PLAIN, and the message of OAUTHBEARER.
pub const KAFKA_LOGINS: Parser = (
    |bytes| {
        let mut connection = connection(STRICT.connect(Greeting::default()));
        let plain = [b"\0$ConnectionString\0", bytes].concat();
        connection.log_in(Mechanism::Bearer, bytes).is_ok()
            | connection.log_in(Mechanism::Plain, &plain).is_ok()
    },
    || {
        texts(&[
            "Endpoint=sb://h:1/;SharedAccessKeyName=RootManageSharedAccessKey;SharedAccessKey=SAS_KEY_VALUE",
        ])
    },
);

/// Each piece is one request, without its length.
pub const KAFKA_REQUESTS: Parser = (|bytes| bytes.starts_with(&[0]) && converse(bytes), conversations);

/// Returns whether every request could be read.
fn converse(bytes: &[u8]) -> bool {
    in_new_namespace("kafka", |client| {
        let (mut connection, mut out) = (connection(client()), Vec::new());
        pieces(bytes).into_iter().all(|piece| {
            let mut request = piece.to_vec();
            seal_batches(&mut request);
            // A request that would wait is dropped, as it is when its client leaves.
            if matches!(connection.login, Login::Bare(_)) {
                return connection.handle(Bytes::from(request), &mut out).now_or_never()
                    != Some(Outcome::Close);
            }
            let Some(Err(why)) = connection.answer(request.into(), &mut out).now_or_never() else {
                return true;
            };
            assert!(!why.contains("cannot be encoded"), "{why}");
            false
        })
    })
}

/// Every version of every request, after a batch has been stored.
fn conversations() -> Vec<Vec<u8>> {
    let batch = batch(0);
    let head = b"\0\0\0\x03\0\0\0\x01\0\0\xff\xff\0\x01\0\0\0\x01\0\0\0\x01\0\x02ab\0\0\0\x01\0\0\0\0\0\0\0";
    let produce = [&head[..], &[batch.len() as u8], &batch].concat();
    // The samples' numbers are as large as can be, and zero is the partition, offset and epoch that exist.
    let zeroed =
        |request: Vec<u8>| request.into_iter().map(|byte| if byte == 0x7F { 0 } else { byte }).collect();
    samples().map(|request| [produce.clone(), zeroed(request)].join(GAP)).collect()
}
