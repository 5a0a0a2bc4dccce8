//! The generated certificate authority. It is kept in the data directory, so clients need to trust it only once.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

const DAY: Duration = Duration::from_secs(86_400);
const CA_DAYS: u32 = 20 * 365;
/// Apple's verifier takes none for longer than 825 days.
const SERVER_DAYS: u32 = 800;

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    /// Its certificate, as PEM.
    pub file: PathBuf,
}

fn certificate(name: String, days: u32) -> CertificateParams {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let mut params = CertificateParams::default();
    // From yesterday, since a container's clock and its host's can differ.
    params.not_before = rcgen::date_time_ymd(1970, 1, 1) + now - DAY;
    params.not_after = params.not_before + DAY * days;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// By a rename, so that a crash leaves the whole file or none.
#[cfg_attr(not(unix), allow(unused_variables))]
fn write(path: &Path, text: &str, public: bool, durable: bool) -> std::io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    fs::create_dir_all(directory)?;
    // Only its owner can read a temporary file.
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(text.as_bytes())?;
    #[cfg(unix)]
    if public {
        file.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
    }
    if durable {
        file.as_file().sync_all()?;
    }
    file.persist(path)?;
    Ok(())
}

impl Authority {
    /// Loads the one under `data`, or makes it. A certificate that is missing, or is not the key's, is made again.
    pub fn open(data: &Path, durable: bool) -> Result<Self, String> {
        let directory = std::path::absolute(data).unwrap_or_else(|_| data.into()).join("tls");
        let (key_file, file) = (directory.join("ca-key.pem"), directory.join("ca.pem"));
        let at = |path: &Path, why: &dyn std::fmt::Display| format!("{}: {why}", path.display());
        let key = match fs::read(&key_file) {
            Ok(pem) => KeyPair::from_pem(&String::from_utf8_lossy(&pem))
                .map_err(|_| at(&key_file, &"the CA's key is damaged; delete it to have a new CA made"))?,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let key = KeyPair::generate().map_err(|error| at(&key_file, &error))?;
                write(&key_file, &key.serialize_pem(), false, durable)
                    .map_err(|error| at(&key_file, &error))?;
                key
            }
            Err(error) => return Err(at(&key_file, &error)),
        };
        // Named after its key, so that a trust store can hold those of several emulators.
        let public = key.public_key_raw();
        let mut params = certificate(format!("hubsim CA {:08x}", crc32fast::hash(public)), CA_DAYS);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let stored = CertificateDer::from_pem_file(&file);
        if !stored.is_ok_and(|der| der.windows(public.len()).any(|bytes| bytes == public)) {
            let pem = params.self_signed(&key).map_err(|error| at(&file, &error))?.pem();
            write(&file, &pem, true, durable).map_err(|error| at(&file, &error))?;
        }
        Ok(Self { issuer: Issuer::new(params, key), file })
    }

    /// A server's certificate for these host names and addresses, and its key.
    pub fn issue(
        &self,
        names: &[String],
    ) -> Result<(CertificateDer<'static>, PrivateKeyDer<'static>), rcgen::Error> {
        let (key, mut params) = (KeyPair::generate()?, certificate("hubsim".into(), SERVER_DAYS));
        params.subject_alt_names = CertificateParams::new(names)?.subject_alt_names;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 and later insist on it.
        params.use_authority_key_identifier_extension = true;
        Ok((params.signed_by(&key, &self.issuer)?.into(), PrivateKeyDer::Pkcs8(key.serialize_der().into())))
    }
}
