//! The authority that signs the certificates which a cell is shown when the proxy ends its TLS.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const AUTHORITY_DAYS: u32 = 3650;
/// A certificate is made for each connection.
const HOST_DAYS: u32 = 30;
const MAX_COMMON_NAME: usize = 64;

/// Made on first use. Its key never leaves this process's memory.
static OF_THIS_SERVER: LazyLock<Result<Arc<Authority>, rcgen::Error>> =
    LazyLock::new(|| Authority::generate().map(Arc::new));

pub(crate) struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pub certificate: CertificateDer<'static>,
}

fn params(name: &str, days: u32) -> CertificateParams {
    let now =
        rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut params = CertificateParams::default();
    (params.not_before, params.not_after) = (now - DAY, now + DAY * days);
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, &name[..name.len().min(MAX_COMMON_NAME)]);
    // Python 3.13 refuses a certificate without it.
    params.use_authority_key_identifier_extension = true;
    params
}

impl Authority {
    /// The one in `files`, which are its certificate and its key, or else the server's own.
    pub(super) fn new(files: Option<&[PathBuf; 2]>) -> Result<Arc<Self>, String> {
        match files {
            Some([certificate, key]) => Self::load(certificate, key).map(Arc::new),
            None => OF_THIS_SERVER.as_ref().cloned().map_err(ToString::to_string),
        }
    }

    fn generate() -> Result<Self, rcgen::Error> {
        let (mut params, key) = (params("toolcell", AUTHORITY_DAYS), KeyPair::generate()?);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let certificate = params.self_signed(&key)?.into();
        Ok(Self { issuer: Issuer::new(params, key), certificate })
    }

    fn load(certificate_file: &Path, key_file: &Path) -> Result<Self, String> {
        let unusable = |file: &Path, why: &dyn std::fmt::Display| {
            format!("cannot use {}: {why}", file.display())
        };
        let certificate = CertificateDer::from_pem_file(certificate_file)
            .map_err(|error| unusable(certificate_file, &error))?;
        let key =
            PrivateKeyDer::from_pem_file(key_file).map_err(|error| unusable(key_file, &error))?;
        let key = KeyPair::try_from(&key).map_err(|error| unusable(key_file, &error))?;
        if memchr::memmem::find(&certificate, key.public_key_raw()).is_none() {
            return Err(unusable(key_file, &"it is not the key of caCertPath"));
        }
        let issuer = Issuer::from_ca_cert_der(&certificate, key)
            .map_err(|error| unusable(certificate_file, &error))?;
        Ok(Self { issuer, certificate })
    }

    /// A new chain and key for one name or address.
    pub fn certify(
        &self,
        host: &str,
    ) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), rcgen::Error> {
        let (mut params, key) = (params(host, HOST_DAYS), KeyPair::generate()?);
        params.subject_alt_names = CertificateParams::new([host.to_owned()])?.subject_alt_names;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = params.signed_by(&key, &self.issuer)?.into();
        Ok((vec![certificate, self.certificate.clone()], key.into()))
    }
}
