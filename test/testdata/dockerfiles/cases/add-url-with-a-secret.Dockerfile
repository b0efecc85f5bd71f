# secret: HTTP_AUTH_TOKEN_ok.test=t0ken
FROM scratch
ADD https://ok.test/private /
