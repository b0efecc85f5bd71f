FROM registry.ok.test/base
COPY src /src
COPY links /links
RUN rm /bin/wget /src/main.go; rm -r /src/lib; mkdir /src/lib; echo new >/src/lib/new
RUN rm -r /links/dir; echo file >/links/dir; rm /links/relative; mkdir /links/relative
RUN mv /src /moved; touch /gone
RUN rm /gone
