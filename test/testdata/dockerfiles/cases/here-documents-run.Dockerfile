FROM registry.ok.test/base
ARG WORD=word
RUN <<END
echo $WORD >/plain
false
echo again >>/plain
END
RUN <<-END
	#!/bin/awk -f
	BEGIN { print "awk" >"/interpreted" }
	END
RUN cat <<ONE >/one && cat <<'TWO' >/two
$WORD
ONE
$WORD
TWO
RUN <<END sh -e
echo piped >/piped
END
