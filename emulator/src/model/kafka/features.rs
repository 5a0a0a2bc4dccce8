//! Which of Azure's tiers has which parts of Kafka. With no tier chosen, there are all of them.

use super::Denial;
use crate::api::Sku;
use crate::model::refusal::Refusal;

const UNCOMPRESSED: u16 = 0;
const GZIP: u16 = 1;

pub fn check_endpoint(sku: Option<Sku>) -> Result<(), Refusal> {
    match sku {
        // Azure's words, as its users quote them.
        Some(Sku::Basic) => Err(Refusal::Unauthorized(
            "Kafka protocol is supported for Standard, Premium and Dedicated SKU only.".into(),
        )),
        _ => Ok(()),
    }
}

pub fn check_produce(sku: Option<Sku>, codec: u16) -> Result<(), Denial> {
    check_endpoint(sku)?;
    match (sku, codec) {
        (None, _) | (_, UNCOMPRESSED) | (Some(Sku::Premium | Sku::Dedicated), GZIP) => Ok(()),
        _ => Err(Denial::NotInTier("Only gzip is supported, and only in the Premium and Dedicated tiers.")),
    }
}

pub fn check_transactions(sku: Option<Sku>) -> Result<(), Denial> {
    match sku {
        None | Some(Sku::Premium | Sku::Dedicated) => Ok(()),
        _ => Err(Denial::NotInTier("Transactions are supported only in the Premium and Dedicated tiers.")),
    }
}

/// Azure takes 1,046,528 bytes over Kafka where it takes 1,048,576 over AMQP.
pub fn max_batch_bytes(max_message_bytes: usize) -> usize {
    max_message_bytes - 2048
}
