//! What each step does.

use hubsim_emulator::{Effect, Fault, Operation, Promotion};

use super::{Halt, Run};
use crate::checker::{Fact, check};
use crate::drill::{Condition, Step};

const HOLD: &str = "drill-hold";

impl Run<'_> {
    pub(super) async fn take(&mut self, step: &Step) -> Result<(), Halt> {
        let admin = self.stage.admin.clone();
        match step {
            Step::Start(name) => self.start(name).await?,
            Step::Stop(name) => self.end(name, true).await?,
            Step::Kill(name) => self.end(name, false).await?,
            Step::Send(events) => {
                self.send_step(&Vec::from_iter(0..self.drill.plan.partitions()), *events).await?
            }
            Step::SendTo { partitions, events } => self.send_step(partitions, *events).await?,
            Step::SendRefused => {
                if self.send(&[0], 1, false).await?.is_ok() {
                    self.fail_step("a send was accepted, where the drill expects a refusal");
                }
            }
            Step::Wait(condition) => self.wait_for(*condition).await?,
            Step::EnableGeo(setup) => {
                admin.enable_geo(setup.clone()).await?;
                self.observer.learn_regions(&self.stage).await?;
            }
            Step::Replication(change) => drop(admin.change_replication(change.clone()).await?),
            Step::Failover { to, forced } => self.fail_over(to, *forced).await?,
            Step::AliasFailover => {
                self.observe().await?;
                self.end_faults().await?;
                // The hold must be there before the consumers are.
                if self.holding {
                    self.stage.namespaces[1].add_fault(self.hold()).await?;
                }
                self.stage.fail_over_alias().await?;
                let hub = self.stage.admin.hub(&self.stage.hub.name).await?;
                self.observer.reborn(hub.incarnation, true);
            }
            Step::RecreateHub => {
                self.observe().await?;
                admin.delete_hub(&self.stage.hub.name).await?;
                self.observer.drain(&self.stage).await?;
                self.observer.reborn(admin.create_hub(self.stage.hub.clone()).await?.incarnation, false);
                self.observer.learn_regions(&self.stage).await?;
            }
            Step::AddAccount(name) => self.add_account(name).await?,
            Step::DrainAccount(name) => self.drain_account(name).await?,
            Step::AdvanceClock(by) => {
                self.observe().await?;
                admin.advance_clock(*by).await?;
            }
            Step::Fault(fault) => {
                let fault = self.aimed((**fault).clone());
                self.faults.push(admin.add_fault(fault).await?.name);
            }
            Step::ClearFaults => self.end_faults().await?,
            Step::Hold => {
                self.holding = true;
                admin.add_fault(self.hold()).await?;
            }
            Step::Release => self.release().await?,
            Step::RestartEmulator => {
                // The journal goes with the emulator, so nothing may be on its way.
                if self.consumers.running() > 0 {
                    self.wait_for(Condition::Read).await?;
                }
                self.observe().await?;
                self.stage.restart().await?;
                self.observer.emulator_restarted();
            }
            Step::Run(command) => self.consumers.run_command(command, "", self.patience).await?,
            Step::Expect(expected) => {
                self.observe().await?;
                let findings = check(&self.observer.history, self.consumers.evidence());
                expected.stated_broken_by(&findings, true).iter().for_each(|why| self.fail_step(why));
            }
        }
        Ok(())
    }

    fn fail_step(&mut self, why: &str) {
        self.failures.push(format!("step {}: {why}", self.steps.len()));
    }

    async fn send_step(&mut self, partitions: &[u32], events: u32) -> Result<(), Halt> {
        let is_away = self.holding || self.consumers.running() == 0;
        // Or a consumer that starts at the latest event would miss these by chance.
        if !is_away && self.observer.progress.partitions.iter().any(|partition| !partition.ever_read) {
            self.wait_for(Condition::Readers).await?;
        }
        self.send(partitions, events, true)
            .await?
            .map_err(|why| Halt::Broke(format!("the send failed: {why}")))?;
        for span in self.observer.newly_stored.iter().rev() {
            self.sender.step_began_at.insert(span.track.partition, (span.track.life, span.start()));
        }
        if is_away {
            self.observer.record(Fact::LagSample { step: self.steps.len() });
        }
        Ok(())
    }

    async fn fail_over(&mut self, to: &str, forced: bool) -> Result<(), Halt> {
        self.observe().await?;
        let failover =
            self.stage.admin.failover(to, if forced { Promotion::Forced } else { Promotion::Planned });
        let late = |_| {
            Halt::Broke(format!("waited {} for the failover; is replication paused?", self.patience_text()))
        };
        tokio::time::timeout(self.patience, failover).await.map_err(late)??;
        self.observer.learn_regions(&self.stage).await?;
        self.observe().await
    }

    /// A fault on reading is meant for the consumer, and not for the drill's own readers.
    fn aimed(&self, mut fault: Fault) -> Fault {
        let on_readers = |operation: &Operation| matches!(operation, Operation::Receive | Operation::Attach);
        if !fault.on.is_empty() && fault.on.iter().all(on_readers) {
            fault.group.get_or_insert_with(|| self.drill.plan.group().into());
        }
        fault.name.get_or_insert_with(|| format!("step-{}", self.steps.len()));
        fault.seed ^= self.options.seed_in_force();
        fault
    }

    /// Silence costs a client one retry, where refusals would use them all up and change what it does next.
    fn hold(&self) -> Fault {
        let mut fault = self.aimed(Fault::new(Effect::Silence).on(Operation::Attach));
        (fault.name, fault.hub) = (Some(HOLD.into()), Some(self.stage.hub.name.clone()));
        fault
    }

    async fn release(&mut self) -> Result<(), Halt> {
        if std::mem::take(&mut self.holding) {
            for namespace in &self.stage.namespaces {
                match namespace.remove_fault(HOLD).await {
                    Err(error) if error.code() != Some("not-found") => return Err(error.into()),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    async fn end_faults(&mut self) -> Result<(), Halt> {
        while let Some(name) = self.faults.pop() {
            if self.stage.admin.remove_fault(&name).await?.hits == 0 {
                self.doubts.push(format!("the fault `{name}` never struck, so it has shown nothing"));
            }
        }
        Ok(())
    }

    /// Takes away all that the drill has put in the consumer's way.
    pub(super) async fn heal(&mut self) -> Result<(), Halt> {
        self.release().await?;
        self.end_faults().await?;
        if self.stage.hides_unreplicated {
            self.stage.admin.set_policies([("visibility", "committed-on-primary")]).await?;
            self.stage.hides_unreplicated = false;
            self.observer.learn_regions(&self.stage).await?;
        }
        Ok(())
    }
}
