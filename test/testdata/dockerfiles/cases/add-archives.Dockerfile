FROM registry.ok.test/base
ADD archives/plain.tar /plain
ADD archives/src.tar.gz /gzip/
ADD archives/src.tar.bz2 /bzip2
ADD archives/src.tar.xz /xz
ADD archives/src.tar.zst /zstd
ADD archives/no-extension /by-content
ADD archives/dot.tar /dot
ADD archives/text.gz archives/text.tar /not-archives/
COPY archives/text.gz /copied/
