//! JUnit XML, for CI.

use super::DrillReport;
use crate::checker::Verdict;
use crate::drill::Matrix;
use crate::markup::escape;

struct Case {
    name: String,
    verdict: Verdict,
    message: String,
    detail: String,
    seconds: f64,
}

fn suite(name: &str, cases: &[Case]) -> String {
    let count = |verdict| cases.iter().filter(|case| case.verdict == verdict).count();
    let (name, seconds) = (escape(name), cases.iter().map(|case| case.seconds).sum::<f64>());
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n\
         <testsuite name=\"{name}\" tests=\"{}\" failures=\"{}\" errors=\"{}\" time=\"{seconds:.3}\">\n",
        cases.len(),
        count(Verdict::Fail),
        count(Verdict::Inconclusive)
    );
    for case in cases {
        let (message, detail) = (escape(&case.message), escape(&case.detail));
        // Inconclusive is an error and not a skip, which CI would let through.
        let body = match case.verdict {
            Verdict::Pass => format!("<system-out>{detail}</system-out>"),
            Verdict::Fail => format!("<failure message=\"{message}\">{detail}</failure>"),
            Verdict::Inconclusive => format!("<error message=\"{message}\">{detail}</error>"),
        };
        xml += &format!(
            "<testcase classname=\"hubsim.drill\" name=\"{}\" time=\"{:.3}\">{body}</testcase>\n",
            escape(&case.name),
            case.seconds
        );
    }
    xml + "</testsuite>\n</testsuites>\n"
}

impl DrillReport {
    /// As JUnit XML with one test case.
    pub fn to_junit(&self) -> String {
        let (name, message) = (self.drill.clone(), self.reasons.join("; "));
        suite(
            &self.drill,
            &[Case { name, verdict: self.verdict, message, detail: self.to_string(), seconds: self.seconds }],
        )
    }
}

impl Matrix {
    /// As JUnit XML with one test case.
    pub fn to_junit(&self) -> String {
        let (name, message) = (Self::NAME.into(), "see the table".into());
        suite(
            Self::NAME,
            &[Case { name, verdict: self.verdict, message, detail: self.to_string(), seconds: 0.0 }],
        )
    }
}
