#!/bin/sh
# For a demonstration: generate five banks' site folders into the folders under $1, once.
set -eu

[ ! -e "$1/bank-05/site.toml" ] || exit 0
made=$(mktemp -d)
trap 'rm -r "$made"' EXIT
python - "$made/sites" <<'END'
import pathlib, sys

from fedgat_app.data.generate import generate_sites

generate_sites(pathlib.Path(sys.argv[1]))
END
cp -R "$made"/sites/* "$1"
