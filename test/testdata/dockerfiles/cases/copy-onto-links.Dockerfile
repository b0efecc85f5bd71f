FROM registry.ok.test/base
RUN mkdir -p /real/dir; ln -s real/dir /to-dir; ln -s /real/missing /dangling; echo old >/real/file; ln -s real/file /to-file; ln -s ../../../real /real/up
COPY one.txt /to-dir/
COPY two.txt /to-dir
COPY one.txt /to-file
COPY one.txt /dangling/
COPY README.md /real/up/
