//! A broker's TLS settings, which follow their files while it runs.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};
use std::time::Duration;

use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, CommonState, ServerConfig};
use x509_parser::parse_x509_certificate;
use x509_parser::time::ASN1Time;

use super::{Unusable, pem, read_text};

/// Polling sees every way of replacing a file, a swapped link to its directory included.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// Vouches for the clients that show a certificate.
    pub client_ca: Option<PathBuf>,
    /// Vouches for other brokers. With it, peers must use TLS.
    pub peer_ca: Option<PathBuf>,
}

/// Each handshake asks anew. Open connections go on with what they began with.
#[derive(Clone)]
pub struct Certificates(Arc<RwLock<Loaded>>);

#[derive(Clone)]
struct Loaded {
    accepting: Arc<ServerConfig>,
    dialling: Option<Arc<ClientConfig>>,
    expiry: ASN1Time,
}

impl Certificates {
    /// Loads the files, and again whenever they change.
    pub fn follow(files: TlsFiles) -> Result<Self, Unusable> {
        let (mut tried, loaded) = (files.contents(), files.load()?);
        let certificates = Self(Arc::new(RwLock::new(loaded)));
        let shared = certificates.clone();
        std::thread::spawn(move || {
            let mut before = tried.clone();
            loop {
                std::thread::sleep(POLL_INTERVAL);
                // Files that are still changing may be half of a renewal.
                let now = files.contents();
                if now == before && now != tried {
                    shared.reload(&files);
                    tried.clone_from(&now);
                }
                before = now;
            }
        });
        Ok(certificates)
    }

    pub fn for_accepting(&self) -> Arc<ServerConfig> {
        self.loaded().accepting
    }

    /// `None` if peers need no TLS.
    pub fn for_dialling_peers(&self) -> Option<Arc<ClientConfig>> {
        self.loaded().dialling
    }

    pub fn expiry_unix_seconds(&self) -> i64 {
        self.loaded().expiry.timestamp()
    }

    fn loaded(&self) -> Loaded {
        self.0.read().expect("a panic ends the process").clone()
    }

    fn reload(&self, files: &TlsFiles) {
        match files.load() {
            Ok(loaded) => {
                let expiry = loaded.expiry;
                *self.0.write().expect("a panic ends the process") = loaded;
                tracing::info!("reloaded the TLS files; the certificate is valid until {expiry}");
            }
            Err(cause) => tracing::warn!("keeping the old TLS certificate: {cause}"),
        }
    }
}

impl fmt::Debug for Certificates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Certificates(..)")
    }
}

impl TlsFiles {
    fn contents(&self) -> Vec<Option<String>> {
        let authorities = self.client_ca.iter().chain(&self.peer_ca);
        let paths = authorities.chain([&self.cert, &self.key]);
        paths.map(|path| read_text(path).ok()).collect()
    }

    fn load(&self) -> Result<Loaded, Unusable> {
        let identity = pem::identity(&self.cert, &self.key)?;
        let expiry = expiry(&identity.cert[0], &self.cert)?;
        let verifier = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                let roots = Arc::new(pem::roots(Some(path))?);
                WebPkiClientVerifier::builder_with_provider(roots, pem::provider())
                    .allow_unauthenticated()
                    .build()
                    .expect("there is a root")
            }
        };
        let mut accepting = ServerConfig::builder_with_provider(pem::provider())
            .with_safe_default_protocol_versions()
            .expect("ring has suites for both versions")
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        if self.client_ca.is_some() {
            // A resumed session keeps its certificate unchecked, and may be resumed in turn, so a
            // client could go on logging in long after its certificate has expired.
            accepting.session_storage = Arc::new(NoServerSessionStorage {});
        }
        let peer_roots = self.peer_ca.as_deref().map(|path| pem::roots(Some(path)));
        Ok(Loaded {
            accepting: Arc::new(accepting),
            dialling: peer_roots
                .transpose()?
                .map(|roots| pem::client_config(roots, None)),
            expiry,
        })
    }
}

fn expiry(certificate: &[u8], path: &Path) -> Result<ASN1Time, Unusable> {
    let shown = path.display();
    let (_, parsed) = parse_x509_certificate(certificate)
        .map_err(|cause| Unusable(format!("the certificate in {shown} is damaged: {cause}")))?;
    match parsed.validity().not_after {
        expiry if expiry < ASN1Time::now() => Err(Unusable(format!(
            "the certificate in {shown} expired on {expiry}: renew it"
        ))),
        expiry => Ok(expiry),
    }
}

/// The common name in the certificate that a client has proved to hold, if it has exactly one.
pub fn certified_name(session: &CommonState) -> Option<String> {
    let (_, certificate) = parse_x509_certificate(session.peer_certificates()?.first()?).ok()?;
    let mut names = certificate.subject().iter_common_name();
    let name = names.next()?.as_str().ok()?;
    names.next().is_none().then(|| name.into())
}
