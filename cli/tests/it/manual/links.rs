//! Relative links, and the headings that they name.

use std::path::Path;

use super::page::{Page, Placed};

pub fn check(path: &Path, page: &Page) -> Vec<Placed> {
    let broken = page.links.iter().filter(|(_, link)| !link.contains("://") && !resolves(path, link));
    broken.map(|(line, link)| (*line, format!("the link to {link} leads nowhere"))).collect()
}

fn resolves(from: &Path, link: &str) -> bool {
    let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { from.into() } else { from.parent().unwrap().join(file) };
    let has_anchor = || Page::read(&target).headings.iter().any(|heading| anchor(heading) == fragment);
    target.exists() && (fragment.is_empty() || has_anchor())
}

/// As GitHub makes it.
fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}
