#!/bin/sh
# A bank's container: make its keys on the first start, then run its node.
#
#   FEDGAT_HOME     its keys and results
#   FEDGAT_SITE     its site folder, which is only read
#   FEDGAT_THREADS  optional: how many cores it uses
#   FEDGAT_POST     optional, for a demonstration: a folder shared with the coordinator, which
#                   stands in for the exchange of public files that people make at enrolment
set -eu

if [ ! -e "$FEDGAT_HOME/bank.toml" ]; then
    fedgat bank init "$FEDGAT_HOME" --site "$FEDGAT_SITE" --threads "${FEDGAT_THREADS:-0}"
fi

if [ -n "${FEDGAT_POST:-}" ] && [ ! -e "$FEDGAT_HOME/federation.toml" ]; then
    draft=$(mktemp "$FEDGAT_POST/draft.XXXXXX")
    cat "$FEDGAT_HOME/card.toml" >"$draft"
    # Named by its content, so that a restart posts no second card.
    mv "$draft" "$FEDGAT_POST/$(cksum <"$draft" | cut -d' ' -f1).card"
    until [ -e "$FEDGAT_POST/federation.toml" ]; do sleep 1; done
    fedgat bank join "$FEDGAT_HOME" "$FEDGAT_POST/federation.toml"
fi

exec fedgat bank start "$FEDGAT_HOME"
