//! The cluster's secret, and proofs of holding it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use hmac_sha256::HMAC;

use super::SetupError;

/// Anyone who overhears a handshake can try guesses against it at leisure.
const BYTES_MIN: usize = 16;
const BYTES_MAX: usize = 4096;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub type Proof = [u8; 32];

/// Part of each proof, so that neither side can pass the other's off as its own.
#[derive(Clone, Copy)]
pub enum Side {
    Dialler,
    Acceptor,
}

/// Empty when none was given, which only another broker without one matches.
#[derive(Default)]
pub struct Secret(pub(super) Vec<u8>);

impl Secret {
    /// White space around it is not part of it, so that files from any editor agree.
    pub fn read(path: &Path) -> Result<Self, SetupError> {
        let (shown, mut bytes) = (path.display(), Vec::new());
        let read = |file: File| file.take(BYTES_MAX as u64 + 1).read_to_end(&mut bytes);
        File::open(path).and_then(read).map_err(|error| {
            SetupError(format!(
                "cannot read {shown} ({error}): give a --cluster-secret-file that this user may read"
            ))
        })?;
        let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes);
        let secret = text.trim_ascii();
        if secret.len() < BYTES_MIN || bytes.len() > BYTES_MAX {
            return Err(SetupError(format!(
                "the secret in {shown} must have {BYTES_MIN} to {BYTES_MAX} bytes: make one with `openssl rand -hex 32`"
            )));
        }
        Ok(Self(secret.to_vec()))
    }

    pub fn prove(&self, side: Side, transcript: &[u8]) -> Proof {
        self.mac(side, transcript).finalize()
    }

    /// Takes the same time wherever a false proof differs.
    pub fn verifies(&self, side: Side, transcript: &[u8], proof: &[u8]) -> bool {
        Proof::try_from(proof).is_ok_and(|proof| self.mac(side, transcript).finalize_verify(&proof))
    }

    fn mac(&self, side: Side, transcript: &[u8]) -> HMAC {
        let mut mac = HMAC::new(&self.0);
        mac.update([side as u8]);
        mac.update(transcript);
        mac
    }
}
