//! What happened in a run, so that a test can tell that it was not idle.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Mutex};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

/// The events that scenarios and disks have noted, and the lines that the broker has logged.
#[derive(Clone, Default)]
pub struct Reached(Arc<Mutex<BTreeSet<String>>>);

impl Reached {
    pub fn note(&self, event: &str) {
        let mut events = self.0.lock().unwrap();
        if !events.contains(event) {
            events.insert(event.into());
        }
    }

    /// Each of `wanted` must be part of some event. A replay of one seed is excused.
    #[track_caller]
    pub fn assert_all(&self, wanted: &[&str]) {
        let events = self.0.lock().unwrap();
        let is_missing = |part: &&&str| !events.iter().any(|event| event.contains(**part));
        let missing: Vec<_> = wanted.iter().filter(is_missing).collect();
        assert!(
            missing.is_empty() || super::world::chosen_seed().is_some(),
            "no seed reached {missing:?}, only {events:#?}"
        );
    }
}

impl Subscriber for Reached {
    fn event(&self, event: &Event) {
        event.record(&mut |_: &Field, message: &dyn fmt::Debug| {
            let line = format!("{message:?}");
            if super::world::chosen_seed().is_some() {
                println!("{line}");
            }
            // Without their numbers the lines are few, however many seeds run.
            self.note(&line.replace(char::is_numeric, ""));
        });
    }

    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event()
    }

    fn new_span(&self, _: &Attributes) -> Id {
        unreachable!("spans are not enabled")
    }

    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
