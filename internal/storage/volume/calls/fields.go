package calls

func appendText[Text string | []byte](buffer []byte, text Text) []byte {
	buffer = order.AppendUint32(buffer, uint32(len(text)))
	return append(buffer, text...)
}

// append does without encoding/binary's reflection, which would cost as much as the statx that gave the attributes.
func (a *Attributes) append(buffer []byte) []byte {
	buffer = order.AppendUint64(buffer, a.Inode)
	buffer = order.AppendUint64(buffer, uint64(a.Born))
	for _, number := range [...]uint32{a.Mode, a.UID, a.GID, a.Links} {
		buffer = order.AppendUint32(buffer, number)
	}
	for _, number := range [...]int64{a.Size, a.Blocks, a.Accessed, a.Modified, a.Changed} {
		buffer = order.AppendUint64(buffer, uint64(number))
	}
	return buffer
}

// parser takes fields from the front of some bytes. Once those have run out, all fields are zero.
type parser struct {
	rest    []byte
	isShort bool
}

func (p *parser) fail() {
	p.rest = nil
	p.isShort = true
}

// take returns nil if there are too few bytes.
func (p *parser) take(length int) []byte {
	if length > len(p.rest) {
		p.fail()
		return nil
	}
	taken := p.rest[:length:length]
	p.rest = p.rest[length:]
	return taken
}

func (p *parser) uint32() uint32 {
	if field := p.take(4); field != nil {
		return order.Uint32(field)
	}
	return 0
}

func (p *parser) uint64() uint64 {
	if field := p.take(8); field != nil {
		return order.Uint64(field)
	}
	return 0
}

func (p *parser) text() []byte { return p.take(int(p.uint32())) }

func (p *parser) attributes() (a Attributes) {
	a.Inode = p.uint64()
	a.Born = int64(p.uint64())
	a.Mode = p.uint32()
	a.UID = p.uint32()
	a.GID = p.uint32()
	a.Links = p.uint32()
	a.Size = int64(p.uint64())
	a.Blocks = int64(p.uint64())
	a.Accessed = int64(p.uint64())
	a.Modified = int64(p.uint64())
	a.Changed = int64(p.uint64())
	return a
}
