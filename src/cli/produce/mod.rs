//! `leat produce`: sends its input to a topic, and succeeds once all of it is acknowledged.

mod input;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use memchr::memmem::Finder;
use tokio::sync::{Notify, mpsc};

use self::input::{Framing, RECORD_BYTES_MAX};
use super::connect::DataArgs;
use super::output::{counted, remark};
use super::schema::{Encoder, EncodingArgs};
use super::{json_line, values};
use crate::client::{BatchReport, Client, Error, Message, ProducerOptions, TopicWriter, now_ms};
use crate::record::{Compression, RecordHeader};

/// A record may wait a little to join a batch, and must not expire meanwhile.
const DELIVERY_TIMEOUT_MIN: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// The topic, which the broker may create if it does not exist
    topic: String,

    /// Read this file instead of standard input
    #[arg(long)]
    file: Option<PathBuf>,

    /// Split each record into key and value at the first of these, such as : or '\t'
    #[arg(short = 'K', long, value_name = "TEXT", value_parser = separator)]
    key_separator: Option<String>,

    /// Give every record this key
    #[arg(short, long, conflicts_with = "key_separator")]
    key: Option<String>,

    /// Give every record this header; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = values::pair)]
    headers: Vec<(String, String)>,

    /// Send everything to this partition, whatever its key
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,

    /// Read each line as a JSON object with a key, a value and headers, as `consume --json` prints
    #[arg(long, conflicts_with_all = ["key", "key_separator", "delimiter", "whole"])]
    json: bool,

    /// End records at this byte, such as '\0', and keep every other byte exactly
    #[arg(short, long, value_name = "BYTE", value_parser = delimiter)]
    delimiter: Option<u8>,

    /// Send all of the input, exactly, as one record
    #[arg(long, conflicts_with = "delimiter")]
    whole: bool,

    /// Compress batches with this codec
    #[arg(short = 'z', long, value_name = "CODEC", value_enum, default_value_t)]
    compression: Compression,

    #[command(flatten)]
    encoding: EncodingArgs,

    #[command(flatten)]
    connection: DataArgs,
}

fn separator(text: &str) -> Result<String, &'static str> {
    let separator = Some(values::escaped(text)?).filter(|text| !text.is_empty());
    separator.ok_or("give at least one character")
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match values::escaped(text)?.as_bytes() {
        &[byte] => Ok(byte),
        _ => Err(r"give one ASCII character, such as , or '\0'"),
    }
}

pub fn run(args: Args) -> Result<()> {
    let encoder = args
        .encoding
        .encoder(&args.topic, &args.connection.broker)?;
    let chunks = input::chunks(args.file.as_deref(), args.framing())?;
    args.connection
        .run(async |client| produce(&args, encoder, client, chunks).await)
}

/// What the broker has said so far.
#[derive(Default)]
struct Tally {
    stored_records: AtomicUsize,
    failure: Notify,
}

async fn produce(
    args: &Args,
    encoder: Option<Encoder>,
    client: Client,
    chunks: mpsc::Receiver<Result<Bytes>>,
) -> Result<()> {
    let tally = Arc::new(Tally::default());
    let reported = tally.clone();
    let on_batch = move |batch: &BatchReport| match batch.result {
        Ok(_) => {
            _ = reported
                .stored_records
                .fetch_add(batch.record_count, Relaxed)
        }
        Err(_) => reported.failure.notify_one(),
    };
    let options = ProducerOptions {
        compression: args.compression,
        create_topics: true,
        buffer_bytes_max: RECORD_BYTES_MAX + (1 << 20),
        delivery_timeout: args.connection.broker.timeout.max(DELIVERY_TIMEOUT_MIN),
        on_batch: Some(Arc::new(on_batch)),
        ..ProducerOptions::default()
    };
    let producer = client.producer(options).await?;
    let sender = Sender::new(args, encoder, producer.topic(&args.topic).await?);

    // A failed delivery stops the reading at once, even if the input is idle. `flush` reports it.
    let sent = tokio::select! {
        biased;
        () = tally.failure.notified() => Ok(()),
        sent = sender.send_all(chunks) => sent,
    };
    let flushed = producer.flush().await.map_err(anyhow::Error::from);
    let stored = counted(tally.stored_records.load(Relaxed), "record");
    flushed
        .and(sent)
        .map_err(|error| anyhow!("{error:#} ({stored} acknowledged)"))?;
    if io::stderr().is_terminal() {
        remark(&format!("stored {stored} in {}", args.topic));
    }
    Ok(())
}

