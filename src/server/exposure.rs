//! Settings that would let others past the broker's checks: refused, or at least pointed out.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;

use super::{HttpListen, ServeError, Settings};

pub fn check(settings: &Settings) -> Result<(), ServeError> {
    let http = match settings.http_listen {
        HttpListen::At(address) => Some(address).filter(is_exposed),
        HttpListen::IfFree | HttpListen::Off => None,
    };
    let exposed = Some(settings.listen).filter(is_exposed).or(http);
    let open_to_peers = (settings.peer_listen).filter(|_| settings.cluster_secret_file.is_none());
    let cause = match (&settings.authentication, settings.allow_anonymous, open_to_peers) {
        (None, true, _) => None,
        (None, false, _) => exposed.map(|address| format!(
            "anyone who can reach {address} could use this broker without a password: listen on loopback, make clients log in with --admin-password-file, or accept that with --allow-anonymous"
        )),
        (Some(_), true, _) => Some(
            "--admin-password-file and --admins make every client log in: remove them, or --allow-anonymous".into()
        ),
        (Some(_), false, Some(address)) => Some(format!(
            "anyone who can reach {address} could pose as a broker, and so skip the login: give every broker the same --cluster-secret-file"
        )),
        (Some(_), false, None) => http.filter(|_| settings.certificates.is_none()).map(|address| format!(
            "passwords sent to {address} could be read on the way: give --tls-cert-file and --tls-key-file, or keep --http-listen on loopback"
        )),
    };
    cause.map_or(Ok(()), |cause| Err(ServeError::new(cause)))
}

/// The ways around the logins that an operator may have closed by other means.
pub fn warnings(settings: &Settings) -> Vec<String> {
    if settings.authentication.is_none() {
        return Vec::new();
    }
    let certificates = settings.certificates.as_ref();
    let has_peer_tls = certificates.is_some_and(|it| it.for_dialling_peers().is_some());
    let clients = Some(settings.listen).filter(|_| certificates.is_none());
    let peers = settings.peer_listen.filter(|_| !has_peer_tls);
    let in_the_clear = [
        (clients, "--tls-cert-file and --tls-key-file"),
        (peers, "--tls-peer-ca-file"),
    ];
    let in_the_clear = in_the_clear.into_iter().filter_map(|(address, cure)| {
        let address = address.filter(is_exposed)?;
        Some(format!(
            "traffic to {address} can be read and altered on the way, despite the logins: give {cure}"
        ))
    });
    let mode = fs::metadata(&settings.data_dir).map_or(0, |it| it.permissions().mode());
    let readable = (mode & 0o001 != 0).then(|| {
        let shown = settings.data_dir.display();
        format!("any user of this machine can enter {shown}, whatever the ACLs say: chmod o= it")
    });
    in_the_clear.chain(readable).collect()
}

fn is_exposed(address: &SocketAddr) -> bool {
    !address.ip().to_canonical().is_loopback()
}
