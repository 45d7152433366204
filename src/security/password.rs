//! A password, which cannot be printed by accident.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::{Unusable, text_of};

const BYTES_MAX: usize = 1024;

#[derive(Clone)]
pub struct Password(String);

impl Password {
    pub fn new(text: impl Into<String>) -> Result<Self, Unusable> {
        let text = text.into();
        if !(1..=BYTES_MAX).contains(&text.len()) || text.contains(char::is_control) {
            return Err(Unusable(format!(
                "a password is one line of 1 to {BYTES_MAX} bytes, without control characters"
            )));
        }
        Ok(Self(text))
    }

    /// White space around it is not part of it, so that files from any editor agree.
    pub fn read(path: &Path) -> Result<Self, Unusable> {
        Self::from_source(File::open(path), path.display())
    }

    /// As [`read`](Self::read), from all of standard input.
    pub fn read_stdin() -> Result<Self, Unusable> {
        Self::from_source(Ok(io::stdin()), "standard input")
    }

    fn from_source(
        source: io::Result<impl Read>,
        shown: impl fmt::Display,
    ) -> Result<Self, Unusable> {
        Self::new(text_of(source, &shown)?.trim())
            .map_err(|cause| Unusable(format!("{shown}: {cause}")))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(..)")
    }
}
