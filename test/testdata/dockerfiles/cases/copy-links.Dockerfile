FROM registry.ok.test/base
COPY links /links
COPY links/relative /followed/relative
COPY links/absolute /followed/absolute
COPY links/above /followed/above
COPY links/to-dir /followed/dir
COPY links/to-dir/inside /followed/through
COPY links/file links/hard /pair/
