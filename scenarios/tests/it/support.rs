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
