//! [`Security`] for the HTTP client.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use ureq::http::{HeaderValue, Uri};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::{Error, Result, Security, require};
use crate::security::{pem, read_text};

impl Security {
    /// `address` may be a bare `HOST:PORT`, which then has TLS if these settings do.
    pub(super) fn url(&self, address: &str) -> Result<String> {
        let scheme = match (address.contains("://"), &self.tls) {
            (true, _) => "",
            (false, Some(_)) => "https://",
            (false, None) => "http://",
        };
        require(
            !address.contains('@'),
            "a URL is no place for a password, since others can see it: use a profile",
        )?;
        Ok(format!("{scheme}{}", address.trim_end_matches('/')))
    }

    /// The header that logs in at `url`. It holds the password, so only TLS or loopback may carry it.
    pub(super) fn authorization(&self, url: &str) -> Result<Option<HeaderValue>> {
        let Some(credentials) = &self.credentials else {
            return Ok(None);
        };
        let uri = url.parse::<Uri>().unwrap_or_default();
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        require(
            is_local || uri.scheme_str() == Some("https"),
            &format!("the password could be read on its way to {url}: use https"),
        )?;
        let both = format!("{}:{}", credentials.user, credentials.password.expose());
        let value = HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(both)));
        let mut value = value.expect("base64 is legal in a header");
        value.set_sensitive(true);
        Ok(Some(value))
    }

    pub(super) fn https_config(&self) -> Result<TlsConfig> {
        let convert = |der: &[u8]| Certificate::from_der(der).to_owned();
        let ca_file = self.tls.as_ref().and_then(|tls| tls.ca_file.as_deref());
        let roots = pem::authorities(ca_file)?;
        let identity = self.tls.as_ref().and_then(|tls| tls.identity.as_ref());
        let identity = identity.map(|(cert_file, key_file)| -> Result<_> {
            let chain = pem::certificates(cert_file)?;
            let chain: Vec<_> = chain.iter().map(|it| convert(it)).collect();
            let key = PrivateKey::from_pem(read_text(key_file)?.as_bytes());
            let keyless = |_| Error::Invalid(format!("{} holds no key", key_file.display()));
            Ok(ClientCert::new_with_certs(&chain, key.map_err(keyless)?))
        });
        Ok(TlsConfig::builder()
            .unversioned_rustls_crypto_provider(pem::provider())
            .root_certs(RootCerts::from(roots.iter().map(|it| convert(it))))
            .client_cert(identity.transpose()?)
            .build())
    }
}
