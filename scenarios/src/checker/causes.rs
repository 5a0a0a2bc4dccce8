//! Says why an anomaly happened, and what to do about it.

use super::{Attach, Checkpoint, Cutter, Span, Trouble};

/// A cause and its advice.
pub type Explanation = (String, &'static str);

/// How things stood on a track at some moment.
pub struct Setting<'a> {
    pub checkpoint: Option<&'a Checkpoint>,
    pub trouble: Option<&'a Trouble>,
    pub cut: Option<Span>,
    pub promoted: bool,
    /// Set while the checkpoint is from an earlier life of the hub.
    pub reborn_by_alias: Option<bool>,
}

/// A link, and how things stood when it opened.
pub struct Opening<'a> {
    pub attach: &'a Attach,
    pub setting: Setting<'a>,
}

const REFRESH: &str = "Before a promotion, let every partition write a checkpoint with a geo-aware library, idle \
                       ones too. `hubsim checkpoints doctor` finds those that have not.";
const RESET: &str = "Reset the checkpoints whenever the hub is replaced, or store the enqueued time in them and \
                     resume by that.";

/// What a filter asks for.
#[derive(PartialEq, Eq)]
enum Asked {
    Earliest,
    Latest,
    NumericOffset,
    BareSequence,
    KafkaOffset,
    Other,
}

impl Asked {
    fn by(filter: Option<&str>) -> Self {
        let Some(filter) = filter else { return Self::Other };
        let value = filter.rsplit(['>', '=']).next().unwrap_or_default().trim().trim_matches('\'');
        let is_number = |text: &str| text.parse::<u64>().is_ok();
        match value {
            "-1" => Self::Earliest,
            "@latest" => Self::Latest,
            _ if filter.starts_with("kafka") => Self::KafkaOffset,
            _ if filter.contains("x-opt-offset") && is_number(value) => Self::NumericOffset,
            _ if filter.contains("x-opt-sequence-number")
                && is_number(value.trim_start_matches("-1:").trim_start_matches(':')) =>
            {
                Self::BareSequence
            }
            _ => Self::Other,
        }
    }
}

fn quoted(filter: Option<&str>) -> String {
    filter
        .map_or("no position".into(), |filter| format!("`{}`", filter.trim_start_matches("amqp.annotation.")))
}

impl Setting<'_> {
    fn checkpoint(&self) -> String {
        let Some(checkpoint) = self.checkpoint else { return "no checkpoint".into() };
        let offset =
            checkpoint.offset.as_ref().map_or("no offset".into(), |offset| format!("offset {offset}"));
        let event = checkpoint.sequence.map_or(String::new(), |sequence| format!(" at event {sequence}"));
        format!("a checkpoint{event} ({offset})")
    }

    fn replaced_hub(&self) -> Option<&'static str> {
        self.reborn_by_alias.map(|by_alias| match by_alias {
            true => "that position is from the namespace that the alias left, and numbering began again",
            false => "that position is from before the hub was recreated, and numbering began again",
        })
    }

    fn refusal(&self) -> Option<&str> {
        self.trouble.and_then(|trouble| trouble.code.as_deref())
    }
}

impl Opening<'_> {
    /// Why a link started somewhere other than where the group had got to.
    fn explain(&self, skipped: bool) -> Explanation {
        let setting = &self.setting;
        let asked = Asked::by(self.attach.filter.as_deref());
        let from_an_end = matches!(asked, Asked::Earliest | Asked::Latest);
        let (why, advice): Explanation = if let Some(why) = setting.replaced_hub().filter(|_| !from_an_end) {
            (why.into(), RESET)
        } else if let Some(refused) = setting.trouble.filter(|trouble| from_an_end && trouble.code.is_some())
        {
            let why = format!("it fell back on that after {} was refused", quoted(refused.filter.as_deref()));
            (why, if setting.refusal() == Some("legacy-offset") { REFRESH } else { RESET })
        } else if from_an_end && setting.checkpoint.is_some() {
            (
                "it did not use the checkpoint".into(),
                "Resume from the checkpoint, and keep its store across releases.",
            )
        } else if from_an_end {
            (
                "it had nothing to resume from".into(),
                "Write checkpoints, and start at the earliest event without one. If the handler fails on a drill's \
                 events, give the drill --bodies.",
            )
        } else if let Some(cut) = setting.cut.filter(|_| skipped && asked == Asked::BareSequence) {
            (
                format!(
                    "a failover had cut {} to {} and given those numbers to new events, which a number with no \
                     segment cannot tell apart",
                    cut.first, cut.last
                ),
                "Resume and reconnect by offset, or by segment and sequence number. If the library reconnects by \
                 number, stop the consumer before a forced failover, so that it resumes from its checkpoint.",
            )
        } else if let Some(cut) = setting.cut.filter(|_| skipped && asked == Asked::KafkaOffset) {
            (
                format!(
                    "a failover had cut {} to {}, and the client did not check for truncation",
                    cut.first, cut.last
                ),
                "Use a Kafka client that checks leader epochs, such as Java's or librdkafka, or stop the consumer \
                 before a forced failover, so that it resumes from its committed offset.",
            )
        } else if asked == Asked::NumericOffset && setting.promoted {
            (
                "a numeric offset from one region means another place in the next".into(),
                "Upgrade to a geo-aware library, and let it checkpoint every partition before a promotion.",
            )
        } else if asked == Asked::NumericOffset && self.misread_a_global_offset() {
            (
                "its library read a global offset as a number".into(),
                "Do not let an old library read checkpoints that a geo-aware one wrote.",
            )
        } else if skipped {
            (
                "that is beyond what the group had been given".into(),
                "Checkpoint an event only after it, and all before it, are handled.",
            )
        } else {
            (
                "what came after that position was read again".into(),
                "Delivery is at least once: make the handler idempotent, or checkpoint more often.",
            )
        };
        let (filter, first) = (quoted(self.attach.filter.as_deref()), self.attach.first);
        (
            format!(
                "With {}, the reader asked for {filter} and started at {first}: {why}.",
                setting.checkpoint()
            ),
            advice,
        )
    }

    fn misread_a_global_offset(&self) -> bool {
        let offset = self.setting.checkpoint.and_then(|checkpoint| checkpoint.offset.as_deref());
        offset.is_some_and(|offset| offset.contains(':'))
    }
}

