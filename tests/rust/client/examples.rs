//! The programs in `examples/`, all but their `main`.

#[expect(dead_code)]
#[path = "../../../examples/group.rs"]
mod group;
#[expect(dead_code)]
#[path = "../../../examples/partitioner.rs"]
mod partitioner;
#[expect(dead_code)]
#[path = "../../../examples/produce_and_consume.rs"]
mod produce_and_consume;
#[expect(dead_code)]
#[path = "../../../examples/transactions.rs"]
mod transactions;

use crate::broker::Broker;

#[tokio::test]
async fn produce_and_consume_reads_each_customers_orders_in_order() {
    let mut lines = produce_and_consume::run(&Broker::any().address)
        .await
        .unwrap();
    lines.sort_by_key(|line| line.starts_with("brewery"));
    assert_eq!(
        lines,
        [
            "bakery wants flour",
            "bakery wants bran",
            "brewery wants malt"
        ]
    );
}

#[test]
fn partitioner_routes_and_rejects_by_its_own_rule() {
    let lines = partitioner::run(&Broker::any().address).unwrap();
    let rejection = "not sent: every order needs a customer";
    assert_eq!(
        lines,
        ["partition 0, offset 0", "partition 1, offset 0", rejection]
    );
}

#[tokio::test]
async fn group_resumes_after_the_last_members_commit() {
    let lines = group::run(&Broker::any().address).await.unwrap();
    assert_eq!(
        lines,
        [
            "the morning shift will grind",
            "the evening shift will sift"
        ]
    );
}

#[tokio::test]
async fn transactions_bills_each_order_once_despite_an_abort() {
    let lines = transactions::run(&Broker::any().address).await.unwrap();
    assert_eq!(lines, ["invoice for flour", "invoice for malt"]);
}
