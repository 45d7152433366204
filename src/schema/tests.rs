//! The registry under any run of changes, and its log under any compaction.

use std::collections::{BTreeMap, HashMap};

use proptest::prelude::*;

use super::*;
use crate::record::Offset;

const SUBJECTS: [&str; 3] = ["a", "b", "c"];

fn submission(subject: &str, text: String) -> Submission {
    Submission {
        subject: subject.into(),
        format: Format::Avro,
        text,
        references: Vec::new(),
        normalize: false,
        id: None,
        version: None,
    }
}

/// Of the same name, and compatible with each other.
fn fixed(name: &str, variant: usize) -> String {
    format!(r#"{{"type":"fixed","name":"{name}","size":1,"n":{variant}}}"#)
}

fn any_change() -> impl Strategy<Value = Change> {
    let subject = || prop::sample::select(&SUBJECTS[..]);
    let maybe = |high| prop::option::weighted(0.3, 1..high);
    let register = (
        subject(),
        0..4usize,
        maybe(9),
        maybe(4),
        subject(),
        maybe(3),
    );
    let register = register.prop_map(|(subject, variant, id, version, referred, at)| {
        let references = at.map(|version| Reference {
            name: referred.into(),
            subject: referred.into(),
            version,
        });
        Change::Register(Submission {
            references: references.into_iter().collect(),
            id,
            version,
            ..submission(subject, fixed(subject, variant))
        })
    });
    let delete = (subject(), maybe(4), any::<bool>());
    let delete = delete.prop_map(|(subject, version, is_permanent)| Change::Delete {
        subject: subject.into(),
        version: version.map(Selector::Exactly),
        is_permanent,
    });
    let set_mode = (subject(), any::<bool>()).prop_map(|(subject, imports)| Change::SetMode {
        subject: Some(subject.into()),
        mode: imports.then_some(Mode::Import),
        is_forced: true,
    });
    prop_oneof![6 => register, 4 => delete, 1 => set_mode]
}

fn piece(from: usize, edits: &[Edit], next: usize, purged_below: usize) -> Piece {
    Piece {
        from: Offset(from as i64),
        batches: batch_of(edits, 0),
        next: Offset(next as i64),
        is_last: true,
        purged_below: Offset(purged_below as i64),
    }
}

/// What compaction leaves of `log[from..]`, once it has dropped the removals below `purged_below`.
fn compacted(log: &[Edit], from: usize, purged_below: usize) -> Vec<Edit> {
    let keys = log.iter().map(|edit| format!("{:?}", edit.0));
    let last = HashMap::<_, _>::from_iter(keys.zip(0..));
    let stays = |&(at, edit): &(usize, &Edit)| {
        at >= purged_below || (last[&format!("{:?}", edit.0)] == at && edit.1.is_some())
    };
    let kept = log.iter().enumerate().skip(from).filter(stays);
    kept.map(|it| it.1.clone()).collect()
}

fn check_tables(registry: &Registry) {
    for subject in SUBJECTS {
        for version in registry.versions(subject, Showing::All).unwrap_or_default() {
            let document = registry.version(subject, Selector::Exactly(version), Showing::All);
            registry.resolve(document.unwrap()).unwrap();
        }
    }
    for &id in registry.schemas.keys() {
        assert!(id <= registry.last_id);
        assert!(registry.holders(id, Showing::All).next().is_some());
    }
}

proptest! {
    #[test]
    fn an_id_keeps_its_schema_and_a_late_view_ends_up_the_same(
        changes in prop::collection::vec(any_change(), 1..60),
        seen: prop::sample::Index,
        purged: prop::sample::Index,
    ) {
        let (mut registry, mut log, mut given) = (Registry::default(), Vec::new(), BTreeMap::new());
        for change in &changes {
            let Ok((edits, outcome)) = registry.decide(change, usize::MAX) else { continue };
            edits.iter().for_each(|edit| registry.apply(edit.clone()));
            log.extend(edits);
            check_tables(&registry);
            if let (Outcome::Registered(id), Change::Register(submission)) = (outcome, change) {
                let schema = registry.schema(id).unwrap();
                let before = given.insert(id, schema.clone());
                // Only an import can bring back an id that was deleted permanently.
                prop_assert!(submission.id.is_some() || before.is_none_or(|it| it == schema));
            }
        }

        let (seen, purged) = (seen.index(log.len() + 1), purged.index(log.len() + 1));
        let mut view = View::default();
        view.absorb(&piece(0, &log[..seen], seen, 0));
        while let from = view.next().0 as usize && from < log.len() {
            view.absorb(&piece(from, &compacted(&log, from, purged), log.len(), purged));
        }
        prop_assert_eq!(view.registry, registry);
    }
}

#[test]
fn a_full_registry_takes_only_changes_that_need_no_room() {
    let mut registry = Registry::default();
    let mut change = |change: Change| {
        let (edits, _) = registry.decide(&change, 1000).map_err(|it| it.code)?;
        edits.into_iter().for_each(|edit| registry.apply(edit));
        Ok(())
    };
    let register = |subject| Change::Register(submission(subject, fixed(subject, 0)));
    assert_eq!(change(register("a")), Ok(()));
    assert_eq!(change(register("b")), Err(Code::NOT_PERMITTED));
    assert_eq!(change(register("a")), Ok(()));
    for is_permanent in [false, true] {
        let delete = Change::Delete {
            subject: "a".into(),
            version: None,
            is_permanent,
        };
        assert_eq!(change(delete), Ok(()));
    }
    assert_eq!(change(register("b")), Ok(()));
}
