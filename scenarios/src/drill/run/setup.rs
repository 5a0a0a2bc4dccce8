//! Making what a drill needs before its first step.

use std::collections::BTreeMap;
use std::time::Duration;

use hubsim_emulator::{AdminError, NewHub};

use super::consumers::Consumers;
use super::faults::Faults;
use super::sends::Sends;
use super::store::Store;
use super::{Run, variables};
use crate::application::part;
use crate::drill::validate::validate;
use crate::drill::{Drill, DrillError, DrillOptions, Step};
use crate::history::{Names, Recorder};
use crate::stage::{AUDIT_GROUP, JournalReader, Stage};
use crate::workload::Bodies;

const BUNDLED_PATIENCE: Duration = Duration::from_secs(60);
/// Longer than any SDK's default timers: Python's ownership lasts 180 s, and is looked at every 36 s.
const APPLICATION_PATIENCE: Duration = Duration::from_secs(300);

fn unavailable(error: impl ToString) -> DrillError {
    DrillError::Unavailable(error.to_string())
}

/// A refusal is the drill's mistake. Anything else is the emulator's absence.
fn blame(error: AdminError, mistake: impl FnOnce(AdminError) -> DrillError) -> DrillError {
    if error.code().is_some() { mistake(error) } else { unavailable(error) }
}

pub async fn prepare<'a>(drill: &'a Drill, options: &'a DrillOptions) -> Result<Run<'a>, DrillError> {
    let (cast, plan) = (validate(drill, options)?, &drill.plan);
    let bodies =
        options.bodies.as_ref().or(plan.bodies.as_ref()).map(|path| Bodies::read(path)).transpose()?;
    let scratch = tempfile::TempDir::with_prefix("hubsim-scratch-").map_err(unavailable)?;
    let mut stage = Stage::open(&options.stage).await.map_err(unavailable)?;
    let prepared = async {
        let incarnation = make_entities(&mut stage, drill, options).await?;
        let store = Store::open(drill, options, &stage.blob_connection_string).await?;
        let mut journals = Vec::new();
        for namespace in &stage.namespaces {
            journals.push(JournalReader::open(namespace).await.map_err(unavailable)?);
        }
        let producer = stage.client("hubsim-producer").map_err(unavailable)?;
        Ok((incarnation, store, journals, producer))
    };
    let (incarnation, store, journals, producer) = match prepared.await {
        Ok(prepared) => prepared,
        Err(error) => {
            stage.close().await;
            return Err(error);
        }
    };
    let names = Names {
        hub: plan.hub().into(),
        group: plan.group().into(),
        container: plan.container().into(),
        key_name: part(&stage.connection_string, "SharedAccessKeyName=").into(),
        other_groups: vec![AUDIT_GROUP.into()],
    };
    let surroundings = variables::for_applications(drill, options, &stage, scratch.path());
    let consumers = Consumers::new(cast, &surroundings, scratch);
    let has_commands = consumers.has_applications() || plan.has_step(|step| matches!(step, Step::Run(_)));
    let usual_patience = if consumers.has_applications() { APPLICATION_PATIENCE } else { BUNDLED_PATIENCE };
    let mut run = Run {
        drill,
        options,
        patience: options.patience.unwrap_or(usual_patience),
        stage,
        journals,
        recorder: Recorder::new(names, incarnation),
        regions: BTreeMap::new(),
        store,
        sends: Sends::new(producer, plan.partitions(), bodies.unwrap_or_default(), options.seed_in_force()),
        consumers,
        crashes: Default::default(),
        faults: Faults::new(plan.geo.as_ref().is_some_and(|geo| geo.get_ref().paused)),
        habits: Default::default(),
        traps: Default::default(),
        steps: Vec::new(),
        failures: Vec::new(),
        doubts: Vec::new(),
        notes: if has_commands { surroundings.notes } else { Vec::new() },
    };
    if let Err(error) = run.learn_regions().await.and(run.add_probe().await) {
        run.stage.close().await;
        return Err(unavailable(error));
    }
    Ok(run)
}

/// Returns the hub's incarnation.
async fn make_entities(stage: &mut Stage, drill: &Drill, options: &DrillOptions) -> Result<u64, DrillError> {
    let plan = &drill.plan;
    let mut hub = NewHub::new(plan.hub(), plan.partitions());
    if !plan.group().eq_ignore_ascii_case(hubsim_client::DEFAULT_CONSUMER_GROUP) {
        hub.groups.push(plan.group().into());
    }
    let place = plan.hub.as_ref().map_or(0..0, |hub| hub.span());
    let incarnation =
        stage.make_hub(hub).await.map_err(|error| blame(error, |why| drill.mistake(place, why)))?;

    for (name, value) in &plan.policies {
        let set = stage.set_policies([(name.as_str(), value.get_ref().as_str())]).await;
        set.map_err(|error| blame(error, |why| drill.mistake(value.span(), why)))?;
    }
    let chosen = options.policies.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    stage
        .set_policies(chosen)
        .await
        .map_err(|error| blame(error, |why| DrillError::Invalid(why.to_string())))?;
    if let Some(geo) = &plan.geo {
        let enabled = stage.admin.enable_geo(geo.get_ref().clone()).await;
        enabled.map_err(|error| blame(error, |why| drill.mistake(geo.span(), why)))?;
    }
    // Tried on the emulator itself, so that a bad fault is reported now, and by the one set of rules.
    for (index, step) in plan.steps.iter().enumerate() {
        let Step::Fault(fault) = step.get_ref() else { continue };
        let tried = stage.admin.add_fault((**fault).clone()).await;
        let tried = tried.map_err(|error| blame(error, |why| drill.mistake_in_step(index, why)))?;
        stage.admin.remove_fault(&tried.name).await.map_err(unavailable)?;
    }
    if plan.has_step(|step| *step == Step::AliasFailover) {
        stage.pair().await.map_err(unavailable)?;
    }
    Ok(incarnation)
}
