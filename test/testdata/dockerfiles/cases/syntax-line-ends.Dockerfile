FROM registry.ok.test/base
ENV A=1 \
    B=2
RUN echo $A \  
    $B >/joined
