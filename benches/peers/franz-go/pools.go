package main

import (
	"math/bits"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// About how much the rows' records shrink.
const compressionRatio = 4

// pools lends franz-go the slices that it decodes and decompresses a batch into.
type pools struct {
	records slicePool[kgo.Record]
	bytes   slicePool[byte]
}

func (p *pools) GetRecords(count int) []kgo.Record { return p.records.get(count) }

func (p *pools) PutRecords(records []kgo.Record) { p.records.put(records) }

func (p *pools) GetDecompressBytes(compressed []byte, _ kgo.CompressionCodecType) []byte {
	return p.bytes.get(compressionRatio * len(compressed))
}

func (p *pools) PutDecompressBytes(bytes []byte) { p.bytes.put(bytes) }

// slicePool files slices by size, since franz-go clears a slice's whole capacity after each use.
type slicePool[T any] [bits.UintSize]sync.Pool

func (p *slicePool[T]) get(length int) []T {
	if kept, ok := p[bits.Len(uint(length))].Get().(*[]T); ok && cap(*kept) >= length {
		return (*kept)[:0]
	}
	return make([]T, 0, min(length+length/8, 1<<bits.Len(uint(length))-1))
}

func (p *slicePool[T]) put(slice []T) {
	p[bits.Len(uint(cap(slice)))].Put(&slice)
}
