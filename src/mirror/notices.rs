//! Tells the operator each thing once, however often it is found again.

use std::cell::{Cell, RefCell};
use std::fmt::Display;

use rustc_hash::FxHashMap;

pub struct Notices {
    tell: fn(&str),
    /// The latest that was said on each subject.
    said: RefCell<FxHashMap<String, String>>,
    has_warned: Cell<bool>,
}

impl Notices {
    pub fn new(tell: fn(&str)) -> Self {
        Self {
            tell,
            said: RefCell::default(),
            has_warned: Cell::new(false),
        }
    }

    pub fn inform(&self, subject: impl Display, text: impl Display) {
        let (subject, text) = (subject.to_string(), format!("{text:#}"));
        if self.said.borrow().get(&subject) != Some(&text) {
            (self.tell)(&format!("{subject}: {text}"));
            self.said.borrow_mut().insert(subject, text);
        }
    }

    /// For something that was asked for, and is missing from the copy.
    pub fn warn(&self, subject: impl Display, text: impl Display) {
        self.has_warned.set(true);
        self.inform(subject, text);
    }

    pub fn has_warned(&self) -> bool {
        self.has_warned.get()
    }

    /// Tells of a failure that will be retried, and of its end.
    pub fn weigh<T>(&self, what: &str, outcome: Result<T, impl Display>) {
        match outcome {
            Err(cause) => self.inform(what, format_args!("{cause:#}; trying again")),
            Ok(_) if self.said.borrow_mut().remove(what).is_some() => {
                (self.tell)(&format!("{what}: being copied again"));
            }
            Ok(_) => {}
        }
    }
}
