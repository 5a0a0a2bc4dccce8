//! Drives one [`Connection`] on a socket.

use std::io;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::connection::{Arrival, Connection, Outcome};
use crate::broker::{Client, ConnectionSignal, Hangup};

/// Azure closes a connection that has been idle for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(240);
/// How long a closing connection has to take its last answer.
const LINGER: Duration = Duration::from_secs(1);
/// The input buffer grows by no more than this beyond what has arrived, whatever length was declared.
const READ_BYTES: std::ops::RangeInclusive<usize> = 4 << 10..=1 << 20;

/// Serves a connection to its end. An error of the kind `ConnectionReset` asks for the socket to be reset.
pub async fn serve(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    client: Client,
    arrival: Arrival,
    stop: &CancellationToken,
) -> io::Result<()> {
    let signal = client.signal().clone();
    let served = async {
        tokio::select! {
            biased;
            () = signal.hung_up() => {}
            outcome = converse(&mut stream, Connection::new(client, arrival), &signal) => outcome?,
        }
        let mut sink = tokio::io::sink();
        match signal.hangup() {
            Some(Hangup::Reset) => Err(io::ErrorKind::ConnectionReset.into()),
            Some(Hangup::Silence) => {
                let ended = async {
                    while signal.hangup() == Some(Hangup::Silence) {
                        signal.woken().await;
                    }
                };
                tokio::select! {
                    _ = timeout(IDLE_TIMEOUT, tokio::io::copy(&mut stream, &mut sink)) => {}
                    () = ended => {}
                }
                Err(io::ErrorKind::ConnectionReset.into())
            }
            // Kafka has no goodbye. Closing with input unread would be a reset, and could lose the last answer.
            None | Some(Hangup::Close(_) | Hangup::Vanish) => {
                let _ = timeout(LINGER, async {
                    stream.shutdown().await.and(tokio::io::copy(&mut stream, &mut sink).await)
                })
                .await;
                Ok(())
            }
        }
    };
    stop.run_until_cancelled(served).await.unwrap_or(Ok(()))
}

async fn converse(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    mut connection: Connection,
    signal: &ConnectionSignal,
) -> io::Result<()> {
    let (mut input, mut out) = (BytesMut::new(), Vec::new());
    while let Some((request, _memory)) =
        timeout(IDLE_TIMEOUT, next_request(stream, &mut input, &mut connection)).await??
    {
        // A producer that wants no answer may leave at once.
        let is_produce = request.starts_with(&[0, 0]);
        let outcome = tokio::select! {
            biased;
            outcome = connection.handle(request, &mut out) => outcome,
            () = closed(stream, &mut input), if !is_produce => Outcome::Close,
        };
        if let Some(until) = signal.take_stall() {
            sleep_until(until.into()).await;
        }
        if signal.hangup().is_some() || outcome == Outcome::Close {
            break;
        }
        if outcome != Outcome::Silence {
            timeout(IDLE_TIMEOUT, async { stream.write_all(&out).await.and(stream.flush().await) }).await??;
        }
        if outcome == Outcome::AnswerAndClose {
            break;
        }
        // A reader that has caught up gives back the buffer of its large answers.
        if out.len() < out.capacity() / 64 {
            out = Vec::new();
        }
    }
    Ok(())
}

/// `None` once the client has left, or has declared a length that is refused.
async fn next_request(
    stream: &mut (impl AsyncRead + Unpin),
    input: &mut BytesMut,
    connection: &mut Connection,
) -> io::Result<Option<(Bytes, Option<OwnedSemaphorePermit>)>> {
    let mut memory = None;
    loop {
        let mut missing = 0;
        if let Some(length) = input.first_chunk().map(|length| u32::from_be_bytes(*length) as usize) {
            if !connection.admits(length) {
                return Ok(None);
            }
            if memory.is_none() {
                memory = connection.broker.client.memory_for(length).await;
            }
            missing = (4 + length).saturating_sub(input.len());
            if missing == 0 {
                input.advance(4);
                let request = input.split_to(length).freeze();
                if memory.is_some() {
                    // Or the buffer would outlive the leave to have it.
                    *input = BytesMut::from(&input[..]);
                }
                return Ok(Some((request, memory)));
            }
        }
        input.reserve(missing.clamp(*READ_BYTES.start(), *READ_BYTES.end()));
        if stream.read_buf(input).await? == 0 {
            return Ok(None);
        }
    }
}

/// Resolves if the client leaves while its request waits, with nothing more to be answered.
async fn closed(stream: &mut (impl AsyncRead + Unpin), input: &mut BytesMut) {
    let mut next = [0; 64];
    if input.is_empty() {
        match stream.read(&mut next).await {
            Ok(0) | Err(_) => return,
            Ok(read) => input.put_slice(&next[..read]),
        }
    }
    std::future::pending().await
}
