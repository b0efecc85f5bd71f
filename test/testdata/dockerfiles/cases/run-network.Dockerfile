FROM registry.ok.test/base
RUN wget -qO /default http://ok.test/
RUN --network=default wget -qO /named http://ok.test/
RUN --network=none wget -qT 5 -O- http://ok.test/ >/none 2>/dev/null || echo unreachable >/none
