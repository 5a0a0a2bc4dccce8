//! What the fuzzers under `fuzz/` run. Nothing here is promised.

use crate::{BlobStore, ConnectionString, TableStore};

pub use crate::amqp::fuzz::AMQP;

/// What takes an input and says whether it was well formed, and what gives some that are, to start from.
pub type Parser = (fn(&[u8]) -> bool, fn() -> Vec<Vec<u8>>);

/// For Event Hubs and for Storage. Nothing is dialled, and an error must never repeat any of the text.
pub const CONNECTION_STRINGS: Parser = (
    |bytes| {
        let text = String::from_utf8_lossy(bytes);
        let outcomes = [
            text.parse::<ConnectionString>().map(|parsed| assert!(parsed.port() > 0)),
            BlobStore::new(&text, "container").map(drop),
            TableStore::new(&text, "table").map(drop),
        ];
        for error in outcomes.iter().filter_map(|outcome| outcome.as_ref().err()) {
            assert!(!error.to_string().contains("s3cr"), "{error}");
        }
        outcomes.iter().any(Result::is_ok)
    },
    || {
        let seeds = [
            "Endpoint=sb://h:1/;SharedAccessKeyName=n;SharedAccessKey=s3cr3t;UseDevelopmentEmulator=true",
            "\u{feff}\"Endpoint=amqps://[::1];SharedAccessSignature=SharedAccessSignature sig=s3cr3t;EntityPath=ab\"",
            "DefaultEndpointsProtocol=http;AccountName=a;AccountKey=s3cr3t00;EndpointSuffix=test",
            "TableEndpoint=http://127.0.0.1:10002/a;SharedAccessSignature=?sig=s3cr3t",
            "UseDevelopmentStorage=true",
        ];
        seeds.map(Vec::from).into()
    },
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_seed_is_well_formed_and_noise_is_not() {
        for (parse, seeds) in [AMQP, CONNECTION_STRINGS] {
            seeds().iter().for_each(|seed| assert!(parse(seed), "{}", seed.escape_ascii()));
            assert!(!parse(&[0xFF; 100]));
        }
    }
}
