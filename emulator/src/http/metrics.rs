//! `/metrics`, in Prometheus's text format. The names follow Azure Monitor's for Event Hubs.

use std::fmt::{Display, Write};

use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};

use super::App;
use super::error::ApiError;
use crate::api::GroupProgress;
use crate::broker::{Namespace, off_the_workers};
use crate::model::refusal::Refusal;

/// The samples of each metric, which the format wants together.
#[derive(Default)]
struct Exposition(Vec<(&'static str, String)>);

impl Exposition {
    fn add(&mut self, (name, help): (&'static str, &str), labels: &[(&str, &str)], value: impl Display) {
        let at = self.0.iter().position(|(known, _)| *known == name).unwrap_or_else(|| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            self.0.push((name, format!("# HELP hubsim_{name} {help}\n# TYPE hubsim_{name} {kind}\n")));
            self.0.len() - 1
        });
        // A Kafka group's id can be any text.
        let escaped = |value: &str| value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
        let labels: Vec<_> =
            labels.iter().map(|(label, value)| format!("{label}=\"{}\"", escaped(value))).collect();
        let _ = writeln!(self.0[at].1, "hubsim_{name}{{{}}} {value}", labels.join(","));
    }

    fn add_namespace(&mut self, namespace: &Namespace, groups: Vec<GroupProgress>) -> Result<(), Refusal> {
        let own = ("namespace", namespace.name());
        self.add(
            ("active_connections", "Clients that are connected."),
            &[own],
            namespace.connections.count(),
        );
        for hub in namespace.traffic() {
            let samples = [
                ("incoming_requests_total", "Sends that were stored.", hub.incoming_requests),
                ("incoming_messages_total", "Events that were stored.", hub.incoming_events),
                ("incoming_bytes_total", "The encoded size of what was stored.", hub.incoming_bytes),
                ("outgoing_messages_total", "Events that readers were given.", hub.outgoing_events),
                ("outgoing_bytes_total", "The stored size of what readers were given.", hub.outgoing_bytes),
                ("size_bytes", "The size of the hub's files.", hub.bytes),
                ("retained_messages", "Events that the hub holds.", hub.events),
                ("active_readers", "Readers that are attached.", hub.readers as u64),
            ];
            for (name, help, value) in samples {
                self.add((name, help), &[own, ("hub", &hub.hub)], value);
            }
        }
        self.add_refusals(namespace);
        for lag in namespace.hub_lags()? {
            let labels = [own, ("hub", &lag.hub), ("region", &lag.region)];
            self.add(("replication_lag_messages", "Events that a secondary lacks."), &labels, lag.events);
            self.add(
                ("replication_lag_seconds", "How long the oldest of those has waited."),
                &labels,
                lag.time.as_secs_f64(),
            );
        }
        for group in groups {
            let protocol = if group.kafka { "kafka" } else { "amqp" };
            for (index, backlog) in
                group.partitions.iter().filter_map(|row| Some((row.partition, row.backlog.as_ref()?)))
            {
                let labels = [
                    own,
                    ("hub", &group.hub),
                    ("group", &group.group),
                    ("protocol", protocol),
                    ("partition", &index.to_string()),
                ];
                self.add(
                    ("backlog_messages", "Events that a consumer group has yet to read."),
                    &labels,
                    backlog.backlog,
                );
            }
        }
        Ok(())
    }

    /// Each starts at zero, so that a rate sees the first refusal.
    fn add_refusals(&mut self, namespace: &Namespace) {
        let mut classes = [
            ("throttled_requests_total", "Requests refused as busy.", 0),
            ("quota_exceeded_errors_total", "Requests refused for a quota.", 0),
            ("server_errors_total", "Requests that failed through no fault of the client.", 0),
            ("user_errors_total", "Requests refused for any other reason.", 0),
        ];
        for (code, count) in namespace.journal.refusal_counts() {
            let class = match code {
                "busy" => 0,
                "over-quota" | "too-many-readers" => 1,
                "internal" | "disk-full" | "timed-out" | "detached" | "disconnected" => 2,
                _ => 3,
            };
            classes[class].2 += count;
        }
        for (name, help, count) in classes {
            self.add((name, help), &[("namespace", namespace.name())], count);
        }
    }
}

/// Report every namespace's traffic, errors, replication lag and backlog to Prometheus
#[utoipa::path(get, path = "/metrics", responses((status = OK, body = String, content_type = "text/plain")))]
pub async fn metrics(State(app): State<App>) -> Result<Response, ApiError> {
    let mut exposition = Exposition::default();
    for namespace in app.broker.namespaces() {
        let groups = namespace.consumers().await?.groups;
        off_the_workers(|| exposition.add_namespace(&namespace, groups))?;
    }
    let text: String = exposition.0.into_iter().map(|(_, samples)| samples).collect();
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}
