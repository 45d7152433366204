package main

import (
	"context"
	"log"
	"time"

	"github.com/IBM/sarama"
)

func saramaProduce(address, topic, codec string, records []record) {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	check(config.Producer.Compression.UnmarshalText([]byte(codec)))
	producer, err := sarama.NewSyncProducer([]string{address}, config)
	check(err)
	var outgoing []*sarama.ProducerMessage
	for _, r := range records {
		out := &sarama.ProducerMessage{
			Topic:     topic,
			Partition: r.Partition,
			Key:       sarama.ByteEncoder(toBytes(r.Key)),
			Value:     sarama.ByteEncoder(toBytes(r.Value)),
			Timestamp: time.UnixMilli(r.Timestamp),
		}
		for _, header := range r.Headers {
			out.Headers = append(out.Headers, sarama.RecordHeader{Key: []byte(header[0]), Value: []byte(header[1])})
		}
		outgoing = append(outgoing, out)
	}
	check(producer.SendMessages(outgoing))
	check(producer.Close())
}

func saramaConsume(running context.Context, m member) {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = commitInterval
	config.Consumer.Group.Session.Timeout = sessionTimeout
	config.Consumer.Group.Heartbeat.Interval = heartbeatInterval
	group, err := sarama.NewConsumerGroup([]string{m.address}, m.group, config)
	check(err)
	for running.Err() == nil {
		// Each call lasts for one generation of the group.
		if err := group.Consume(running, []string{m.topic}, m); err != nil {
			log.Print(err)
			time.Sleep(heartbeatInterval)
		}
	}
	check(group.Close())
}

func (m member) Setup(session sarama.ConsumerGroupSession) error {
	m.reportChange("assigned", session.Claims()[m.topic])
	return nil
}

func (m member) Cleanup(session sarama.ConsumerGroupSession) error {
	m.reportChange("revoked", session.Claims()[m.topic])
	return nil
}

func (m member) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for in := range claim.Messages() {
		headers := [][2]string{}
		for _, header := range in.Headers {
			headers = append(headers, [2]string{string(header.Key), string(header.Value)})
		}
		key, value := toText(in.Key), toText(in.Value)
		m.reportRecord(record{in.Partition, in.Offset, key, value, in.Timestamp.UnixMilli(), headers})
		session.MarkMessage(in, "")
	}
	return nil
}
