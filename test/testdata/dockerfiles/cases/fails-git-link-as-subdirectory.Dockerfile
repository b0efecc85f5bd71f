# fails: has no directory
FROM scratch
ADD https://ok.test/git/app.git#old:link /
