package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Idempotence and acks=all are its defaults.
func producerOptions(j job, topic string) []kgo.Opt {
	codecs := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(),
		"lz4":  kgo.Lz4Compression(),
		"zstd": kgo.ZstdCompression(),
	}
	options := []kgo.Opt{
		kgo.DefaultProduceTopic(topic),
		kgo.ProducerBatchCompression(codecs[j["codec"]]),
	}
	if j.flag("defaults") {
		return options
	}
	return append(options,
		kgo.ProducerLinger(time.Duration(j.number("linger_ms"))*time.Millisecond),
		kgo.ProducerBatchMaxBytes(int32(j.number("batch_size"))),
		kgo.MaxBufferedBytes(bufferBytes),
		kgo.MaxBufferedRecords(bufferBytes/j.number("value_len")),
	)
}

type sender struct {
	client       *kgo.Client
	keys, values [][]byte
	// Reusing records spares the garbage collector.
	spare sync.Pool
}

func produce(j job) string {
	client, err := kgo.NewClient(append(connectionOptions(j), producerOptions(j, j["topic"])...)...)
	check(err)
	s := &sender{client: client, keys: make([][]byte, keyCount)}
	s.spare.New = func() any { return new(kgo.Record) }
	values, err := os.ReadFile(j["values_file"])
	check(err)
	for length := j.number("value_len"); len(values) > 0; values = values[length:] {
		s.values = append(s.values, values[:length])
	}
	if j.flag("keyed") {
		for index := range s.keys {
			s.keys[index] = fmt.Appendf(nil, "key-%012d", index)
		}
	}

	send := s.sendAhead
	if j.number("tasks") > 0 {
		send = s.sendFromTasks
	}
	send(j, j.number("warm_up"))
	m := startMeter()
	send(j, j.number("records"))
	return m.stop(j.number("records"))
}

func (s *sender) record(index int) *kgo.Record {
	record := s.spare.Get().(*kgo.Record)
	*record = kgo.Record{Key: s.keys[index%keyCount], Value: s.values[index&(len(s.values)-1)]}
	return record
}

func (s *sender) finished(record *kgo.Record, err error) {
	check(err)
	s.spare.Put(record)
}

func (s *sender) sendAhead(j job, count int) {
	ctx, finished := context.Background(), s.finished
	rate, stamped := j.number("rate"), j.flag("stamped")
	start, dueMillis := time.Now(), 0
	for index := range count {
		if rate > 0 && index*1000/rate > dueMillis {
			dueMillis = index * 1000 / rate
			sleepUntil(start.Add(time.Duration(dueMillis)*time.Millisecond), stamped)
		}
		record := s.record(index)
		if stamped {
			record.Key = make([]byte, keyLen)
			binary.BigEndian.PutUint64(record.Key, uint64(start.UnixMicro()+int64(dueMillis)*1000))
			binary.BigEndian.PutUint64(record.Key[8:], uint64(index))
		}
		s.client.Produce(ctx, record, finished)
	}
	check(s.client.Flush(ctx))
}

// Go's timers fire up to a millisecond late, which would count as latency.
func sleepUntil(due time.Time, exactly bool) {
	if !exactly {
		time.Sleep(time.Until(due))
		return
	}
	for left := time.Until(due); left > 0; left = time.Until(due) {
		timeout := syscall.NsecToTimeval(left.Nanoseconds())
		_, _ = syscall.Select(0, nil, nil, nil, &timeout)
	}
}

// ProduceSync cuts the linger short, so a row that sets the linger needs Produce and a channel.
func (s *sender) sendFromTasks(j job, count int) {
	var running sync.WaitGroup
	tasks, defaults := j.number("tasks"), j.flag("defaults")
	for first := range tasks {
		running.Go(func() {
			done := make(chan struct{}, 1)
			finished := func(record *kgo.Record, err error) {
				s.finished(record, err)
				done <- struct{}{}
			}
			for index := first; index < count; index += tasks {
				if defaults {
					s.finished(s.client.ProduceSync(context.Background(), s.record(index)).First())
					continue
				}
				s.client.Produce(context.Background(), s.record(index), finished)
				<-done
			}
		})
	}
	running.Wait()
}
