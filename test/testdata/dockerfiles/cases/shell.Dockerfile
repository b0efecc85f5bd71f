FROM registry.ok.test/base
SHELL ["/bin/env", "CHOSEN=yes", "/bin/sh", "-euc"]
RUN echo $CHOSEN >/shell-form
RUN ["/bin/sh", "-c", "echo [$CHOSEN] >/exec-form"]
RUN ["touch", "/$NOT_EXPANDED"]
CMD echo hello