impl Args {
    fn framing(&self) -> Framing {
        match self.delimiter {
            Some(delimiter) => Framing::Delimited(delimiter),
            None if self.whole => Framing::Whole,
            None => Framing::Lines,
        }
    }
}

/// Turns each piece of input into a record, as the flags say.
struct Sender<'a> {
    args: &'a Args,
    encoder: Option<Encoder>,
    writer: TopicWriter,
    headers: Vec<RecordHeader<'a>>,
    key_separator: Option<Finder<'a>>,
}

impl<'a> Sender<'a> {
    fn new(args: &'a Args, encoder: Option<Encoder>, writer: TopicWriter) -> Self {
        let headers = args.headers.iter().map(|(name, value)| RecordHeader {
            name: name.as_bytes(),
            value: Some(value.as_bytes()),
        });
        Self {
            args,
            encoder,
            writer,
            headers: headers.collect(),
            key_separator: args.key_separator.as_ref().map(Finder::new),
        }
    }

    async fn send_all(&self, mut chunks: mpsc::Receiver<Result<Bytes>>) -> Result<()> {
        let framing = self.args.framing();
        let unit = if framing == Framing::Lines {
            "line"
        } else {
            "record"
        };
        let mut number = 0_u64;
        while let Some(chunk) = chunks.recv().await {
            let template = Message {
                key: self.args.key.as_deref().map(str::as_bytes),
                value: None,
                headers: &self.headers,
                timestamp: Some(now_ms()),
                partition: self.args.partition,
            };
            for piece in framing.split(&chunk?) {
                number += 1;
                let sent = match piece {
                    None => continue,
                    Some(line) if self.args.json => self.send_json(line, template).await,
                    Some(piece) => self.send_plain(piece, template).await,
                };
                sent.with_context(|| format!("{unit} {number}"))?;
            }
            // The connections share this thread, and would otherwise wait for the buffer to fill.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    async fn send_plain(&self, piece: &[u8], mut message: Message<'_>) -> Result<()> {
        message.value = Some(piece);
        if let Some(separator) = &self.key_separator {
            let (key, value) = split_key(piece, separator)?;
            (message.key, message.value) = (Some(key), Some(value));
        }
        self.send(message).await
    }

    async fn send_json(&self, line: &[u8], template: Message<'_>) -> Result<()> {
        let embedded = self.encoder.as_ref().map(Encoder::embedded);
        let line = json_line::parse(line, embedded.unwrap_or_default())?;
        let headers = line.headers.iter().map(|(name, value)| RecordHeader {
            name,
            value: value.as_deref(),
        });
        let headers: Vec<_> = headers.chain(template.headers.iter().copied()).collect();
        let message = Message {
            key: line.key.as_deref(),
            value: line.value.as_deref(),
            headers: &headers,
            timestamp: line.timestamp.or(template.timestamp),
            partition: template.partition.or(line.partition),
        };
        self.send(message).await
    }

    /// Waits only when the buffer is full, so that a chunk's records travel together.
    async fn send(&self, message: Message<'_>) -> Result<()> {
        let (key, value);
        let mut message: Message = message;
        if let Some(encoder) = &self.encoder {
            (key, value) = (encoder.key(message.key)?, encoder.value(message.value)?);
            message.key = key.as_deref().or(message.key);
            message.value = value.as_deref().or(message.value);
        }
        match self.writer.try_send(message) {
            Err(Error::BufferFull) => self.writer.send(message).await?,
            admitted => admitted?,
        };
        Ok(())
    }
}

fn split_key<'a>(piece: &'a [u8], separator: &Finder) -> Result<(&'a [u8], &'a [u8])> {
    let end = separator.find(piece).with_context(|| {
        let separator = String::from_utf8_lossy(separator.needle());
        format!("no {separator:?} ends the key; add one, or drop --key-separator")
    })?;
    Ok((&piece[..end], &piece[end + separator.needle().len()..]))
}
