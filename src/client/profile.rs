//! A file that says where a cluster is, and how to connect to it.

use std::path::Path;

use toml::{Table, Value};

use super::{Credentials, Error, Result, Security, Tls};
use crate::security::{Password, Unusable, read_text};

const KEYS: [&str; 10] = [
    "broker",
    "http",
    "user",
    "password",
    "password-file",
    "mechanism",
    "tls",
    "ca-file",
    "cert-file",
    "key-file",
];

#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// Addresses with commas between, as [`Client::connect`](super::Client::connect) takes them.
    pub broker: Option<String>,
    /// The URL of a broker's HTTP server.
    pub http: Option<String>,
    pub security: Security,
}

impl Profile {
    /// Reads a TOML file, and the files that it names. Their paths start at its directory.
    pub fn read(path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        Self::parse(&text, path.parent().unwrap_or(path))
            .map_err(|cause| Error::Invalid(format!("profile {}: {cause}", path.display())))
    }

    fn parse(text: &str, directory: &Path) -> Result<Self> {
        let keys = Keys::parse(text, directory)?;
        let security = Security {
            tls: keys.tls()?,
            credentials: keys.credentials()?,
        };
        security.check()?;
        Ok(Self {
            broker: keys.broker()?,
            http: keys.text("http")?.map(Into::into),
            security,
        })
    }
}

/// No error quotes a value, which may be a password in the wrong place.
struct Keys<'a> {
    table: Table,
    directory: &'a Path,
}

impl<'a> Keys<'a> {
    fn parse(text: &str, directory: &'a Path) -> Result<Self> {
        let written: Table = text.parse().map_err(|error: toml::de::Error| {
            let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
            let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
            let cause = error.message();
            invalid(format!(
                "line {line}: {cause}; each line is TOML, such as user = \"ada\""
            ))
        })?;
        let mut table = Table::new();
        for (key, value) in written {
            let known = key.replace('_', "-");
            if !KEYS.contains(&known.as_str()) {
                let keys = KEYS.join(", ");
                return Err(invalid(format!("unknown key {key:?}; the keys are {keys}")));
            }
            if table.insert(known, value).is_some() {
                return Err(invalid(format!("{key} is set twice; remove one")));
            }
        }
        Ok(Self { table, directory })
    }

    fn text(&self, key: &str) -> Result<Option<&str>> {
        let value = self.table.get(key).map(Value::as_str);
        let text = value.map(|it| it.ok_or_else(|| invalid(format!("{key} must be quoted text"))));
        text.transpose()
    }

    fn path(&self, key: &str) -> Result<Option<std::path::PathBuf>> {
        Ok(self.text(key)?.map(|path| self.directory.join(path)))
    }

    fn broker(&self) -> Result<Option<String>> {
        let list = self.table.get("broker").and_then(Value::as_array);
        match list.and_then(|it| it.iter().map(Value::as_str).collect::<Option<Vec<_>>>()) {
            Some(addresses) => Ok(Some(addresses.join(","))),
            None => Ok(self.text("broker")?.map(Into::into)),
        }
    }

    fn tls(&self) -> Result<Option<Tls>> {
        let (ca_file, cert_file) = (self.path("ca-file")?, self.path("cert-file")?);
        let key_file = self.path("key-file")?;
        if cert_file.is_some() != key_file.is_some() {
            return Err(invalid("give cert-file and key-file together"));
        }
        let has_files = ca_file.is_some() || cert_file.is_some();
        let is_on = match self.table.get("tls").map(Value::as_bool) {
            None => has_files,
            Some(None) => return Err(invalid("tls must be true or false, without quotes")),
            Some(Some(false)) if has_files => {
                return Err(invalid("ca-file and cert-file need tls = true"));
            }
            Some(Some(is_on)) => is_on,
        };
        let identity = cert_file.as_deref().zip(key_file.as_deref());
        is_on
            .then(|| Tls::new(ca_file.as_deref(), identity))
            .transpose()
    }

    fn credentials(&self) -> Result<Option<Credentials>> {
        let password = match (self.text("password")?, self.path("password-file")?) {
            (None, None) => None,
            (Some(text), None) => Some(Password::new(text)?),
            (None, Some(path)) => Some(Password::read(&path)?),
            (Some(_), Some(_)) => return Err(invalid("give password or password-file, not both")),
        };
        let mechanism = self.text("mechanism")?.map(str::parse).transpose()?;
        match (self.text("user")?, password) {
            (None, None) if mechanism.is_none() => Ok(None),
            (Some(user), Some(password)) => Ok(Some(Credentials::new(
                user,
                password,
                mechanism.unwrap_or_default(),
            ))),
            _ => Err(invalid("a login needs user, and password or password-file")),
        }
    }
}

fn invalid(cause: impl Into<String>) -> Error {
    Error::Invalid(cause.into())
}

impl From<Unusable> for Error {
    fn from(cause: Unusable) -> Self {
        invalid(cause.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_never_shows_its_password_whatever_is_wrong_with_it() {
        for (text, shown) in [
            ("user = 'ada'\npassword = '7777'", "ada"),
            ("user = 'ada'\npassword = 7777", "password must be quoted"),
            ("user = 'ada'\npassword = \"7777", "line 2"),
            ("user = 'ada'\npassword = x7777", "line 2"),
            ("user = 'ada'\npasword = '7777'", "unknown key \"pasword\""),
            ("password = '7777'", "needs user"),
            ("user = 'a'\npassword = '7777'\nmechanism = 'plain'", "TLS"),
            ("mechanism = '7777'", "the mechanisms are"),
            ("tls = '7777'", "true or false"),
            ("cert-file = 'a.pem'", "together"),
        ] {
            let outcome = match Profile::parse(text, Path::new("")) {
                Ok(profile) => format!("{profile:?}"),
                Err(error) => error.to_string(),
            };
            assert!(outcome.contains(shown), "{outcome}");
            assert!(!outcome.contains("7777"), "{outcome}");
        }
    }
}
