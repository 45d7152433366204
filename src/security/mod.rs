//! What clients and brokers both need to prove who they are: passwords, SCRAM and TLS.

#[cfg(feature = "server")]
mod certificates;
mod password;
pub(crate) mod pem;
pub mod scram;
mod stream;

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::str::FromStr;

#[cfg(feature = "server")]
pub use self::certificates::{Certificates, TlsFiles, certified_name};
pub use self::password::Password;
use self::scram::Hash;
pub(crate) use self::stream::Stream;

/// Room for any bundle of authorities. A larger file is the wrong one.
const FILE_BYTES_MAX: u64 = 4 << 20;

/// A setting or a file cannot be used. One line, which never quotes a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unusable(pub(crate) String);

/// A way to prove a password, by its name in SASL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mechanism {
    ScramSha256,
    #[default]
    ScramSha512,
    /// Sends the password itself, and so works only over TLS.
    Plain,
}

impl Mechanism {
    pub const ALL: [Self; 3] = [Self::ScramSha256, Self::ScramSha512, Self::Plain];

    pub fn name(self) -> &'static str {
        match self {
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
            Self::Plain => "PLAIN",
        }
    }

    pub(crate) fn hash(self) -> Option<Hash> {
        match self {
            Self::ScramSha256 => Some(Hash::Sha256),
            Self::ScramSha512 => Some(Hash::Sha512),
            Self::Plain => None,
        }
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Mechanism {
    type Err = Unusable;

    fn from_str(name: &str) -> Result<Self, Unusable> {
        let unknown =
            || Unusable("the mechanisms are SCRAM-SHA-256, SCRAM-SHA-512 and PLAIN".into());
        let mut all = Self::ALL.into_iter();
        all.find(|it| it.name().eq_ignore_ascii_case(name))
            .ok_or_else(unknown)
    }
}

/// A small UTF-8 file, without its byte order mark.
pub(crate) fn read_text(path: &Path) -> Result<String, Unusable> {
    text_of(File::open(path), path.display())
}

fn text_of(source: io::Result<impl Read>, shown: impl fmt::Display) -> Result<String, Unusable> {
    let mut text = String::new();
    source
        .and_then(|it| it.take(FILE_BYTES_MAX + 1).read_to_string(&mut text))
        .map_err(|error| Unusable(format!("cannot read {shown}: {error}")))?;
    if text.len() as u64 > FILE_BYTES_MAX {
        return Err(Unusable(format!("{shown} is larger than 4 MiB")));
    }
    Ok(text.trim_start_matches('\u{feff}').into())
}
