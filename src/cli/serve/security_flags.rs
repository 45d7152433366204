//! The flags of `leat serve` that concern logins and TLS. Secrets are in files, never in a flag.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use crate::broker::Authentication;
use crate::cluster::check_user_name;
use crate::security::{Certificates, Password, TlsFiles};

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Security")]
pub struct SecurityFlags {
    /// Make clients log in; the file holds the password of the administrator `admin`
    #[arg(long, env = "LEAT_ADMIN_PASSWORD_FILE", value_name = "FILE")]
    admin_password_file: Option<PathBuf>,

    /// Make clients log in; these users may do anything
    #[arg(long, env = "LEAT_ADMINS", value_name = "USER,...", value_parser = admins)]
    admins: Option<Admins>,

    /// Serve clients and HTTP over TLS only, with this certificate and its chain (PEM)
    #[arg(long, env = "LEAT_TLS_CERT_FILE", value_name = "FILE")]
    tls_cert_file: Option<PathBuf>,

    /// The certificate's private key (PEM)
    #[arg(long, env = "LEAT_TLS_KEY_FILE", value_name = "FILE")]
    tls_key_file: Option<PathBuf>,

    /// Let a client log in with a certificate from these authorities, as its common name
    #[arg(long, env = "LEAT_TLS_CLIENT_CA_FILE", value_name = "FILE")]
    tls_client_ca_file: Option<PathBuf>,

    /// Use TLS between brokers, whose certificates must come from these authorities
    #[arg(long, env = "LEAT_TLS_PEER_CA_FILE", value_name = "FILE")]
    tls_peer_ca_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Default)]
struct Admins(Vec<String>);

impl SecurityFlags {
    pub fn authentication(&self) -> Result<Option<Authentication>> {
        let password = self.admin_password_file.as_deref().map(Password::read);
        let password = password.transpose().context("--admin-password-file")?;
        let admins = self.admins.clone().unwrap_or_default();
        let authentication = Authentication::new(password.as_ref(), &admins.0);
        ensure!(
            authentication.is_some() || self.tls_client_ca_file.is_none(),
            "--tls-client-ca-file is for a broker whose clients log in: give --admins or --admin-password-file too"
        );
        Ok(authentication)
    }

    pub fn certificates(&self) -> Result<Option<Certificates>> {
        let client_ca = self.tls_client_ca_file.clone();
        let peer_ca = self.tls_peer_ca_file.clone();
        match (self.tls_cert_file.clone(), self.tls_key_file.clone()) {
            (None, None) if client_ca.is_none() && peer_ca.is_none() => Ok(None),
            (Some(cert), Some(key)) => Ok(Some(Certificates::follow(TlsFiles {
                cert,
                key,
                client_ca,
                peer_ca,
            })?)),
            _ => bail!("TLS needs both --tls-cert-file and --tls-key-file"),
        }
    }
}

fn admins(text: &str) -> Result<Admins, String> {
    let names = text.split(',').map(str::trim);
    let checked = names.map(|name| check_user_name(name).map(|()| name.to_owned()));
    let names = checked.collect::<Result<_, _>>();
    names.map(Admins).map_err(|cause| cause.to_string())
}
