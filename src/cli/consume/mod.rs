//! `leat consume`: prints a topic's records, up to its present end or as they arrive.
//!
//! One thread receives and another prints, so a slow reader never stalls the connections.

mod group;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::sync::mpsc;

use super::connect::DataArgs;
use super::json_line::{self, Embedded};
use super::offsets;
use super::output::remark;
use super::schema::{Decoder, DecodingArgs};
use super::values::{self, Place};
use crate::client::{
    Batch, Client, Consumer, ConsumerOptions, GroupProtocol, Isolation, OffsetAt, OutOfRange, Seek,
};
use crate::error::ErrorCode;
use crate::record::{Offset, Record};

const OUTPUT_BYTES: usize = 256 << 10;
const QUEUED_BATCHES_MAX: usize = 16;
const UNWRITABLE: &str = "cannot write to standard output";

#[derive(clap::Args)]
pub struct Args {
    topic: String,

    /// Where to begin in each partition: start, end, an offset, or -N for N before the end
    #[arg(long, value_name = "PLACE", default_value = "start", value_parser = values::place)]
    #[arg(allow_negative_numbers = true)]
    from: Place,

    /// Begin at a time: 2025-06-01T12:00:00Z, milliseconds since 1970, or an age such as 15m
    #[arg(long, value_name = "TIME", value_parser = values::time_ms, conflicts_with = "from")]
    since: Option<i64>,

    /// Keep waiting for new records, instead of stopping at the end
    #[arg(short, long)]
    follow: bool,

    /// Stop after this many records
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,

    /// Read only these partitions
    #[arg(short, long = "partition", value_name = "N,N", value_delimiter = ',')]
    partitions: Vec<i32>,

    /// Share the topic with this consumer group, and go on from what it has committed
    #[arg(short, long, value_name = "NAME", conflicts_with = "partitions")]
    group: Option<String>,

    /// classic, or consumer for Kafka 4's protocol, in which the broker assigns
    #[arg(
        long,
        value_name = "NAME",
        default_value = "classic",
        requires = "group"
    )]
    group_protocol: GroupProtocol,

    /// committed, or uncommitted to print the records of open and aborted transactions too
    #[arg(long, value_name = "LEVEL", default_value = "committed")]
    isolation: Isolation,

    /// Print each key, then this, then the value
    #[arg(short = 'K', long, value_name = "TEXT", value_parser = values::escaped)]
    key_separator: Option<String>,

    /// Print this after each record; '' prints values end to end
    #[arg(short, long, value_name = "TEXT", default_value = r"\n", value_parser = values::escaped)]
    delimiter: String,

    /// Print a line of JSON for each record, with its offset, time, key and headers
    #[arg(long, conflicts_with_all = ["key_separator", "delimiter"])]
    json: bool,

    #[command(flatten)]
    decoding: DecodingArgs,

    #[command(flatten)]
    connection: DataArgs,
}

/// A batch, and the offset in its partition at which printing stops.
type Portion = (Batch, Offset);

pub fn run(args: Args) -> Result<()> {
    if let Some(group) = args.group.clone() {
        return group::run(args, &group);
    }
    let (sender, receiver) = mpsc::channel(QUEUED_BATCHES_MAX);
    thread::scope(|scope| {
        let printer = scope.spawn(|| print_all(&args, receiver));
        let received = args.connection.run(async |client| {
            let sender = { sender };
            tokio::select! {
                received = receive_all(&args, &client, &sender) => received,
                () = sender.closed() => Ok(()),
            }
        });
        printer
            .join()
            .expect("the printer does not panic")
            .and(received)
    })
}

async fn receive_all(args: &Args, client: &Client, printer: &mpsc::Sender<Portion>) -> Result<()> {
    let mut consumer = client.consumer(ConsumerOptions {
        out_of_range: OutOfRange::Fail,
        isolation: args.isolation,
        ..ConsumerOptions::default()
    });
    let mut stops = assign(args, client, &mut consumer).await?;
    while !stops.is_empty() {
        let batch = consumer.recv().await.map_err(|error| match error.code() {
            Some(ErrorCode::OffsetOutOfRange) => anyhow!(
                "records were deleted before they could be read ({error}); start again with --from"
            ),
            _ => error.into(),
        })?;
        let Some(&stop) = stops.get(&batch.partition()) else {
            continue;
        };
        if batch.next_offset() >= stop {
            stops.remove(&batch.partition());
        }
        if printer.send((batch, stop)).await.is_err() {
            break;
        }
    }
    Ok(())
}

