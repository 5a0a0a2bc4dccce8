//! What is done to the emulator, and when. It follows from the seed alone.

use std::time::Duration;

use hubsim_emulator::{Effect, Promotion};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

const BETWEEN_UPSETS: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Kill,
    /// Two kills: the second comes while the emulator recovers from the first.
    KillInRecovery,
    KillInFailover(Promotion),
    Failover(Promotion),
    Fault(Effect),
    AccountOutage,
    /// Starts or stops emptying one storage account into the other.
    ToggleDrain,
}

const UPSETS: [Step; 12] = [
    Step::Failover(Promotion::Planned),
    Step::Failover(Promotion::Forced),
    Step::Fault(Effect::Busy),
    Step::Fault(Effect::Delay),
    Step::Fault(Effect::Error),
    Step::Fault(Effect::Detach),
    Step::Fault(Effect::Drop),
    Step::Fault(Effect::Silence),
    Step::Fault(Effect::LoseAck),
    Step::Fault(Effect::Outage),
    Step::AccountOutage,
    Step::ToggleDrain,
];

/// The part of a run that has the kills.
pub fn storm(length: Duration) -> Duration {
    length * 2 / 5
}

/// In order of time. Upsets go on through the calm, so that what they leak can show too.
pub fn plan(seed: u64, length: Duration, kills: u32) -> Vec<(Duration, Step)> {
    let (mut rng, mut steps, mut killed) = (StdRng::seed_from_u64(seed), Vec::new(), 0);
    while killed < kills {
        let step = match rng.random_range(0..20) {
            0 | 1 if killed + 2 <= kills => Step::KillInRecovery,
            2 => Step::KillInFailover(Promotion::Planned),
            3 | 4 => Step::KillInFailover(Promotion::Forced),
            _ => Step::Kill,
        };
        killed += 1 + u32::from(step == Step::KillInRecovery);
        let share = (f64::from(killed) - rng.random_range(0.0..0.7)) / f64::from(kills);
        steps.push((storm(length).mul_f64(share), step));
    }
    let rounds = std::iter::repeat_with(|| {
        let mut round = UPSETS;
        round.shuffle(&mut rng);
        round
    });
    steps.extend(
        (1..).map(|count| BETWEEN_UPSETS * count).take_while(|at| *at < length).zip(rounds.flatten()),
    );
    steps.sort_by_key(|(at, _)| *at);
    steps
}

#[test]
fn a_seed_gives_one_plan_with_every_kill_in_the_storm() {
    let length = Duration::from_secs(1800);
    let steps = plan(7, length, 200);
    assert!(steps == plan(7, length, 200) && steps != plan(8, length, 200));
    let kills = steps.iter().filter(|(at, _)| *at <= storm(length)).map(|(_, step)| match step {
        Step::KillInRecovery => 2,
        other => u32::from(!UPSETS.contains(other)),
    });
    assert_eq!(kills.sum::<u32>(), 200);
}
