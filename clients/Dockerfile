# A bank's node. From the root of the checkout:
#   docker build -f clients/Dockerfile -t fedgat-bank [--build-arg DEVICE=cuda] .
FROM python:3.11.13-slim-bookworm

# cpu or cuda. PyPI's torch for Linux is the CUDA build.
ARG DEVICE=cpu
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/src/constraints.txt PYTHONUNBUFFERED=1
COPY clients/constraints.txt /src/
RUN case "$DEVICE" in \
        cpu) pip install --no-deps --index-url https://download.pytorch.org/whl/cpu torch ;; \
        cuda) pip install torch ;; \
        *) echo "DEVICE is cpu or cuda." >&2; exit 1 ;; \
    esac
COPY . /src/fedgat
RUN pip install /src/fedgat

# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 10001 --create-home fedgat \
    && install -d -o fedgat /state /site /post \
        /sites/bank-01 /sites/bank-02 /sites/bank-03 /sites/bank-04 /sites/bank-05
USER 10001
ENV FEDGAT_HOME=/state/bank FEDGAT_SITE=/site
CMD ["/src/fedgat/clients/entry.sh"]
