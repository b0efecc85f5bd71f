FROM registry.ok.test/base
COPY one.txt /renamed
COPY one.txt /new/dir/
COPY one.txt /tmp
COPY one.txt two.txt /both/
COPY src /tree
COPY src/ /tree/again/
COPY ["with space.txt", "über.txt", "/odd names/"]
WORKDIR /work
COPY one.txt .
COPY two.txt relative/
COPY ../../one.txt ../above
COPY /two.txt /renamed
