//! Changing a profile by dotted keys: once for a setting, and once for each cell of a sweep.

use toml::{Table, Value};

use crate::toml_file::unknown;

const MAX_CELLS: usize = 256;
/// A cell's label names them all.
const MAX_KEYS: usize = 100;
/// Each part of a key is a level of recursion, and each cell has a copy of it.
const MAX_KEY_BYTES: usize = 200;

/// The keys that one cell sets, with their values.
pub(super) type Settings = Vec<(String, Value)>;

/// Every combination of the axes. The keys of one axis move together.
pub(super) fn cells(axes: &[Table]) -> Result<Vec<Settings>, String> {
    let axes = axes.iter().map(steps).collect::<Result<Vec<_>, _>>()?;
    let count: f64 = axes.iter().map(|steps| steps.len() as f64).product();
    if count > MAX_CELLS as f64 {
        return Err(format!("the sweep has {count} cells, and the limit is {MAX_CELLS}"));
    }
    let mut keys: Vec<_> = axes.iter().flat_map(|steps| &steps[0]).map(|(key, _)| key).collect();
    if keys.len() > MAX_KEYS {
        return Err(format!("the sweep has {} keys, and the limit is {MAX_KEYS}", keys.len()));
    }
    keys.sort();
    if let Some(pair) = keys.windows(2).find(|pair| pair[0] == pair[1]) {
        return Err(format!("the sweep names `{}` twice", pair[0]));
    }
    Ok(axes.iter().fold(vec![Vec::new()], |cells, steps| {
        cells.iter().flat_map(|cell| steps.iter().map(move |step| [&cell[..], step].concat())).collect()
    }))
}

fn steps(axis: &Table) -> Result<Vec<Settings>, String> {
    let mut lists = Vec::new();
    flatten("", axis, &mut lists)?;
    let length = lists.first().map(|(_, values)| values.len()).ok_or("a [[sweep]] names no key")?;
    if let Some((key, _)) = lists.iter().find(|(_, values)| values.len() != length) {
        return Err(format!(
            "`{key}` and `{}` are in one [[sweep]], so they move together and need equally many values",
            lists[0].0
        ));
    }
    if length > MAX_CELLS {
        return Err(format!(
            "`{}` has {length} values, and a sweep has at most {MAX_CELLS} cells",
            lists[0].0
        ));
    }
    let step =
        |index: usize| lists.iter().map(|(key, values)| (key.clone(), values[index].clone())).collect();
    Ok((0..length).map(step).collect())
}

fn check_length(key: &str) -> Result<(), String> {
    if key.len() <= MAX_KEY_BYTES {
        return Ok(());
    }
    Err(format!("a key has at most {MAX_KEY_BYTES} characters, and `{key:.40}...` has more"))
}

/// A dotted key means the same whether or not it is quoted.
fn flatten<'a>(prefix: &str, table: &'a Table, lists: &mut Vec<(String, &'a [Value])>) -> Result<(), String> {
    for (key, value) in table {
        let key = format!("{prefix}{key}");
        check_length(&key)?;
        match value {
            _ if ["sweep", "repeat"].contains(&key.as_str()) => {
                return Err(format!("`{key}` cannot be swept"));
            }
            Value::Table(inner) => flatten(&format!("{key}."), inner, lists)?,
            Value::Array(values) if !values.is_empty() => lists.push((key, values)),
            _ => return Err(format!("the sweep needs a list of values for `{key}`, such as [1, 2]")),
        }
    }
    Ok(())
}

/// Whether setting `key` leaves a sweep of `swept` nothing to vary.
pub(super) fn covers(key: &str, swept: &str) -> bool {
    key.split('.').count() == swept.split('.').count()
        && key.split('.').zip(swept.split('.')).all(|(ours, theirs)| ours == "*" || ours == theirs)
}

/// Sets a dotted key, in which `*` stands for every name at its level.
pub(super) fn set(table: &mut Table, key: &str, value: &Value) -> Result<(), String> {
    check_length(key)?;
    set_in(table, "", key, value).map_err(|why| format!("`{key}` cannot be set: {why}"))
}

fn set_in(table: &mut Table, parent: &str, key: &str, value: &Value) -> Result<(), String> {
    let Some((first, rest)) = key.split_once('.') else {
        table.insert(key.into(), value.clone());
        return Ok(());
    };
    // Within these, a slip of the finger would otherwise add a whole new part to the run.
    let holds_names = ["hubs", "producers", "processors", "forward", "endpoints"].contains(&parent);
    let known: Vec<_> = table.keys().map(String::as_str).collect();
    let names: Vec<String> = match first {
        "*" if known.is_empty() => return Err(format!("there is nothing in `{parent}`")),
        "*" => table.keys().cloned().collect(),
        _ if holds_names && !known.contains(&first) => return Err(unknown("name", first, &known)),
        _ => vec![first.into()],
    };
    for name in names {
        let inner = table.entry(&name).or_insert_with(|| Table::new().into());
        let inner = inner.as_table_mut().ok_or_else(|| format!("`{name}` is not a table"))?;
        set_in(inner, if holds_names { "" } else { &name }, rest, value)?;
    }
    Ok(())
}

/// A value as it was typed on a command line, where text needs no quotes.
pub(super) fn typed(text: &str) -> Value {
    let parsed = toml::from_str::<Table>(&format!("value = {text}"));
    parsed.ok().and_then(|mut table| table.remove("value")).unwrap_or_else(|| text.into())
}

/// Such as `batch=100 prefetch=200`: each key by its last part, unless two would look alike.
pub(super) fn label(settings: &Settings) -> String {
    fn last(key: &str) -> &str {
        key.rsplit('.').next().unwrap_or(key)
    }
    let part = |(key, value): &(String, Value)| {
        let alike = settings.iter().filter(|(other, _)| last(other) == last(key)).count();
        let value = value.as_str().map_or_else(|| serde_json::json!(value).to_string(), String::from);
        format!("{}={}", if alike > 1 { key } else { last(key) }, value.replace(char::is_control, " "))
    };
    settings.iter().map(part).collect::<Vec<_>>().join(" ")
}
