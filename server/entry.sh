#!/bin/sh
# The coordinator's container: make its home on the first start, then run it.
#
#   FEDGAT_HOME     its keys and runs
#   FEDGAT_ADDRESS  HOST:PORT, as the banks reach it
#   FEDGAT_LISTEN   optional: HOST:PORT to listen on
#   FEDGAT_POST     optional, for a demonstration: a folder shared with FEDGAT_BANKS banks, which
#                   stands in for the exchange of public files that people make at enrolment
set -eu

if [ ! -e "$FEDGAT_HOME/coordinator.toml" ]; then
    fedgat coordinator init "$FEDGAT_HOME" --address "$FEDGAT_ADDRESS" \
        ${FEDGAT_LISTEN:+--listen "$FEDGAT_LISTEN"}
fi

if [ -n "${FEDGAT_POST:-}" ] && [ ! -e "$FEDGAT_POST/federation.toml" ]; then
    echo "Waiting for $FEDGAT_BANKS cards."
    until [ "$(find "$FEDGAT_POST" -name '*.card' | wc -l)" -ge "$FEDGAT_BANKS" ]; do sleep 1; done
    fedgat coordinator add "$FEDGAT_HOME" "$FEDGAT_POST"/*.card
    cp "$FEDGAT_HOME/federation.toml" "$FEDGAT_POST/federation.draft"
    mv "$FEDGAT_POST/federation.draft" "$FEDGAT_POST/federation.toml"
fi

exec fedgat coordinator start "$FEDGAT_HOME"
