//! `hubsim limits`.

use hubsim_emulator::{Limits, Sku};

use super::Common;
use crate::failure::Failure;
use crate::output::count;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the tier and the units
    Show,
    /// Change the tier, the units or both, until the emulator stops
    #[group(required = true, multiple = true)]
    Set {
        /// The tier whose quotas apply
        #[arg(long, value_name = "basic|standard|premium|dedicated")]
        sku: Option<Sku>,
        /// Throughput units; on Premium and Dedicated, the units that scale the quotas
        #[arg(long, value_name = "N")]
        units: Option<u32>,
    },
    /// Lift every limit
    Clear,
}

pub async fn run(command: Command, common: &Common) -> Result<(), Failure> {
    let admin = common.admin()?;
    let limits = match command {
        Command::Show => admin.limits().await?,
        Command::Set { sku, units } => {
            let mut limits = admin.limits().await?;
            (limits.sku, limits.units) = (sku.or(limits.sku), units.or(limits.units));
            admin.set_limits(limits).await?
        }
        Command::Clear => admin.set_limits(Limits::default()).await?,
    };
    common.show(&limits, describe)
}

pub fn describe(limits: &Limits) -> String {
    let sku = limits.sku.map_or("No tier".into(), |sku| format!("{sku} tier"));
    format!("{sku}, {}", limits.units.map_or("not throttled".into(), |units| count(units.into(), "unit")))
}
