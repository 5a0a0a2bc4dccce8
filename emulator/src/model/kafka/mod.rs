//! The rules that only Kafka has. Where Azure documents none, they are Apache Kafka's.

pub mod producers;
