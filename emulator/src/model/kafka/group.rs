//! One group under Kafka's classic protocol. Members join, their leader assigns, and each fetches its share.
//!
//! Joining and syncing wait for other members, so each has a call that asks and a call that looks for the answer.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;

use super::Denial;
use crate::model::refusal::Refusal;
use crate::model::time::Timestamp;

pub const MAX_ID_BYTES: usize = 1024;
pub const MAX_MEMBERS: usize = 1000;
/// Clients offer one to four. Choosing among them compares each with every other member's.
const MAX_PROTOCOLS: usize = 32;
/// What a member offers is kept while it stays, and the leader is sent that of all members at once.
const MAX_OFFER_BYTES: usize = 2 << 20;
const SESSION_TIMEOUTS: RangeInclusive<Duration> = Duration::from_secs(6)..=Duration::from_secs(300);

pub fn check_id(id: &str) -> Result<(), Denial> {
    if (1..=MAX_ID_BYTES).contains(&id.len()) { Ok(()) } else { Err(Denial::InvalidGroupId) }
}

/// Who a request says that it is from.
#[derive(Clone, Copy, Debug)]
pub struct Caller<'a> {
    /// Empty before the first join.
    pub member: &'a str,
    /// The name of a static member, which outlives its process.
    pub instance: Option<&'a str>,
    pub generation: i32,
}

/// What a member says of itself on joining.
#[derive(Clone, Debug)]
pub struct Applicant {
    pub client_id: String,
    pub host: String,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocol_type: String,
    /// Each with its metadata, the most wanted first.
    pub protocols: Vec<(String, Bytes)>,
    /// Whether it can be told its id first, so that a join which is sent again makes no second member.
    pub learns_id_first: bool,
    /// Whether it can be told that it leads, and yet must not assign.
    pub can_skip_assignment: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Joined {
    pub member: String,
    pub generation: i32,
    pub protocol: String,
    pub leader: String,
    pub skip_assignment: bool,
    /// For the leader alone: each member's id, instance and metadata.
    pub members: Vec<(String, Option<String>, Bytes)>,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub id: String,
    pub instance: Option<String>,
    pub applicant: Applicant,
    pub assignment: Bytes,
    heard_at: Timestamp,
    /// Whether it is waiting on the others, and so cannot be expected to send heartbeats.
    waiting: bool,
    answer: Option<Joined>,
}

impl Member {
    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.applicant.protocols.iter().find(|(name, _)| name == protocol).map(|(_, metadata)| metadata)
    }

    fn expires_at(&self) -> Option<Timestamp> {
        (!self.waiting).then(|| self.heard_at.plus(self.applicant.session_timeout))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    Joining {
        until: Timestamp,
    },
    Assigning {
        until: Timestamp,
    },
    #[default]
    Stable,
}

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub phase: Phase,
    pub protocol: String,
    /// In the order of their first joining.
    pub members: Vec<Member>,
    generation: i32,
    leader: String,
    /// Ids that have been handed out and not yet used, each with when it lapses.
    promised: BTreeMap<String, Timestamp>,
}

impl Group {
    pub fn is_unused(&self) -> bool {
        self.members.is_empty() && self.promised.is_empty()
    }

    pub fn protocol_type(&self) -> &str {
        self.members.first().map_or("", |member| &member.applicant.protocol_type)
    }

    /// Changes whenever a member that is waiting may have its answer.
    pub fn progress(&self) -> (Phase, i32, Vec<String>) {
        (self.phase, self.generation, self.members.iter().map(|member| member.id.clone()).collect())
    }

    fn of_instance(&self, instance: Option<&str>) -> Option<usize> {
        instance.and_then(|_| self.members.iter().position(|member| member.instance.as_deref() == instance))
    }

    fn find(&self, caller: Caller<'_>) -> Result<usize, Denial> {
        match self.of_instance(caller.instance) {
            Some(index) if self.members[index].id != caller.member => Err(Denial::FencedInstance),
            _ => {
                self.members.iter().position(|member| member.id == caller.member).ok_or(Denial::UnknownMember)
            }
        }
    }

    /// Finds a member of this generation, and takes note that it is alive.
    fn hear(&mut self, caller: Caller<'_>, now: Timestamp) -> Result<usize, Denial> {
        let index = self.find(caller)?;
        if caller.generation != self.generation {
            return Err(Denial::IllegalGeneration);
        }
        self.members[index].heard_at = now;
        Ok(index)
    }

