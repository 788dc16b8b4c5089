#!/bin/sh
# For a demonstration: train the run "demo" once, going on from its last round if it was stopped.
set -eu

if [ ! -e "$FEDGAT_HOME/runs/demo" ]; then
    fedgat coordinator train "$FEDGAT_HOME" --out demo --set resume=true
fi
echo "The report is $FEDGAT_HOME/runs/demo/report.html"
