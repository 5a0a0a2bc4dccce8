//! Azure's tiers and units, as limits that a namespace can opt in to.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// One of Azure's pricing tiers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Sku {
    /// Messages of 256 KB, and no consumer group but `$Default`.
    Basic,
    /// 10 hubs, each with 32 partitions and 20 consumer groups.
    Standard,
    /// Quotas that grow with processing units.
    Premium,
    /// Quotas that grow with capacity units.
    Dedicated,
}

impl fmt::Display for Sku {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl FromStr for Sku {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut all = [Self::Basic, Self::Standard, Self::Premium, Self::Dedicated].into_iter();
        all.find(|sku| sku.to_string().eq_ignore_ascii_case(text))
            .ok_or_else(|| "expected basic, standard, premium or dedicated".into())
    }
}

/// What a namespace is held to. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// The tier whose quotas apply.
    pub sku: Option<Sku>,
    /// Throughput units, which throttle. On Premium and Dedicated they scale the quotas instead.
    pub units: Option<u32>,
}

impl Limits {
    /// Applies a tier's quotas.
    #[must_use]
    pub fn sku(self, sku: Sku) -> Self {
        Self { sku: Some(sku), ..self }
    }

    /// Sets the number of units.
    #[must_use]
    pub fn units(self, units: u32) -> Self {
        Self { units: Some(units), ..self }
    }
}
