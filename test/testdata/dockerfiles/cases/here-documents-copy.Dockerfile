FROM registry.ok.test/base
ARG WORD=word
COPY <<END /expanded
$WORD "quoted" \$WORD ${UNSET:-default}
END
COPY <<"END" /literal
$WORD
END
COPY --chmod=755 --chown=app <<-first <<second /several/
	#!/bin/sh
	first
	kept
second
COPY one.txt <<two /mixed/
two
ADD <<END /added
added
END
