# The coordinator. From the root of the checkout:
#   docker build -f server/Dockerfile -t fedgat-coordinator .
FROM python:3.11.13-slim-bookworm

RUN apt-get update \
    && apt-get install -y --no-install-recommends 'nginx=1.22.*' \
    && rm -r /var/lib/apt/lists/*

# The coordinator only adds up, so it never needs a GPU. It pins what the banks pin.
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/src/constraints.txt PYTHONUNBUFFERED=1
COPY clients/constraints.txt /src/
RUN pip install --no-deps --index-url https://download.pytorch.org/whl/cpu torch
COPY . /src/fedgat
RUN pip install /src/fedgat

# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 10001 --create-home fedgat && install -d -o fedgat /state /post
USER 10001
ENV FEDGAT_HOME=/state/coordinator
EXPOSE 8443
CMD ["/src/fedgat/server/entry.sh"]
