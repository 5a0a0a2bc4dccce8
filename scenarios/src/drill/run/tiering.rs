//! The steps that move a drill's events to the remote tier.

use hubsim_emulator::{AccountChange, NewAccount, TierLimits};

use super::{Halt, Run};
use crate::drill::Trap;

impl Run<'_> {
    /// Chunks are as small as they can be and lose their files at once, so that a few events are enough.
    pub(super) async fn add_account(&self, name: &str) -> Result<(), Halt> {
        self.stage.admin.set_tier_limits(TierLimits::default().chunk_bytes(1 << 10).local_bytes(0)).await?;
        self.stage.admin.add_account(NewAccount::new(name, "scratch")).await?;
        Ok(())
    }

    pub(super) async fn drain_account(&self, name: &str) -> Result<(), Halt> {
        self.stage.admin.change_account(name, AccountChange::default().draining(true)).await?;
        Ok(())
    }

    /// What tiering has yet to do, if anything.
    pub(super) async fn untiered(&mut self) -> Result<Option<String>, Halt> {
        let status = self.stage.admin.tier_status().await?;
        if !status.settled {
            return Ok(Some(
                status.problem.unwrap_or_else(|| format!("{} chunks are waiting", status.waiting_chunks)),
            ));
        }
        let chunks = self.stage.admin.remote_chunks(&self.stage.hub.name).await?;
        let remote = chunks.iter().filter(|chunk| !chunk.local).count();
        if remote == 0 {
            let why =
                "no event is in the remote tier alone; a chunk closes only when a later send finds it full";
            return Err(Halt::Blind(why.into()));
        }
        self.traps.sprang(
            Trap::Tiering,
            self.steps.len(),
            format!("{remote} chunks were only in the remote tier"),
        );
        Ok(None)
    }
}
