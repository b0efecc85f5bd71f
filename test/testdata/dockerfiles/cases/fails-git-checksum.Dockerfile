# fails: does not match
FROM scratch
ADD --checksum=be436b833885 https://ok.test/git/app.git#main /