    /// Returns the member's id, which is `fresh_id` if it had none. Its answer comes from [`Self::joined`].
    pub fn join(
        &mut self,
        caller: Caller<'_>,
        applicant: Applicant,
        fresh_id: String,
        now: Timestamp,
    ) -> Result<String, Denial> {
        if !SESSION_TIMEOUTS.contains(&applicant.session_timeout) {
            return Err(Denial::InvalidSessionTimeout);
        }
        let offered: usize = applicant.protocols.iter().map(|(name, data)| name.len() + data.len()).sum();
        if applicant.protocols.len() > MAX_PROTOCOLS || offered > MAX_OFFER_BYTES {
            let why = format!(
                "A member offers at most {MAX_PROTOCOLS} protocols, of {MAX_OFFER_BYTES} bytes in all."
            );
            return Err(Refusal::Invalid(why).into());
        }
        let known = match caller.member {
            "" => self.of_instance(caller.instance),
            id if self.promised.contains_key(id) => None,
            _ => Some(self.find(caller)?),
        };
        let others = || (0..).zip(&self.members).filter(|(at, _)| Some(*at) != known).map(|(_, other)| other);
        let shared = |(name, _): &(String, Bytes)| others().all(|other| other.metadata(name).is_some());
        if !applicant.protocols.iter().any(shared)
            || others().any(|other| other.applicant.protocol_type != applicant.protocol_type)
        {
            return Err(Denial::InconsistentProtocol);
        }
        let id = if caller.member.is_empty() { fresh_id } else { caller.member.into() };
        let Some(index) = known else { return self.admit(id, caller, applicant, now) };

        let member = &mut self.members[index];
        let (restarted, led) = (member.id != id, member.id == self.leader);
        let changed = member.applicant.protocols != applicant.protocols;
        (member.applicant, member.heard_at, member.answer) = (applicant, now, None);
        let old_id = std::mem::replace(&mut member.id, id.clone());
        if led {
            self.leader.clone_from(&id);
        }
        let undisturbed = match self.phase {
            Phase::Joining { .. } => false,
            Phase::Assigning { .. } => !restarted && !changed,
            Phase::Stable if restarted => member.metadata(&self.protocol).is_some(),
            // A leader joins again when it sees a topic change.
            Phase::Stable => !changed && !led,
        };
        if !undisturbed {
            self.rebalance(now);
            self.members[index].waiting = true;
            self.advance(now);
            return Ok(id);
        }
        let mut answer = self.answer_for(&id);
        if restarted && led {
            if self.members[index].applicant.can_skip_assignment {
                answer.skip_assignment = true;
            } else {
                // Under its old id it does not know itself for the leader, and so does not assign.
                (answer.leader, answer.members) = (old_id, Vec::new());
            }
        }
        self.members[index].answer = Some(answer);
        Ok(id)
    }

    fn admit(
        &mut self,
        id: String,
        caller: Caller<'_>,
        applicant: Applicant,
        now: Timestamp,
    ) -> Result<String, Denial> {
        self.promised.remove(&id);
        if self.members.len() + self.promised.len() >= MAX_MEMBERS {
            return Err(Denial::GroupFull);
        }
        if caller.member.is_empty() && caller.instance.is_none() && applicant.learns_id_first {
            self.promised.insert(id.clone(), now.plus(applicant.session_timeout));
            return Err(Denial::MemberIdRequired(id));
        }
        self.rebalance(now);
        self.members.push(Member {
            id: id.clone(),
            instance: caller.instance.map(String::from),
            applicant,
            assignment: Bytes::new(),
            heard_at: now,
            waiting: true,
            answer: None,
        });
        self.advance(now);
        Ok(id)
    }

    pub fn joined(&self, caller: Caller<'_>) -> Result<Option<Joined>, Denial> {
        Ok(self.members[self.find(caller)?].answer.clone())
    }

