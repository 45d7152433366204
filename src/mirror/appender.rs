//! Writing what a lane fetches to the copies' leader, with several requests in flight.

use std::collections::VecDeque;

use tokio::sync::mpsc::Receiver;

use super::Mirror;
use super::fetcher::Cargo;
use crate::client::{Error, Line, Result, Stretch};
use crate::record::{self, HEADER_BYTES};

/// Enough that the broker has the next requests at hand while its disk works.
const REQUESTS_IN_FLIGHT_MAX: usize = 4;

/// Returns when nothing more can arrive, and all that did has been answered.
pub async fn append_all(
    mirror: &Mirror,
    mut line: Line,
    mut arrivals: Receiver<Cargo<'_>>,
) -> Result<()> {
    let (mut in_flight, mut is_open) = (VecDeque::new(), true);
    loop {
        tokio::select! {
            cargo = arrivals.recv(), if is_open && in_flight.len() < REQUESTS_IN_FLIGHT_MAX => {
                is_open = cargo.is_some();
                if let Some(mut cargo) = cargo {
                    send(&mut line, &mut cargo)?;
                    in_flight.push_back(cargo);
                }
            }
            results = line.receive_appended(), if !in_flight.is_empty() => {
                let cargo = in_flight.pop_front().expect("just seen");
                let results = results?;
                if results.len() != cargo.loads.len() {
                    return Err(Error::Invalid("an append was left unanswered".into()));
                }
                for ((seat, load), result) in cargo.loads.into_iter().zip(results) {
                    match result {
                        Ok(()) => {
                            seat.stream.note_copied(load.start, load.offsets.end);
                            mirror.stored_records.update(|sum| sum + load.record_count);
                            mirror.stored_bytes.update(|sum| sum + load.size_bytes as u64);
                        }
                        Err(refusal) => seat.refused(refusal),
                    }
                }
                drop(cargo.memory);
            }
            else => return Ok(()),
        }
    }
}

/// Headers are rewritten, and records leave from the buffer that they arrived in.
fn send(line: &mut Line, cargo: &mut Cargo) -> Result<()> {
    cargo.loads.retain(|(seat, _)| seat.is_taken());
    let stretches = cargo.loads.iter().map(|(seat, load)| {
        let stretch = Stretch {
            partition: seat.stream.copy,
            from: load.offsets.start,
            start: load.start,
        };
        (stretch, load.size_bytes)
    });
    line.send_append(stretches.collect())?;
    for (_, load) in &mut cargo.loads {
        let batches = std::mem::take(&mut load.batches);
        for (header, batch) in record::batches(&batches) {
            let head = record::mirrored_header(header, batch).expect("the cursor took it");
            line.push(&head, &batches.slice_ref(&batch[HEADER_BYTES..]));
        }
    }
    Ok(())
}
