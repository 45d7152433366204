//! Certificates and keys from PEM files, and a client's TLS settings made of them.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};

use super::{Unusable, read_text};

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, as the manual says"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Unusable> {
    let text = read_text(path)?;
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    // The parser's own errors quote the file, which may hold a key.
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| {
        Unusable(format!(
            "{} must hold whole certificates in PEM, each from a line -----BEGIN CERTIFICATE-----",
            path.display()
        ))
    })
}

pub fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, Unusable> {
    PrivateKeyDer::from_pem_slice(read_text(path)?.as_bytes()).map_err(|_| {
        let shown = path.display();
        Unusable(format!(
            "{shown} must hold a private key in PEM, without a passphrase"
        ))
    })
}

/// A certificate, those that vouch for it, and its key.
pub fn identity(cert_file: &Path, key_file: &Path) -> Result<CertifiedKey, Unusable> {
    let (chain, key) = (certificates(cert_file)?, private_key(key_file)?);
    CertifiedKey::from_der(chain, key, &provider()).map_err(|cause| {
        let (cert_file, key_file) = (cert_file.display(), key_file.display());
        Unusable(match cause {
            rustls::Error::InconsistentKeys(_) => {
                format!("{key_file} is not the key of the first certificate in {cert_file}")
            }
            _ => format!("cannot use {cert_file} with {key_file}: {cause}"),
        })
    })
}

/// The authorities in `ca_file`, or without one those that the system trusts.
pub fn authorities(ca_file: Option<&Path>) -> Result<Vec<CertificateDer<'static>>, Unusable> {
    ca_file.map_or_else(
        || Ok(rustls_native_certs::load_native_certs().certs),
        certificates,
    )
}

pub fn roots(ca_file: Option<&Path>) -> Result<RootCertStore, Unusable> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities(ca_file)?);
    match (roots.is_empty(), ca_file) {
        (false, _) => Ok(roots),
        (true, Some(path)) => Err(Unusable(format!(
            "{} holds no valid certificate",
            path.display()
        ))),
        (true, None) => Err(Unusable(
            "this system trusts no certificate authority: give a ca-file".into(),
        )),
    }
}

pub fn client_config(roots: RootCertStore, identity: Option<CertifiedKey>) -> Arc<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("ring has suites for both versions")
        .with_root_certificates(roots);
    Arc::new(match identity {
        Some(it) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(it))),
        None => builder.with_no_client_auth(),
    })
}
