//! `leat consume --group`: prints this member's share of a topic, and commits what it has printed.
//!
//! A batch is flushed before the next is asked for, since asking is what marks it as finished.

use std::io::Write;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

use super::{Args, Decoder, Place, UNWRITABLE, open_stdout, print};
use crate::cli::signals::stop_request;
use crate::client::{
    Batch, Client, ConsumerOptions, GroupConsumer, GroupOptions, Offset, OffsetAt, Seek,
};

/// How long a signal waits for a blocked reader or a silent broker.
const GRACE: Duration = Duration::from_secs(5);

pub fn run(args: Args, group: &str) -> Result<()> {
    let start = match (args.since, args.from) {
        (Some(time_ms), _) => Seek::Time(time_ms),
        (None, Place::Start) => Seek::Start,
        (None, Place::BeforeEnd(0)) => Seek::End,
        _ => {
            bail!("with --group, --from takes only start or end; `leat group reset` moves a group")
        }
    };
    let options = GroupOptions {
        protocol: args.group_protocol,
        start,
        ..GroupOptions::default()
    };
    args.connection.clone().run(async |client| {
        let stop_request = stop_request()?;
        let ends = match args.follow {
            true => None,
            false => Some(ends(&client, &args).await?),
        };
        let reading = ConsumerOptions {
            isolation: args.isolation,
            ..ConsumerOptions::default()
        };
        let member = client
            .group_consumer(group, &[&args.topic], reading, options)
            .await?;

        // Printing can block, and this thread must stay free to keep up the membership.
        let (runtime, stop) = (Handle::current(), Arc::new(Notify::new()));
        let printer = Printer {
            decoder: args.decoding.decoder(&args.connection.broker)?,
            args,
            member,
            ends,
            stop: stop.clone(),
        };
        let (done, mut outcome) = oneshot::channel();
        thread::spawn(move || done.send(runtime.block_on(printer.run())));
        tokio::select! {
            outcome = &mut outcome => return outcome?,
            () = stop_request => stop.notify_one(),
        }
        let outcome = timeout(GRACE, outcome).await;
        outcome
            .context("stopped without a last commit, so the group will read some records again")??
    })
}

/// The position at which each partition has been read to its present end.
async fn ends(client: &Client, args: &Args) -> Result<Vec<Offset>> {
    let starts = client.offsets(&args.topic, OffsetAt::Start).await?;
    let ends = super::ends(args, client, &Vec::from_iter(0..starts.len() as i32)).await?;
    // In an empty partition any position will do, even one that retention has left behind.
    let ends = ends
        .into_iter()
        .zip(starts)
        .map(|((stop, _), start)| match start {
            Some(start) if start.offset < stop => stop,
            _ => Offset(0),
        });
    Ok(ends.collect())
}

struct Printer {
    args: Args,
    decoder: Option<Decoder>,
    member: GroupConsumer,
    /// `None` when following.
    ends: Option<Vec<Offset>>,
    stop: Arc<Notify>,
}

impl Printer {
    async fn run(mut self) -> Result<()> {
        let printed = self.print_all().await;
        let closed = self.member.close().await;
        printed.and(closed.map_err(Into::into))
    }

    async fn print_all(&mut self) -> Result<()> {
        let mut out = open_stdout()?;
        let mut records_left = self.args.count.unwrap_or(u64::MAX);
        while records_left > 0 && !self.is_at_end() {
            let received = tokio::select! {
                biased;
                () = self.stop.notified() => break,
                received = self.member.recv_or_rebalance() => received?,
            };
            let Some(batch) = received else { continue };
            let printed = self.print_batch(&mut out, &batch, &mut records_left);
            let resume_at = *printed.as_ref().unwrap_or(&batch.start_offset());
            if resume_at != batch.next_offset() {
                self.member
                    .seek(batch.topic(), batch.partition(), resume_at)?;
            }
            printed?;
        }
        Ok(())
    }

    /// Gives the first offset that was not printed.
    fn print_batch(
        &mut self,
        out: &mut impl Write,
        batch: &Batch,
        records_left: &mut u64,
    ) -> Result<Offset> {
        let mut resume_at = batch.next_offset();
        for record in batch.records() {
            let record = record?;
            if *records_left == 0 {
                resume_at = record.offset;
                break;
            }
            print(&self.args, &mut self.decoder, out, batch, &record)?;
            *records_left -= 1;
        }
        out.flush().context(UNWRITABLE)?;
        Ok(resume_at)
    }

    /// A member with no partitions is waiting for some.
    fn is_at_end(&self) -> bool {
        let Some(ends) = &self.ends else { return false };
        let mut share = self.member.assignment().peekable();
        share.peek().is_some()
            && share.all(|(name, position)| {
                ends.get(name.partition as usize)
                    .is_none_or(|&end| position >= end)
            })
    }
}
