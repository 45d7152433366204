//! Turns orders into invoices exactly once: each invoice is committed together with the offset of
//! its order, so a failure on the way neither loses nor repeats one.
//!
//!     cargo run --example transactions -- 127.0.0.1:9092

use std::time::Duration;

use leat::client::{Client, GroupOptions, Message, NewTopic, Result, Seek};

const ORDERS: &str = "example-billable";
const INVOICES: &str = "example-invoices";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1);
    for line in run(address.as_deref().unwrap_or("127.0.0.1:9092")).await? {
        println!("{line}");
    }
    Ok(())
}

pub async fn run(address: &str) -> Result<Vec<String>> {
    let client = Client::connect(address, Default::default()).await?;
    for topic in [ORDERS, INVOICES] {
        client.create_topic(&NewTopic::new(topic, 1)).await?;
    }
    let orders = client.producer(Default::default()).await?;
    let orders = orders.topic(ORDERS).await?;
    for order in ["flour", "malt"] {
        orders.send(Message::new(order)).await?.await?;
    }
    bill(&client, 2).await?;

    let (mut reader, mut lines) = (client.consumer(Default::default()), Vec::new());
    reader.assign_all(INVOICES, Seek::Start).await?;
    while lines.len() < 2 {
        for record in reader.recv().await?.records() {
            lines.push(String::from_utf8_lossy(record?.value.unwrap_or_default()).into_owned());
        }
    }
    for topic in [ORDERS, INVOICES] {
        client.delete_topic(topic).await?;
    }
    Ok(lines)
}

async fn bill(client: &Client, batch_count: usize) -> Result<()> {
    let timeout = Duration::from_secs(60);
    let producer = client.transactional_producer("example-biller", timeout, Default::default());
    let mut producer = producer.await?;
    let invoices = producer.topic(INVOICES).await?;
    let in_transactions = GroupOptions {
        auto_commit: None,
        ..Default::default()
    };
    let orders = client.group_consumer(
        "example-billers",
        &[ORDERS],
        Default::default(),
        in_transactions,
    );
    let mut orders = orders.await?;

    for attempt in 0..=batch_count {
        let batch = orders.recv().await?;
        producer.begin()?;
        for order in batch.records() {
            let invoice = [b"invoice for ", order?.value.unwrap_or_default()].concat();
            invoices.send(Message::new(&invoice)).await?;
        }
        producer.send_offsets(&mut orders).await?;
        if attempt == 0 {
            // What to do after an error. Nobody sees this invoice, and its order comes again.
            producer.abort().await?;
            orders.rewind().await?;
        } else {
            producer.commit().await?;
        }
    }
    orders.close().await
}
