//! Parsers for the values of flags that several commands share.

/// `NAME=VALUE`, split at the first `=`.
pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.into(), value.into())),
        _ => Err("write NAME=VALUE"),
    }
}

/// Text in which `\t`, `\n`, `\r`, `\0` and `\\` stand for what is hard to type in a shell.
pub fn escaped(text: &str) -> Result<String, &'static str> {
    let mut characters = text.chars();
    let mut plain = String::new();
    while let Some(character) = characters.next() {
        plain.push(match character {
            '\\' => match characters.next() {
                Some('t') => '\t',
                Some('n') => '\n',
                Some('r') => '\r',
                Some('0') => '\0',
                Some('\\') => '\\',
                _ => return Err(r"the escapes are \t, \n, \r, \0 and \\"),
            },
            other => other,
        });
    }
    Ok(plain)
}
