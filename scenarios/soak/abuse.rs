//! Carries out the plan, and counts what really happened.

use std::collections::BTreeMap;
use std::fs::File;
use std::time::Duration;

use hubsim_emulator::{AccountChange, Effect, Fault, Promotion};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use crate::plan::{Step, plan};
use crate::record::ForcedFailover;
use crate::server::{ACCOUNTS, REGIONS, Server};
use crate::{HUB, Result, Stage, usage};

const FAULT_LIFE: Duration = Duration::from_secs(2);
const FAULT_DELAY: Duration = Duration::from_millis(200);

pub struct Abuse<'a> {
    stage: &'a Stage,
    server: Server,
    rng: StdRng,
    kills: u32,
    planted: bool,
    /// How often each thing happened, for the report.
    tally: BTreeMap<&'static str, u32>,
    /// By name. A kill forgets faults, so their hits are read before each step.
    faults: BTreeMap<String, (Effect, u64)>,
    draining: bool,
}

impl<'a> Abuse<'a> {
    pub fn new(stage: &'a Stage, server: Server) -> Self {
        let (rng, tally, faults) =
            (StdRng::seed_from_u64(!stage.args.seed), BTreeMap::new(), BTreeMap::new());
        Self { stage, server, rng, kills: 0, planted: false, tally, faults, draining: false }
    }

    /// Leaves the emulator running, with no fault in force.
    pub async fn run(&mut self) -> Result<()> {
        let (stage, args) = (self.stage, &self.stage.args);
        for (at, step) in plan(args.seed, args.length, args.kills) {
            sleep(at.saturating_sub(stage.now())).await;
            eprintln!("{:7.1} s  {step:?}", stage.now().as_secs_f64());
            self.collect_faults().await?;
            self.take(step).await?;
        }
        sleep(args.length.saturating_sub(stage.now()).max(FAULT_LIFE)).await;
        self.collect_faults().await?;
        stage.admin.clear_faults().await?;
        Ok(())
    }

    async fn take(&mut self, step: Step) -> Result<()> {
        let admin = &self.stage.admin;
        match step {
            Step::Kill => self.restart().await?,
            Step::KillInRecovery => {
                self.kill().await?;
                self.server.spawn()?;
                sleep(self.micros(40_000)).await;
                self.count("kills during a start");
                self.restart().await?;
            }
            Step::KillInFailover(promotion) => self.fail_over(promotion, true).await?,
            Step::Failover(promotion) => self.fail_over(promotion, false).await?,
            Step::Fault(effect) => {
                let mut fault = Fault::new(effect).count(5);
                fault.name = Some(format!("fault-{}", self.faults.len()));
                (fault.duration, fault.chance, fault.seed) =
                    (Some(FAULT_LIFE), Some(0.5), self.stage.args.seed);
                fault.delay = (effect == Effect::Delay).then_some(FAULT_DELAY);
                self.faults.insert(admin.add_fault(fault).await?.name, (effect, 0));
            }
            Step::AccountOutage => {
                let account = ACCOUNTS[self.rng.random_range(0..ACCOUNTS.len())];
                admin.change_account(account, AccountChange::default().down(true)).await?;
                sleep(self.micros(2_000_000)).await;
                admin.change_account(account, AccountChange::default().down(false)).await?;
                self.count("outages of a storage account");
            }
            Step::ToggleDrain => {
                self.draining = !self.draining;
                admin.change_account(ACCOUNTS[0], AccountChange::default().draining(self.draining)).await?;
                self.count("drains begun or ended");
            }
        }
        Ok(())
    }

    fn micros(&mut self, most: u64) -> Duration {
        Duration::from_micros(self.rng.random_range(0..most))
    }

    fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    async fn collect_faults(&mut self) -> Result<()> {
        self.server.require_running()?;
        for status in self.stage.admin.faults().await? {
            if !status.active {
                self.stage.admin.remove_fault(&status.name).await?;
            }
            self.faults.insert(status.name, (status.fault.effect, status.hits));
        }
        Ok(())
    }

