# fails: checksum
FROM scratch
ADD --checksum=sha256:0000000000000000000000000000000000000000000000000000000000000000 https://ok.test/files/notes.txt /
