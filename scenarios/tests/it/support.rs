use hubsim_scenarios::{Drill, DrillConsumer, DrillOptions, DrillReport};

pub fn as_generation(generation: &str) -> DrillOptions {
    DrillOptions::default().consumer("new", DrillConsumer::generation(generation).unwrap())
}

pub async fn run(text: &str, options: &DrillOptions) -> DrillReport {
    Drill::from_toml("mine", text).unwrap().run(options).await.unwrap()
}

/// Such as `fail: 20 skipped`.
pub fn outcome(report: &DrillReport) -> String {
    format!("{}: {}", report.verdict, report.counts)
}

/// Such as `fail: skipped`, or `pass`.
pub fn failures(report: &DrillReport) -> String {
    let counts = report.counts;
    let all = [
        ("skipped", counts.skipped),
        ("stalled", counts.stalled),
        ("reordered", counts.reordered),
        ("ahead", counts.ahead),
    ];
    let found = all.iter().filter(|(_, count)| *count > 0).map(|(word, _)| format!(": {word}"));
    report.verdict.to_string() + &String::from_iter(found)
}
