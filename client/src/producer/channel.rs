//! The way to one address: a link that is rebuilt as needed, with retries and idempotent numbering.

use std::sync::Arc;

use tokio::sync::Mutex;

use super::Idempotence;
use crate::amqp::Connector;
use crate::amqp::encode::{Envelope, Stamp};
use crate::amqp::links::SendLink;
use crate::finish::finish;
use crate::{ErrorKind, Result};

pub(super) struct Channel {
    connector: Arc<Connector>,
    partition: Option<String>,
    idempotence: Option<Idempotence>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    link: Option<SendLink>,
    /// The last stamp that the service is known to have stored.
    stored: Option<Stamp>,
}

impl Channel {
    pub fn new(
        connector: Arc<Connector>,
        partition: Option<String>,
        idempotence: Option<Idempotence>,
    ) -> Arc<Self> {
        Arc::new(Self { connector, partition, idempotence, state: Arc::default() })
    }

    pub async fn max_size(&self) -> Result<usize> {
        let attach = || async {
            let link = self.take_link(&mut *self.state.lock().await).await?;
            let size = link.max_size();
            self.state.lock().await.link = Some(link);
            Ok(size)
        };
        self.connector.retrying(attach).await
    }

    pub async fn send(self: Arc<Self>, envelope: Envelope) -> Result<()> {
        if self.idempotence.is_some() {
            // Abandoned with its outcome unknown, a send would leave its numbers in doubt, and the
            // next events could be dropped as its duplicates.
            let mut state = self.state.clone().lock_owned().await;
            return finish(async move { self.send_numbered(&mut state, envelope).await }).await;
        }
        let envelope = Arc::new(envelope);
        self.connector.retrying(|| self.send_once(envelope.clone())).await
    }

    /// Holds the link only while queueing frames, so that sends overlap while they await outcomes.
    async fn send_once(&self, envelope: Arc<Envelope>) -> Result<()> {
        let mut state = self.state.clone().lock_owned().await;
        let mut link = self.take_link(&mut state).await?;
        let queueing = finish(async move {
            let outcome = link.start(&envelope).await?;
            state.link = Some(link);
            Ok(outcome)
        });
        queueing.await?.await
    }

    /// The caller puts the link back if it is still fit for use.
    async fn take_link(&self, state: &mut State) -> Result<SendLink> {
        if let Some(mut link) = state.link.take()
            && !link.has_ended()
        {
            return Ok(link);
        }
        let identity = state.stored.map(|stamp| Idempotence::group(stamp.producer_id, stamp.owner_level));
        // Boxed, since attaching is rare and its state would make every send's future large.
        let attach =
            SendLink::attach(&self.connector, self.partition.as_deref(), identity.or(self.idempotence));
        let link = Box::pin(attach).await?;
        if self.idempotence.is_some() {
            state.stored = Some(link.last_stamp()?);
        }
        Ok(link)
    }

    async fn send_numbered(&self, state: &mut State, mut envelope: Envelope) -> Result<()> {
        let (mut failures, mut last_sent) = (0, None);
        loop {
            let attempt = self.send_numbered_once(state, &mut envelope, &mut last_sent);
            let Err(error) = self.connector.attempt(attempt).await else { return Ok(()) };
            // A cut can take the service's count back. The next attach learns the new one.
            if error.kind() == ErrorKind::OutOfOrder && failures == 0 {
                failures += 1;
            } else if let Err(error) = self.connector.back_off(error, &mut failures).await {
                // These events may yet be stored, so later ones must not reuse their identity.
                state.stored = None;
                return Err(error);
            }
        }
    }

    async fn send_numbered_once(
        &self,
        state: &mut State,
        envelope: &mut Envelope,
        last_sent: &mut Option<Stamp>,
    ) -> Result<()> {
        let mut link = self.take_link(state).await?;
        let stored = state.stored.unwrap_or_default();
        // If the new link reports our last number, only the answer was lost.
        if *last_sent != Some(stored) {
            envelope.stamp(stored);
            *last_sent = Some(stored.advanced(envelope.len()));
            link.start(envelope).await?.await?;
        }
        *state = State { link: Some(link), stored: *last_sent };
        Ok(())
    }
}
