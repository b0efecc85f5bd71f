# secret: GIT_AUTH_TOKEN=t0ken
FROM scratch
ADD https://ok.test/private-git/app.git#old /app
