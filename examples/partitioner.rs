//! Routes records by a rule of its own, from a program with no async runtime.
//!
//!     cargo run --example partitioner -- 127.0.0.1:9092

use std::sync::Arc;

use leat::client::blocking::Client;
use leat::client::{Message, Murmur2, NewTopic, Partitioner, ProducerOptions, Result, Route};

/// Keeps the last partition for one busy customer, and insists on keys.
struct OwnLaneFor(&'static [u8]);

impl Partitioner for OwnLaneFor {
    fn route(&self, topic: &str, message: &Message<'_>, partition_count: i32) -> Route {
        match message.key {
            None => Route::Reject("every order needs a customer".into()),
            Some(key) if key == self.0 => Route::Partition(partition_count - 1),
            Some(_) => Murmur2.route(topic, message, (partition_count - 1).max(1)),
        }
    }
}

fn main() -> Result<()> {
    let address = std::env::args().nth(1);
    for line in run(address.as_deref().unwrap_or("127.0.0.1:9092"))? {
        println!("{line}");
    }
    Ok(())
}

pub fn run(address: &str) -> Result<Vec<String>> {
    let client = Client::connect(address, Default::default())?;
    client.create_topic(&NewTopic::new("example-routed", 2))?;
    let producer = client.producer(ProducerOptions {
        partitioner: Arc::new(OwnLaneFor(b"brewery")),
        ..Default::default()
    })?;
    let orders = producer.topic("example-routed")?;

    let mut lines = Vec::new();
    for message in [
        Message::new("flour").with_key("bakery"),
        Message::new("malt").with_key("brewery"),
        Message::new("oats"),
    ] {
        lines.push(
            match orders.send(message).and_then(|delivery| delivery.wait()) {
                Ok(at) => format!("partition {}, offset {}", at.partition, at.offset),
                Err(error) => format!("not sent: {error}"),
            },
        );
    }
    client.delete_topic("example-routed")?;
    Ok(lines)
}
