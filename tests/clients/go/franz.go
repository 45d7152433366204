package main

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func franzProduce(address, topic, codec string, records []record) {
	codecs := map[string]kgo.CompressionCodec{
		"none":   kgo.NoCompression(),
		"gzip":   kgo.GzipCompression(),
		"snappy": kgo.SnappyCompression(),
		"lz4":    kgo.Lz4Compression(),
		"zstd":   kgo.ZstdCompression(),
	}
	client, err := franzClient(
		address,
		kgo.DefaultProduceTopic(topic),
		kgo.ProducerBatchCompression(codecs[codec]),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
	)
	check(err)
	defer client.Close()
	var outgoing []*kgo.Record
	for _, r := range records {
		out := kgo.KeySliceRecord(toBytes(r.Key), toBytes(r.Value))
		out.Partition, out.Timestamp = r.Partition, time.UnixMilli(r.Timestamp)
		for _, header := range r.Headers {
			out.Headers = append(out.Headers, kgo.RecordHeader{Key: header[0], Value: []byte(header[1])})
		}
		outgoing = append(outgoing, out)
	}
	check(client.ProduceSync(context.Background(), outgoing...).FirstErr())
}

func franzConsume(running context.Context, m member) {
	balancers := map[string]kgo.GroupBalancer{
		"eager":       kgo.RangeBalancer(),
		"cooperative": kgo.CooperativeStickyBalancer(),
	}
	client, err := franzClient(
		m.address,
		kgo.ConsumeTopics(m.topic),
		kgo.ConsumerGroup(m.group),
		kgo.Balancers(balancers[m.mode]),
		kgo.SessionTimeout(sessionTimeout),
		kgo.HeartbeatInterval(heartbeatInterval),
		kgo.AutoCommitInterval(commitInterval),
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, added map[string][]int32) {
			m.reportChange("assigned", added[m.topic])
		}),
		kgo.OnPartitionsRevoked(func(_ context.Context, client *kgo.Client, gone map[string][]int32) {
			// This replaces the default callback, which commits and likewise carries on if it cannot.
			_ = client.CommitUncommittedOffsets(context.Background())
			m.reportChange("revoked", gone[m.topic])
		}),
		kgo.OnPartitionsLost(func(_ context.Context, _ *kgo.Client, gone map[string][]int32) {
			m.reportChange("revoked", gone[m.topic])
		}),
	)
	check(err)
	defer client.Close()
	for running.Err() == nil {
		client.PollFetches(running).EachRecord(func(in *kgo.Record) {
			headers := [][2]string{}
			for _, header := range in.Headers {
				headers = append(headers, [2]string{header.Key, string(header.Value)})
			}
			key, value := toText(in.Key), toText(in.Value)
			m.reportRecord(record{in.Partition, in.Offset, key, value, in.Timestamp.UnixMilli(), headers})
		})
		client.AllowRebalance()
	}
}
