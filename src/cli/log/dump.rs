//! `leat log dump`: the logs in a directory, or the batches or records of a topic.

use std::io::{self, BufWriter, Write};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use serde::Serialize;

use super::{Finding, Name, Selection, Stored};
use crate::cli::json_line;
use crate::cli::output::{cell, complain, counted, print_json, print_table};
use crate::record::{self, Header, Offset};
use crate::server::AtRest;
use crate::storage::Piece;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub(super) logs: Selection,

    /// Print the records, as `leat consume --json` does, and not their batches
    #[arg(long, requires = "topic")]
    records: bool,

    /// Begin at this offset
    #[arg(long, value_name = "OFFSET", default_value = "0", requires = "topic")]
    #[arg(value_parser = clap::value_parser!(i64).range(0..))]
    from: i64,

    /// Print JSON, for programs: with --topic, a line for each batch
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Summary<'a> {
    #[serde(flatten)]
    name: &'a Name,
    start: Offset,
    end: Offset,
    segments: usize,
    bytes: u64,
    term: u64,
    offline: Option<String>,
}

#[derive(Serialize)]
struct BatchLine {
    partition: i32,
    first_offset: i64,
    last_offset: i64,
    records: i32,
    bytes: usize,
    max_timestamp: i64,
    leader_epoch: i32,
    producer_id: i64,
    producer_epoch: i16,
    sequence: i32,
    codec: String,
    kind: &'static str,
}

impl Args {
    pub(super) async fn run(self, opened: AtRest) -> Result<()> {
        let logs = self.logs.logs(&opened)?;
        let Some(topic) = &self.logs.topic else {
            return self.list(&logs);
        };
        let (mut out, mut scratch, mut damaged) = (BufWriter::new(io::stdout()), Vec::new(), 0);
        for Stored {
            store, log, name, ..
        } in &logs
        {
            let partition = name.partition.expect("a topic's log");
            let from = Offset(self.from).max(log.state().start);
            let print = |piece| -> Result<()> {
                let batch = match piece {
                    Piece::Sound(batch) => batch,
                    Piece::Lost(loss) => {
                        damaged += 1;
                        complain(&Finding::new(name, &loss).to_string());
                        return Ok(());
                    }
                };
                let header = Header::parse(&batch).expect("a checked batch");
                if !self.records && header.end_offset() > from {
                    self.print_batch(&mut out, BatchLine::new(partition, header))?;
                } else if self.records && !header.is_control() {
                    for record in record::records(&batch, &mut scratch)? {
                        let record = record?;
                        if record.offset >= from {
                            json_line::write(
                                &mut out,
                                topic,
                                partition,
                                &record,
                                Default::default(),
                            )?;
                        }
                    }
                }
                Ok(())
            };
            store.visit(log, from, print).await?;
            if let Err(cause) = log.check_open() {
                damaged += 1;
                complain(&format!("{name}: what follows is left out: {cause}"));
            }
        }
        out.flush()?;
        let places = counted(damaged, "place");
        ensure!(damaged == 0, "damage in {places}: see leat log verify");
        Ok(())
    }

    fn print_batch(&self, out: &mut impl Write, line: BatchLine) -> io::Result<()> {
        if self.json {
            serde_json::to_writer(&mut *out, &line)?;
            return writeln!(out);
        }
        writeln!(
            out,
            "partition={} offsets={}..{} records={} bytes={} time={} epoch={} producer={}/{} sequence={} codec={} {}",
            line.partition,
            line.first_offset,
            line.last_offset,
            line.records,
            line.bytes,
            line.max_timestamp,
            line.leader_epoch,
            line.producer_id,
            line.producer_epoch,
            line.sequence,
            line.codec,
            line.kind,
        )
    }

    fn list(&self, logs: &[Stored]) -> Result<()> {
        let summaries = logs.iter().map(|Stored { log, name, .. }| Summary {
            name,
            start: log.state().start,
            end: log.state().end,
            segments: log.segment_count(),
            bytes: log.size_bytes(),
            term: log.state().vote.term,
            offline: log.check_open().err().map(|cause| cause.to_string()),
        });
        if self.json {
            return print_json(&summaries.collect::<Vec<_>>());
        }
        let rows = summaries.map(|it| {
            [
                it.name.log.to_string(),
                it.name.to_string(),
                it.start.to_string(),
                it.end.to_string(),
                it.segments.to_string(),
                ByteSize(it.bytes).to_string(),
                it.term.to_string(),
                cell(it.offline),
            ]
        });
        print_table(
            [
                "LOG", "NAME", "START", "END", "SEGMENTS", "SIZE", "TERM", "OFFLINE",
            ],
            rows,
        )
    }
}

impl BatchLine {
    fn new(partition: i32, header: Header) -> Self {
        Self {
            partition,
            first_offset: header.base_offset().0,
            last_offset: header.end_offset().0 - 1,
            records: header.record_count(),
            bytes: header.size(),
            max_timestamp: header.max_timestamp(),
            leader_epoch: header.leader_epoch().0,
            producer_id: header.producer_id(),
            producer_epoch: header.producer_epoch(),
            sequence: header.base_sequence(),
            codec: cell(header.compression()),
            kind: match (header.is_control(), header.is_transactional()) {
                (true, _) => "marker",
                (false, true) => "transactional",
                (false, false) => "plain",
            },
        }
    }
}
