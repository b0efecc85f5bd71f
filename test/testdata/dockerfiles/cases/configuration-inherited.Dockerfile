FROM registry.ok.test/configured
LABEL more=yes
ENV ADDED=1
RUN id >id; pwd >pwd; echo "$0 $FROM_BASE" >shell
