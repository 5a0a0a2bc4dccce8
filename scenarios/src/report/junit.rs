//! JUnit XML, for CI.

use super::escape;
use crate::checker::Verdict;

pub(crate) struct TestCase {
    pub name: String,
    pub verdict: Verdict,
    pub message: String,
    pub detail: String,
    pub seconds: f64,
}

pub(crate) fn test_suite(name: &str, cases: &[TestCase]) -> String {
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
