//! Works through a queue as a member of a group, and picks up where the last member left off.
//!
//!     cargo run --example group -- 127.0.0.1:9092

use leat::client::{Client, GroupOptions, Message, NewTopic, Result};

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
        .create_topic(&NewTopic::new("example-jobs", 1))
        .await?;
    let jobs = client
        .producer(Default::default())
        .await?
        .topic("example-jobs")
        .await?;

    let mut lines = Vec::new();
    for (worker, job) in [("morning", "grind"), ("evening", "sift")] {
        jobs.send(Message::new(job)).await?.await?;

        let by_hand = GroupOptions {
            auto_commit: None,
            ..Default::default()
        };
        let mut member = client
            .group_consumer(
                "example-workers",
                &["example-jobs"],
                Default::default(),
                by_hand,
            )
            .await?;
        for record in member.recv().await?.records() {
            let job = String::from_utf8_lossy(record?.value.unwrap_or_default());
            lines.push(format!("the {worker} shift will {job}"));
        }
        member.commit().await?;
        member.close().await?;
    }
    client.delete_topic("example-jobs").await?;
    Ok(lines)
}
