FROM registry.ok.test/base
COPY src/. /dot
COPY ./src//lib/../main.go //double//slash/
COPY one.txt /ends/in/dot/.
COPY one.txt two.txt /several-without-slash
COPY one.txt src/lib /file-and-dir/
COPY modes/empty /empty
COPY src/* /flattened/
COPY links/*e /matched-links/
COPY one.txt /replaced
COPY --chmod=700 --chown=app modes/empty /etc
ARG NAME="with space.txt"
COPY ${NAME} /from-argument/
