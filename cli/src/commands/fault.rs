//! `hubsim fault`.

use std::time::Duration;

use hubsim_emulator::{Effect, Fault, FaultError, FaultStatus, Operation};
use serde::de::{DeserializeOwned, IntoDeserializer};

use super::Common;
use crate::failure::Failure;
use crate::output::{count, duration, table, word};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a fault; it strikes every matching request unless limited
    Add(Box<Add>),
    /// List the faults, with how often each has struck
    List,
    /// Remove a fault
    Remove { name: String },
    /// Remove every fault
    Clear,
}

#[derive(clap::Args)]
pub struct Add {
    /// busy, delay, error, detach, drop, silence, lose-ack, outage or withhold
    #[arg(value_parser = by_word::<Effect>)]
    effect: Effect,
    /// A name to remove it by [default: fault-N]
    #[arg(long)]
    name: Option<String>,
    /// send, receive, attach, management, authenticate, blob or checkpoint [default: whatever suits the effect]
    #[arg(long, value_name = "OPERATION,...", value_delimiter = ',', value_parser = by_word::<Operation>)]
    on: Vec<Operation>,
    /// For delay: how long
    #[arg(long, value_parser = humantime::parse_duration)]
    delay: Option<Duration>,
    /// For error: internal, timeout, unauthorized, not-found, disabled or quota [default: internal]
    #[arg(long, value_parser = by_word::<FaultError>)]
    error: Option<FaultError>,
    /// Only this hub
    #[arg(long)]
    hub: Option<String>,
    /// Only this partition
    #[arg(long)]
    partition: Option<u32>,
    /// Only this consumer group
    #[arg(long)]
    group: Option<String>,
    /// Only the client with this identifier
    #[arg(long)]
    identifier: Option<String>,
    /// Strike at most this many times
    #[arg(long)]
    count: Option<u64>,
    /// Strike only for this long
    #[arg(long, visible_alias = "for", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// Strike with this probability, from 0 to 1
    #[arg(long, value_parser = probability)]
    chance: Option<f64>,
    /// Seeds --chance
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn by_word<T: DeserializeOwned>(word: &str) -> Result<T, serde::de::value::Error> {
    T::deserialize(word.into_deserializer())
}

/// JSON has no NaN, and would carry one as "no limit".
fn probability(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|chance| (0.0..=1.0).contains(chance)).ok_or("expected a number from 0 to 1")
}

pub async fn run(command: Command, common: &Common) -> Result<(), Failure> {
    let admin = common.admin()?;
    match command {
        Command::Add(add) => {
            let mut fault = Fault::new(add.effect);
            (fault.name, fault.on, fault.delay, fault.error) = (add.name, add.on, add.delay, add.error);
            (fault.hub, fault.partition, fault.group, fault.identifier) =
                (add.hub, add.partition, add.group, add.identifier);
            (fault.count, fault.duration, fault.chance, fault.seed) =
                (add.count, add.duration, add.chance, add.seed);
            common.show(&admin.add_fault(fault).await?, |added| list(std::slice::from_ref(added)))
        }
        Command::List => common.show(&admin.faults().await?, |faults| list(faults)),
        Command::Remove { name } => common.show(&admin.remove_fault(&name).await?, |removed| {
            format!("Removed '{name}', which struck {}.", count(removed.hits, "time"))
        }),
        Command::Clear => common.show(&admin.clear_faults().await?, |removed| {
            format!("Removed {}.", count(removed.len() as u64, "fault"))
        }),
    }
}

fn list(faults: &[FaultStatus]) -> String {
    let labelled = |parts: &[(&str, Option<String>)]| {
        let given: Vec<_> =
            parts.iter().filter_map(|(label, value)| Some(format!("{label}{}", value.as_ref()?))).collect();
        if given.is_empty() { "-".into() } else { given.join(" ") }
    };
    let rows = faults.iter().map(|FaultStatus { name, fault, hits, active, .. }| {
        [
            name.clone(),
            labelled(&[
                ("", Some(word(&fault.effect))),
                ("", fault.delay.map(duration)),
                ("", fault.error.as_ref().map(word)),
            ]),
            fault.on.iter().map(word).collect::<Vec<_>>().join(","),
            labelled(&[
                ("hub=", fault.hub.clone()),
                ("partition=", fault.partition.map(|index| index.to_string())),
                ("group=", fault.group.clone()),
                (
                    "identifier=",
                    fault.identifier.as_ref().map(|identifier| identifier.escape_debug().to_string()),
                ),
            ]),
            labelled(&[
                ("count=", fault.count.map(|count| count.to_string())),
                ("duration=", fault.duration.map(duration)),
                ("chance=", fault.chance.map(|chance| chance.to_string())),
            ]),
            format!("{hits}{}", if *active { "" } else { " (spent)" }),
        ]
    });
    table(["FAULT", "EFFECT", "ON", "AIM", "LIMIT", "HITS"], rows)
}
