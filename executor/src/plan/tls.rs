//! What the proxy needs to end TLS, and how a cell's programs come to trust it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use sha1::{Digest, Sha1};
use toolcell_policy::TlsSettings;
use toolcell_sandbox::{SHARE_DIR, Spec};

use super::Environment;
use super::authority::Authority;
use super::environment::{add_options, path_in};
use super::toolchains::CERTIFICATE_VARIABLES;
use crate::model::Error;

type Certificate = CertificateDer<'static>;

/// More programs that look nowhere else, besides those of [`CERTIFICATE_VARIABLES`].
const MORE_VARIABLES: [&str; 4] = [
    "DENO_CERT", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "HTTPLIB2_CA_CERTS",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
];

/// The system's roots, and those that the user has named to any tool.
static HOST_ROOTS: LazyLock<Vec<Certificate>> = LazyLock::new(|| {
    let named: HashSet<PathBuf> = bundle_variables().filter_map(path_in).collect();
    let named = named.iter().flat_map(|file| certificates_in(file).unwrap_or_default());
    let mut roots = rustls_native_certs::load_native_certs().certs;
    roots.extend(named);
    roots.sort_unstable_by(|one, other| one.cmp(other));
    roots.dedup();
    roots
});

pub(crate) struct Tls {
    pub authority: Arc<Authority>,
    /// For the connections to the real hosts, whose certificates are always checked.
    pub onward: ClientConfig,
}

fn bundle_variables() -> impl Iterator<Item = &'static str> {
    let of_files = CERTIFICATE_VARIABLES.into_iter().filter(|name| !name.ends_with("_DIR"));
    of_files.chain(MORE_VARIABLES)
}

fn certificates_in(file: &Path) -> Result<Vec<Certificate>, String> {
    let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match read {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        Ok(_) => Err(format!("{} holds no certificate", file.display())),
        Err(error) => Err(format!("cannot read {}: {error}", file.display())),
    }
}

impl Tls {
    /// Gives the cell a bundle of the authority and the host's roots, and points each kind of program at it.
    pub(super) fn new(
        settings: &TlsSettings,
        spec: &mut Spec,
        env: &mut Environment,
    ) -> Result<Self, Error> {
        let invalid = |cause| Error::InvalidOption { name: "tlsTerminate", cause };
        let authority = Authority::new(settings.authority.as_ref()).map_err(invalid)?;
        let mut trusted = HOST_ROOTS.clone();
        for file in &settings.extra_roots {
            trusted.extend(certificates_in(file).map_err(invalid)?);
        }
        // Java would refuse its whole store for one certificate that it cannot parse.
        let mut roots = RootCertStore::empty();
        trusted.retain(|certificate| roots.add(certificate.clone()).is_ok());
        let onward = ClientConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .map_err(|error| invalid(error.to_string()))?
        .with_root_certificates(roots)
        .with_no_client_auth();

        trusted.insert(0, authority.certificate.clone());
        let [bundle, store] =
            ["roots.pem", "roots.jks"].map(|name| spec.place(SHARE_DIR).join(name));
        env.extend(bundle_variables().map(|name| (name.into(), bundle.clone().into())));
        let java = format!("-Djavax.net.ssl.trustStore={}", store.display());
        add_options(env, "JAVA_TOOL_OPTIONS", &java);
        spec.files.extend([(bundle, as_pem(&trusted)), (store, as_java_key_store(&trusted))]);
        Ok(Self { authority, onward })
    }
}

fn as_pem(certificates: &[Certificate]) -> Vec<u8> {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    let encode =
        |der: &Certificate| pem::encode_config(&pem::Pem::new("CERTIFICATE", &der[..]), config);
    String::from_iter(certificates.iter().map(encode)).into()
}

/// In the format JKS, version 2, with Java's usual password.
fn as_java_key_store(certificates: &[Certificate]) -> Vec<u8> {
    const TRUSTED_CERTIFICATE: u32 = 2;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [0xfeed_feed, 2, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (number, certificate) in certificates.iter().enumerate() {
        let (alias, time) = (text(&number.to_string()), 0u64.to_be_bytes());
        let length = (certificate.len() as u32).to_be_bytes();
        let kind = TRUSTED_CERTIFICATE.to_be_bytes();
        store.extend([&kind[..], &alias, &time, &text("X.509"), &length, certificate].concat());
    }
    let password = Vec::from_iter("changeit".encode_utf16().flat_map(u16::to_be_bytes));
    let signed = [&password[..], b"Mighty Aphrodite", &store].concat();
    store.extend(Sha1::digest(signed));
    store
}
