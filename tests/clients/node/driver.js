// Drives kafkajs. See ../README.md.
const { writeSync } = require("node:fs");
const { text } = require("node:stream/consumers");
const { CompressionTypes, Kafka, logLevel, Partitioners } = require("kafkajs");

async function produce(kafka, topic, codec) {
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  const messages = (await text(process.stdin))
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line))
    .map((record) => ({ ...record, headers: Object.fromEntries(record.headers) }));
  const compression = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }[codec];
  await producer.connect();
  await producer.send({ topic, messages, compression });
  await producer.disconnect();
}

async function consume(kafka, topic, _mode, groupId, member) {
  const report = (event, fields) =>
    writeSync(1, `${JSON.stringify({ event, member, ...fields })}\n`);
  // Heartbeats go out between fetches, so a fetch must not wait for longer.
  const timing = { sessionTimeout: 10000, heartbeatInterval: 500, maxWaitTimeInMs: 500 };
  const consumer = kafka.consumer({ groupId, ...timing });
  let owned = [];
  const own = (partitions) => {
    report("revoked", { partitions: owned });
    owned = partitions;
    report("assigned", { partitions });
  };
  consumer.on(consumer.events.REBALANCING, () => own([]));
  consumer.on(consumer.events.GROUP_JOIN, (e) => own(e.payload.memberAssignment[topic] ?? []));
  await consumer.connect();
  await consumer.subscribe({ topics: [topic], fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ partition, message }) =>
      report("record", {
        partition,
        offset: Number(message.offset),
        key: message.key?.toString() ?? null,
        value: message.value?.toString() ?? null,
        timestamp: Number(message.timestamp),
        headers: Object.entries(message.headers).map(([name, data]) => [name, data.toString()]),
      }),
  });
  await text(process.stdin);
  consumer.pause([{ topic }]);
  own([]);
  await consumer.disconnect();
}

const [command, address, ...rest] = process.argv.slice(2);
const kafka = new Kafka({ brokers: [address], logLevel: logLevel.NOTHING });
({ produce, consume })[command](kafka, ...rest);