    async fn kill(&mut self) -> Result<()> {
        self.server.kill().await?;
        self.kills += 1;
        self.count("kills");
        if self.stage.args.plant_damage && !self.planted && self.kills * 2 >= self.stage.args.kills {
            self.planted = true;
            self.halve_a_chunk()?;
        }
        Ok(())
    }

    async fn restart(&mut self) -> Result<()> {
        self.kill().await?;
        self.server.spawn()?;
        self.server.ready().await.map(drop)
    }

    /// Takes the chunk that was written last, since to recovery its end is only a torn write.
    fn halve_a_chunk(&self) -> Result<()> {
        let files = usage::files(&self.stage.directory.join("data/chunks"));
        let chunks = files.filter(|(path, _)| path.extension().is_some_and(|ending| ending == "chunk"));
        let (path, file) = chunks.max_by_key(|(_, file)| file.modified().ok()).ok_or("there is no chunk")?;
        eprintln!("planted: {} is cut from {} bytes to half", path.display(), file.len());
        Ok(File::options().write(true).open(path)?.set_len(file.len() / 2)?)
    }

    /// Replication lags first, so that a planned failover has to wait and a forced one has something to cut.
    async fn fail_over(&mut self, promotion: Promotion, with_kill: bool) -> Result<()> {
        let (stage, admin) = (self.stage, &self.stage.admin);
        let (before, lag) = (admin.geo_status().await?, self.micros(500_000));
        let to = REGIONS[usize::from(before.regions[0].name == REGIONS[0])];
        let (is_forced, lagging_since) = (promotion == Promotion::Forced, stage.now().saturating_sub(lag));
        if self.rng.random() && is_forced {
            admin.pause_replication().await?;
        } else {
            admin.delay_replication(lag).await?;
        }
        sleep(self.micros(700_000)).await;
        if with_kill {
            let wait = self.micros(8000) + if is_forced { Duration::ZERO } else { lag };
            let _ = tokio::time::timeout(wait, admin.failover(to, promotion)).await;
            self.restart().await?;
        } else {
            admin.failover(to, promotion).await?;
        }
        let during = lagging_since..=stage.now();
        admin.resume_replication().await?;
        let after = admin.delay_replication(Duration::ZERO).await?;

        let is_promoted = after.segment > before.segment;
        if is_promoted != (after.regions[0].name == to) || !(is_promoted || with_kill) {
            return Err(format!("the failover to {to} is neither done nor undone: {after:?}").into());
        }
        self.count(match (is_promoted, is_forced) {
            (false, _) => "failovers that a kill prevented",
            (true, false) => "planned failovers",
            (true, true) => "forced failovers",
        });
        if is_promoted && is_forced {
            let ours = after.partitions.iter().filter(|partition| partition.hub == HUB);
            let cuts = ours.filter_map(|partition| {
                let (first, last) =
                    partition.segments.iter().find(|info| info.segment == after.segment)?.cut?;
                Some((partition.partition, first..=last))
            });
            let forced =
                ForcedFailover { to: to.into(), segment: after.segment, during, cuts: cuts.collect() };
            stage.record.lock().forced.push(forced);
        }
        Ok(())
    }

    /// Prints what was done, and returns what is wrong with it.
    pub fn conclude(mut self) -> Result<Vec<String>> {
        self.server.require_running()?;
        self.tally.iter().for_each(|(what, count)| println!("{count:>9}  {what}"));
        let mut hits = BTreeMap::<String, u64>::new();
        for (effect, count) in self.faults.values() {
            *hits.entry(format!("{effect:?}")).or_default() += count;
        }
        println!("{:>9}  strikes by {} faults: {hits:?}", hits.values().sum::<u64>(), self.faults.len());
        let idle = hits.iter().filter(|(_, count)| **count == 0);
        let mut failures: Vec<_> = idle.map(|(effect, _)| format!("no {effect} fault ever struck")).collect();
        let log = std::fs::read_to_string(&self.server.log)?;
        failures.extend(log.lines().find(|line| line.contains("panicked")).map(String::from));
        Ok(failures)
    }
}
