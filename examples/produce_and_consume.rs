//! Writes a few keyed records and reads them back.
//!
//!     cargo run --example produce_and_consume -- 127.0.0.1:9092

use leat::client::{Client, Message, NewTopic, Result, Seek};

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
    client
        .create_topic(&NewTopic::new("example-orders", 3))
        .await?;

    let producer = client.producer(Default::default()).await?;
    let orders = producer.topic("example-orders").await?;
    for (customer, order) in [("bakery", "flour"), ("brewery", "malt"), ("bakery", "bran")] {
        // This only puts the record in a batch. Awaiting its result would wait for the broker.
        orders.send(Message::new(order).with_key(customer)).await?;
    }
    producer.flush().await?;

    let mut consumer = client.consumer(Default::default());
    consumer.assign_all("example-orders", Seek::Start).await?;
    let mut lines = Vec::new();
    while lines.len() < 3 {
        for record in consumer.recv().await?.records() {
            let record = record?;
            let customer = String::from_utf8_lossy(record.key.unwrap_or_default());
            let order = String::from_utf8_lossy(record.value.unwrap_or_default());
            lines.push(format!("{customer} wants {order}"));
        }
    }
    client.delete_topic("example-orders").await?;
    Ok(lines)
}
