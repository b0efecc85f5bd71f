package imagecache

import (
	"encoding/binary"
	"slices"

	"ramet/internal/image/fetcher"
	"ramet/internal/image/layerdata"
)

// An image's prefetch list has the ranges that its starts have read, in the order in which they were first read.
// It is a byte for its version, and then three varints for each range: the layer's index, the first block and the number of blocks.
const prefetchVersion = 1

const (
	// A list may ask for an eighth of its image, within these bounds.
	minPrefetchBytes = 96 << 20
	maxPrefetchBytes = 256 << 20
	// rangeOverhead allows for the parts of a range's first and last chunk that lie outside it.
	rangeOverhead = 128 << 10
	maxBlocks     = 1 << 32
)

func prefetchBudget(imageBytes int64) int64 {
	return min(max(imageBytes/8, minPrefetchBytes), maxPrefetchBytes)
}

func costOf(r fetcher.Range) int64 { return r.Length + rangeOverhead }

// mergeReads adds reads to a list, as long as they fit the budget. It leaves out those that are not of the image's layers.
func mergeReads(list, reads []fetcher.Range, layers []string, budget int64) []fetcher.Range {
	for _, r := range list {
		budget -= costOf(r)
	}
	for _, read := range reads {
		if !isValidRange(read) || !slices.Contains(layers, read.Layer) {
			continue
		}
		index := slices.IndexFunc(list, func(r fetcher.Range) bool { return areClose(r, read) })
		if index < 0 {
			if costOf(read) <= budget {
				budget -= costOf(read)
				list = append(list, read)
			}
			continue
		}
		joined := union(list[index], read)
		if growth := joined.Length - list[index].Length; growth <= budget {
			budget -= growth
			list[index] = joined
		}
	}
	return list
}

func isValidRange(r fetcher.Range) bool {
	isWholeBlocks := r.Offset%layerdata.BlockSize == 0 && r.Length%layerdata.BlockSize == 0
	return isWholeBlocks && r.Offset >= 0 && r.Offset < maxBlocks*layerdata.BlockSize && r.Length > 0 && r.Length <= maxPrefetchBytes
}

// areClose reports whether two ranges cost less as one. Many small files that lie in one chunk thus count once.
func areClose(a, b fetcher.Range) bool {
	return a.Offset <= b.Offset+costOf(b) && b.Offset <= a.Offset+costOf(a) && a.Layer == b.Layer
}

func union(a, b fetcher.Range) fetcher.Range {
	start := min(a.Offset, b.Offset)
	end := max(a.Offset+a.Length, b.Offset+b.Length)
	return fetcher.Range{Layer: a.Layer, Offset: start, Length: end - start}
}

func encodePrefetch(list []fetcher.Range, layers []string) []byte {
	if len(list) == 0 {
		return nil
	}
	encoded := []byte{prefetchVersion}
	for _, r := range list {
		encoded = binary.AppendUvarint(encoded, uint64(slices.Index(layers, r.Layer)))
		encoded = binary.AppendUvarint(encoded, uint64(r.Offset/layerdata.BlockSize))
		encoded = binary.AppendUvarint(encoded, uint64(r.Length/layerdata.BlockSize))
	}
	return encoded
}

// decodePrefetch returns the ranges up to the first that makes no sense, or that is beyond any budget.
func decodePrefetch(encoded []byte, layers []string) (list []fetcher.Range) {
	if len(encoded) == 0 || encoded[0] != prefetchVersion {
		return nil
	}
	rest := encoded[1:]
	budget := int64(maxPrefetchBytes)
	for {
		var numbers [3]int64
		for i := range numbers {
			number, length := binary.Uvarint(rest)
			if length <= 0 || number >= maxBlocks {
				return list
			}
			numbers[i] = int64(number)
			rest = rest[length:]
		}
		if numbers[0] >= int64(len(layers)) {
			return list
		}
		r := fetcher.Range{Layer: layers[numbers[0]], Offset: numbers[1] * layerdata.BlockSize, Length: numbers[2] * layerdata.BlockSize}
		budget -= costOf(r)
		if !isValidRange(r) || budget < 0 {
			return list
		}
		list = append(list, r)
	}
}