pub fn skipped(jump: Option<&Opening<'_>>) -> Explanation {
    match jump {
        Some(opening) => opening.explain(true),
        None => (
            "No link started beyond these events, yet the consumer went on to later ones without them."
                .into(),
            "Look for a handler that drops events or swallows its errors.",
        ),
    }
}

pub fn repeated(restart: Option<&Opening<'_>>) -> Explanation {
    match restart {
        Some(opening) => opening.explain(false),
        None => ("The consumer handled these again on the same link.".into(), "Make the handler idempotent."),
    }
}

pub fn stalled(setting: &Setting<'_>) -> Explanation {
    let checkpoint = setting.checkpoint();
    let Some(trouble) = setting.trouble else {
        let cause = format!("With {checkpoint}, no reader came for these events, and none was refused.");
        return (
            cause,
            "See whether the consumer was running, and what its output says about the checkpoint.",
        );
    };
    let reason = trouble.reason.trim_end_matches('.');
    let Some(code) = setting.refusal() else {
        let advice = "Give the group only checkpoints and offsets that its oldest library can read.";
        return (format!("With {checkpoint}, the consumer kept failing: {reason}."), advice);
    };
    let (why, advice) = match (setting.replaced_hub(), code) {
        (Some(why), _) => (why, RESET),
        (_, "legacy-offset") => {
            ("it is a numeric offset on a geo-aware link, which gets `invalid-offset`", REFRESH)
        }
        (_, "past-the-end") if setting.promoted => (
            "after the failover, that lies past the partition's end",
            "Use a library that resumes by global offset. To go on now, reset the checkpoint.",
        ),
        _ => (
            reason,
            "Make the consumer fall back on the stored sequence number or time, or reset the checkpoint.",
        ),
    };
    let filter = quoted(trouble.filter.as_deref());
    (format!("With {checkpoint}, the reader kept asking for {filter}, and was refused: {why}."), advice)
}

pub fn reordered() -> Explanation {
    (
        "The consumer had these after later events of the partition, with no restart in between.".into(),
        "Handle one partition's events one after another.",
    )
}

pub fn lost(cutter: Option<&Cutter>) -> Explanation {
    match cutter {
        Some(Cutter::Forced { to }) => (
            format!("They had not been copied to {to} when it was forced to be the primary."),
            "Use synchronous replication or a planned failover, or have producers send again what was not copied.",
        ),
        Some(Cutter::Alias) => (
            "An alias failover moves the name and the hubs, and no events.".into(),
            "Read what is left under the old namespace's own name, or use geo-replication.",
        ),
        Some(Cutter::Planned { to }) => (
            format!("The planned failover to {to} cut them, which it must never do."),
            "This is a fault in hubsim.",
        ),
        None => (
            "They are not in the log, and no failover, retention, purge or delete accounts for it.".into(),
            "Unless something else changed the hub during the drill, this is a fault in hubsim.",
        ),
    }
}

pub fn phantom(cutter: Option<&Cutter>) -> Explanation {
    let by = match cutter {
        Some(Cutter::Forced { to } | Cutter::Planned { to }) => format!("the failover to {to} cut them"),
        Some(Cutter::Alias) => "the alias failover left them behind".into(),
        None => "they vanished".into(),
    };
    (
        format!("The group had been given them before {by}."),
        "Their effects remain, but no replay will show them, and their numbers may now name other events.",
    )
}
