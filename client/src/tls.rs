//! The TLS settings that AMQP and storage connections share.

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject as _;
use rustls::{ClientConfig, RootCertStore};

use crate::{Error, ErrorKind, Result};

/// The system's roots, which `SSL_CERT_FILE` replaces, and any in `extra_pem`.
pub(crate) fn roots(extra_pem: Option<&[u8]>) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    if let Some(pem) = extra_pem {
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten());
        if roots.is_empty() {
            return Err(Error::new(ErrorKind::Tls, "the PEM text to trust holds no certificate"));
        }
    }
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Ok(roots)
}

pub(crate) fn config(roots: RootCertStore) -> Result<ClientConfig> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with only a C compiler")]
    let provider = rustls::crypto::ring::default_provider();
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::new(ErrorKind::Tls, error.to_string()))?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}
