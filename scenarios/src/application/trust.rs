//! Having each runtime trust the emulator's CA, beside those that it trusted before.

use std::io;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};

/// Java reads no PEM. A store of trusted certificates needs no password, and so no digest at its end.
fn java_store(certificates: &[Vec<u8>]) -> Vec<u8> {
    const MAGIC: u32 = 0xFEED_FEED;
    const VERSION: u32 = 2;
    const TRUSTED: u32 = 2;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [MAGIC, VERSION, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (alias, certificate) in certificates.iter().enumerate() {
        let (alias, made_at, length) =
            (text(&alias.to_string()), [0; 8], (certificate.len() as u32).to_be_bytes());
        store.extend(
            [&TRUSTED.to_be_bytes()[..], &alias, &made_at, &text("X.509"), &length, certificate].concat(),
        );
    }
    store
}

fn pem(certificate: &[u8]) -> String {
    let lines = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n");
    format!("-----BEGIN CERTIFICATE-----\n{}-----END CERTIFICATE-----\n", String::from_iter(lines))
}

/// Writes the stores into `directory`, and returns the variables that lead to them.
pub(crate) fn variables(ca: &Path, directory: &Path) -> io::Result<Vec<(String, String)>> {
    let ours = rustls_native_certs::load_certs_from_paths(Some(ca), None).certs;
    let all = Vec::from_iter(
        ours.iter().chain(&rustls_native_certs::load_native_certs().certs).map(|it| it.to_vec()),
    );
    let (bundle, store) = (directory.join("trusted.pem"), directory.join("trusted.jks"));
    std::fs::write(&bundle, String::from_iter(all.iter().map(|certificate| pem(certificate))))?;
    std::fs::write(&store, java_store(&all))?;

    let before = std::env::var("JAVA_TOOL_OPTIONS").unwrap_or_default();
    let java = format!(
        r#"{before} -Djavax.net.ssl.trustStore="{}" -Djavax.net.ssl.trustStoreType=JKS"#,
        store.display()
    );
    let names = ["HUBSIM_CA_FILE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"];
    let bundles = names.map(|name| (name.into(), bundle.to_string_lossy().into()));
    Ok(bundles.into_iter().chain([("JAVA_TOOL_OPTIONS".into(), java.trim().into())]).collect())
}
