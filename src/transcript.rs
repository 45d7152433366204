//! Tests that are transcripts: each `> command` is followed by the replies that it causes, indented.
//!
//! `REWRITE_TRANSCRIPTS=1` writes the actual replies back, for review in a diff.

use std::{env, fs};

/// `path` starts at the crate's root. Each `== title` begins a scenario, on a fresh stage.
pub fn check<S>(path: &str, new_stage: impl Fn() -> S, run: impl Fn(&mut S, &str) -> Vec<String>) {
    let path = format!("{}/{path}", env!("CARGO_MANIFEST_DIR"));
    let expected = fs::read_to_string(&path).unwrap();
    let (mut actual, mut stage) = (String::new(), None);
    for line in expected.lines().filter(|line| !line.starts_with(' ')) {
        actual += &format!("{line}\n");
        if line.starts_with("==") {
            stage = Some(new_stage());
        } else if let Some(command) = line.strip_prefix("> ") {
            for reply in run(stage.as_mut().unwrap(), command) {
                actual += &format!("    {reply}\n");
            }
        }
    }
    if env::var_os("REWRITE_TRANSCRIPTS").is_some() {
        return fs::write(path, actual).unwrap();
    }
    for (index, (actual, expected)) in actual.split('\n').zip(expected.split('\n')).enumerate() {
        assert_eq!(actual, expected, "{path}:{}", index + 1);
    }
}
