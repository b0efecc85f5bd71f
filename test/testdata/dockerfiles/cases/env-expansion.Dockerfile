FROM registry.ok.test/base
ENV FILE=archive.tar.gz EMPTY=
ENV A=${FILE:-default} B=${EMPTY:-default} C=${EMPTY-default} D=${FILE:+set} E=${UNSET:+set} F=${EMPTY+set}
ENV G=${FILE#*.} H=${FILE##*.} I=${FILE%.*} J=${FILE%%.*} K=${FILE/a/A} L=${FILE//a/A}
ENV M='$FILE' N="$FILE" O=\$FILE P="a \"b\" c" Q=a\ b R="" S="${UNSET:-${FILE}}"
ENV FILE=new SAME_LINE=$FILE
ENV LEGACY several  words "here"
ENV PATH=/opt/bin:$PATH
RUN variables >/env
