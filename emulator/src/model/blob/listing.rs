//! Listing names by prefix, a page at a time, with those under a delimiter rolled up.

use std::collections::BTreeMap;
use std::ops::Bound;

pub const MAX_PAGE: usize = 5000;

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub prefix: String,
    pub delimiter: Option<String>,
    /// The `next` of the page before.
    pub marker: String,
    pub limit: usize,
}

#[derive(Clone, Debug)]
pub struct Page<T> {
    /// A name with `None` stands for all the names that start with it.
    pub entries: Vec<(String, Option<T>)>,
    pub next: Option<String>,
}

impl Selection {
    pub fn page<T, U>(&self, all: &BTreeMap<String, T>, show: impl Fn(&T) -> Option<U>) -> Page<U> {
        let from = self.prefix.as_str().max(&self.marker);
        let mut entries: Vec<(String, Option<U>)> = Vec::new();
        for (name, item) in all.range::<str, _>((Bound::Included(from), Bound::Unbounded)) {
            let Some(rest) = name.strip_prefix(&self.prefix) else { break };
            if entries.last().is_some_and(|(last, item)| item.is_none() && name.starts_with(last)) {
                continue;
            }
            let Some(item) = show(item) else { continue };
            if entries.len() >= self.limit.min(MAX_PAGE) {
                return Page { entries, next: Some(name.clone()) };
            }
            let below = self.delimiter.as_deref().and_then(|delimiter| rest.split_once(delimiter));
            entries.push(match below {
                Some((_, below)) => (name[..name.len() - below.len()].into(), None),
                None => (name.clone(), Some(item)),
            });
        }
        Page { entries, next: None }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(200))]

        #[test]
        fn pages_of_any_size_add_up_to_the_whole_listing(
            names in prop::collection::btree_set("[ab/é]{1,4}", 0..30),
            prefix in "[ab/]{0,2}",
            delimiter in prop::option::of("[a/]{1,2}"),
            limit in 1..5usize,
        ) {
            let all: BTreeMap<_, _> = names.into_iter().map(|name| (name, ())).collect();
            let mut expected: Vec<String> = all.keys().filter_map(|name| {
                let rest = name.strip_prefix(&prefix)?;
                let kept = delimiter.as_ref().and_then(|mark| Some(rest.find(mark)? + mark.len()));
                Some(format!("{prefix}{}", &rest[..kept.unwrap_or(rest.len())]))
            }).collect();
            expected.dedup();

            let (mut selection, mut listed) = (Selection { prefix, delimiter, marker: String::new(), limit }, Vec::new());
            loop {
                let page = selection.page(&all, |()| Some(()));
                prop_assert!(page.entries.len() <= limit);
                listed.extend(page.entries.into_iter().map(|(name, _)| name));
                let Some(next) = page.next else { break };
                selection.marker = next;
            }
            prop_assert_eq!(listed, expected);
        }
    }
}
