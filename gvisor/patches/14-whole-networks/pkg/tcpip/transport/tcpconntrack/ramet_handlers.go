package tcpconntrack

// restoreHandlers chooses the handlers of a TCB that was loaded, since functions cannot be saved.
func (t *TCB) restoreHandlers() {
	if t.handlerReply != nil {
		return
	}
	awaitsSYN := t.state != ResultAlive && t.reply.una == 0 && t.reply.nxt == 0
	if awaitsSYN {
		t.handlerReply = synSentStateReply
		t.handlerOriginal = synSentStateOriginal
		return
	}
	t.handlerReply = allOtherReply
	t.handlerOriginal = allOtherOriginal
}