/// Positions `consumer`, and returns where to stop in each partition that has something to print.
async fn assign(
    args: &Args,
    client: &Client,
    consumer: &mut Consumer,
) -> Result<BTreeMap<i32, Offset>> {
    let topic = &args.topic;
    let mut partitions = args.partitions.clone();
    if partitions.is_empty() {
        partitions.extend(0..client.topic(topic).await?.partitions.len() as i32);
    }
    let first = args.since.map_or(Seek::Start, Seek::Time);
    consumer.assign(topic, partitions.clone(), first).await?;
    let ends = ends(args, client, &partitions).await?;

    let mut stops = BTreeMap::new();
    for (partition, (stop, end)) in partitions.into_iter().zip(ends) {
        let Some(first) = consumer.position(topic, partition) else {
            continue;
        };
        let from = args.from.resolve(first, stop.max(first));
        ensure!(
            (first..=end).contains(&from),
            "offset {from} is not in partition {partition}, which starts at {first} and ends at \
             {end}; change --from, or choose partitions with --partition"
        );
        if from < stop || args.follow {
            consumer.seek(topic, partition, from);
            stops.insert(partition, if args.follow { Offset(i64::MAX) } else { stop });
        } else {
            consumer.unassign(topic, partition);
        }
    }
    Ok(stops)
}

/// For each partition, how far it can be read now, and where it ends.
async fn ends(args: &Args, client: &Client, partitions: &[i32]) -> Result<Vec<(Offset, Offset)>> {
    let find = |at| offsets::find(client, &args.topic, partitions, at);
    // In this order, a difference is an open transaction and never just a newer record.
    let ends = find(OffsetAt::End).await?;
    let stops = find(OffsetAt::end_for(args.isolation)).await?;
    let mut held_up = partitions.iter().zip(&stops).zip(&ends);
    if let Some(((partition, stop), _)) =
        held_up.find(|((_, stop), end)| stop < end && !args.follow)
    {
        remark(&format!(
            "partition {partition} has a transaction open from offset {stop}, so printing \
             stops there; --follow waits for it, and --isolation uncommitted reads on"
        ));
    }
    Ok(stops
        .into_iter()
        .zip(ends)
        .map(|(stop, end)| (stop, end.max(stop)))
        .collect())
}

/// `Stdout` would search everything for newlines, and flush at each.
fn open_stdout() -> io::Result<impl Write> {
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    Ok(BufWriter::with_capacity(OUTPUT_BYTES, stdout))
}

fn print_all(args: &Args, mut portions: mpsc::Receiver<Portion>) -> Result<()> {
    let mut out = open_stdout()?;
    let mut decoder = args.decoding.decoder(&args.connection.broker)?;
    let mut records_left = args.count.unwrap_or(u64::MAX);
    while let Some((batch, stop)) = portions.blocking_recv() {
        for record in batch.records() {
            let record = record?;
            if record.offset >= stop || records_left == 0 {
                break;
            }
            print(args, &mut decoder, &mut out, &batch, &record)?;
            records_left -= 1;
        }
        if records_left == 0 {
            break;
        }
        if portions.is_empty() {
            out.flush().context(UNWRITABLE)?;
        }
    }
    out.flush().context(UNWRITABLE)
}

fn print(
    args: &Args,
    decoder: &mut Option<Decoder>,
    out: &mut impl Write,
    batch: &Batch,
    record: &Record,
) -> Result<()> {
    let Some(decoder) = decoder else {
        return write(args, out, batch, record, Embedded::default()).context(UNWRITABLE);
    };
    let place = || {
        format!(
            "offset {} of partition {}",
            record.offset,
            batch.partition()
        )
    };
    let embedded = decoder.embedded;
    let decoded = decoder.decode(*record).with_context(place)?;
    write(args, out, batch, &decoded, embedded).context(UNWRITABLE)
}

fn write(
    args: &Args,
    out: &mut impl Write,
    batch: &Batch,
    record: &Record,
    embedded: Embedded,
) -> io::Result<()> {
    if args.json {
        return json_line::write(out, batch.topic(), batch.partition(), record, embedded);
    }
    if let Some(separator) = &args.key_separator {
        out.write_all(record.key.unwrap_or_default())?;
        out.write_all(separator.as_bytes())?;
    }
    out.write_all(record.value.unwrap_or_default())?;
    out.write_all(args.delimiter.as_bytes())
}