    fn answer_for(&self, id: &str) -> Joined {
        let described = self.members.iter().filter(|_| id == self.leader).map(|member| {
            let metadata = member.metadata(&self.protocol).cloned().unwrap_or_default();
            (member.id.clone(), member.instance.clone(), metadata)
        });
        Joined {
            member: id.into(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            skip_assignment: false,
            members: described.collect(),
        }
    }

    fn patience(&self, now: Timestamp) -> Timestamp {
        now.plus(
            self.members.iter().map(|member| member.applicant.rebalance_timeout).max().unwrap_or_default(),
        )
    }

    fn stop_waiting(&mut self, now: Timestamp) {
        for member in self.members.iter_mut().filter(|member| member.waiting) {
            (member.waiting, member.heard_at) = (false, now);
        }
    }

    fn rebalance(&mut self, now: Timestamp) {
        if !matches!(self.phase, Phase::Joining { .. }) {
            self.stop_waiting(now);
            self.phase = Phase::Joining { until: self.patience(now) };
        }
    }

    /// Drops the members that have been silent for too long, and ends a phase that is complete or overdue.
    pub fn advance(&mut self, now: Timestamp) {
        self.promised.retain(|_, until| *until > now);
        let (had, phase) = (self.members.len(), self.phase);
        self.members.retain(|member| {
            let late = match phase {
                Phase::Joining { until } => now >= until && member.instance.is_none(),
                Phase::Assigning { until } => now >= until,
                Phase::Stable => false,
            };
            member.expires_at().is_none_or(|at| at > now && !late)
        });
        if self.members.len() < had || matches!(phase, Phase::Assigning { until } if now >= until) {
            self.rebalance(now);
        }
        if let Phase::Joining { until } = self.phase
            && (now >= until || self.members.iter().all(|member| member.waiting))
        {
            self.open_generation(now);
        }
    }

    fn open_generation(&mut self, now: Timestamp) {
        let present = || self.members.iter().filter(|member| member.waiting);
        let Some(leader) = present().find(|member| member.id == self.leader).or_else(|| present().next())
        else {
            self.phase = Phase::Joining { until: self.patience(now) };
            return;
        };
        let is_shared = |name: &&String| self.members.iter().all(|member| member.metadata(name).is_some());
        let shared: Vec<_> =
            leader.applicant.protocols.iter().map(|(name, _)| name).filter(is_shared).collect();
        let votes = |name: &&String| {
            let prefers = |member: &&Member| {
                let mut offered = member.applicant.protocols.iter().map(|(name, _)| name);
                offered.find(|name| shared.contains(name)) == Some(*name)
            };
            self.members.iter().filter(prefers).count()
        };
        (self.protocol, self.leader) =
            (shared.iter().rev().copied().max_by_key(votes).cloned().unwrap_or_default(), leader.id.clone());
        self.generation = self.generation.wrapping_add(1) & i32::MAX;
        self.phase = Phase::Assigning { until: self.patience(now) };
        for index in 0..self.members.len() {
            self.members[index].answer = Some(self.answer_for(&self.members[index].id));
        }
        self.stop_waiting(now);
    }

    /// When [`Self::advance`] has something to do at the latest.
    pub fn deadline(&self) -> Option<Timestamp> {
        let phase = match self.phase {
            Phase::Joining { until } | Phase::Assigning { until } => Some(until),
            Phase::Stable => None,
        };
        self.members.iter().filter_map(Member::expires_at).chain(phase).min()
    }

    /// Takes the leader's assignments. Each member's own comes from [`Self::assignment`].
    pub fn sync(
        &mut self,
        caller: Caller<'_>,
        assignments: &BTreeMap<&str, &[u8]>,
        now: Timestamp,
    ) -> Result<(), Denial> {
        let index = self.hear(caller, now)?;
        match self.phase {
            Phase::Assigning { .. } if caller.member == self.leader => {
                for member in &mut self.members {
                    member.assignment = Bytes::copy_from_slice(
                        assignments.get(member.id.as_str()).copied().unwrap_or_default(),
                    );
                }
                self.phase = Phase::Stable;
                self.stop_waiting(now);
            }
            Phase::Assigning { .. } => self.members[index].waiting = true,
            Phase::Joining { .. } | Phase::Stable => {}
        }
        Ok(())
    }

    pub fn assignment(&self, caller: Caller<'_>) -> Result<Option<Bytes>, Denial> {
        let member = &self.members[self.find(caller)?];
        match self.phase {
            Phase::Assigning { .. } if caller.generation == self.generation => Ok(None),
            Phase::Stable if caller.generation == self.generation => Ok(Some(member.assignment.clone())),
            _ => Err(Denial::Rebalancing),
        }
    }

    pub fn heartbeat(&mut self, caller: Caller<'_>, now: Timestamp) -> Result<(), Denial> {
        self.hear(caller, now)?;
        if matches!(self.phase, Phase::Joining { .. }) { Err(Denial::Rebalancing) } else { Ok(()) }
    }

    /// A static member can be removed by its instance alone.
    pub fn leave(&mut self, caller: Caller<'_>, now: Timestamp) -> Result<(), Denial> {
        let named = self.of_instance(caller.instance).filter(|_| caller.member.is_empty());
        self.members.remove(named.map_or_else(|| self.find(caller), Ok)?);
        self.rebalance(now);
        self.advance(now);
        Ok(())
    }

    /// Someone who is no member may commit only while there are none, or in a transaction.
    pub fn check_commit(
        &mut self,
        caller: Caller<'_>,
        in_transaction: bool,
        now: Timestamp,
    ) -> Result<(), Denial> {
        if caller.generation < 0 && (self.members.is_empty() || in_transaction && caller.member.is_empty()) {
            return Ok(());
        }
        self.hear(caller, now)?;
        match self.phase {
            Phase::Assigning { .. } if !in_transaction => Err(Denial::Rebalancing),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn applicant(protocols: &[&str]) -> Applicant {
        Applicant {
            client_id: String::new(),
            host: String::new(),
            session_timeout: Duration::from_secs(10),
            rebalance_timeout: Duration::from_secs(30),
            protocol_type: "consumer".into(),
            protocols: protocols.iter().map(|name| ((*name).into(), Bytes::new())).collect(),
            learns_id_first: false,
            can_skip_assignment: false,
        }
    }

    fn caller(member: &str, generation: i32) -> Caller<'_> {
        Caller { member, instance: None, generation }
    }

    fn at(seconds: i64) -> Timestamp {
        Timestamp(seconds * 1000)
    }

    /// A group that `a` leads, in generation 1.
    fn led_by_a(instance: Option<&str>) -> Group {
        let mut group = Group::default();
        group
            .join(Caller { instance, ..caller("", -1) }, applicant(&["range", "sticky"]), "a".into(), at(0))
            .unwrap();
        group.sync(caller("a", 1), &[("a", &b"all"[..])].into(), at(0)).unwrap();
        group
    }

    #[test]
    fn a_newcomer_waits_for_the_others_and_they_settle_on_a_shared_protocol() {
        let mut group = led_by_a(None);
        let stranger = group.join(caller("", -1), applicant(&["other"]), "x".into(), at(1));
        assert_eq!(stranger, Err(Denial::InconsistentProtocol));
        group.join(caller("", -1), applicant(&["sticky"]), "b".into(), at(1)).unwrap();
        assert_eq!(group.joined(caller("b", -1)), Ok(None));
        assert_eq!(group.heartbeat(caller("a", 1), at(2)), Err(Denial::Rebalancing));
        assert_eq!(group.check_commit(caller("a", 1), false, at(2)), Ok(()));
        group.join(caller("a", -1), applicant(&["range", "sticky"]), String::new(), at(2)).unwrap();
        let joined = group.joined(caller("a", -1)).unwrap().unwrap();
        assert_eq!((joined.generation, &*joined.protocol, joined.members.len()), (2, "sticky", 2));
        group.sync(caller("b", 2), &BTreeMap::new(), at(3)).unwrap();
        assert_eq!(group.assignment(caller("b", 2)), Ok(None));
        group.sync(caller("a", 2), &[("b", &b"half"[..])].into(), at(3)).unwrap();
        assert_eq!(group.assignment(caller("b", 2)), Ok(Some("half".into())));
        assert_eq!(group.check_commit(caller("a", 1), false, at(3)), Err(Denial::IllegalGeneration));
        assert_eq!(group.check_commit(caller("", -1), false, at(3)), Err(Denial::UnknownMember));
    }

    #[test]
    fn a_silent_member_goes_after_its_session_and_a_stubborn_one_after_the_rebalance_timeout() {
        for (heartbeats, gone_at) in [(0, 10), (30, 31)] {
            let mut group = led_by_a(None);
            group.join(caller("", -1), applicant(&["range"]), "b".into(), at(1)).unwrap();
            for second in 1..gone_at {
                if second <= heartbeats {
                    let _ = group.heartbeat(caller("a", 1), at(second));
                }
                group.advance(at(second));
            }
            assert_eq!((group.joined(caller("b", -1)), group.deadline()), (Ok(None), Some(at(gone_at))));
            group.advance(at(gone_at));
            assert_eq!(group.joined(caller("b", -1)).unwrap().unwrap().leader, "b");
        }
    }

    #[test]
    fn a_static_member_comes_back_without_a_rebalance_and_fences_its_old_self() {
        let mut group = led_by_a(Some("host"));
        let named = |member, generation| Caller { instance: Some("host"), ..caller(member, generation) };
        group.join(named("", -1), applicant(&["range"]), "again".into(), at(5)).unwrap();
        let joined = group.joined(named("again", -1)).unwrap().unwrap();
        assert_eq!((joined.generation, &*joined.leader), (1, "a"));
        assert_eq!(group.assignment(named("again", 1)), Ok(Some("all".into())));
        assert_eq!(group.heartbeat(named("a", 1), at(5)), Err(Denial::FencedInstance));
    }
}
