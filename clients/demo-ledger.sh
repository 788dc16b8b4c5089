#!/bin/sh
# For a demonstration: generate five banks' site folders into the folders under $1, once.
set -eu

[ ! -e "$1/bank-05/site.toml" ] || exit 0
made=$(mktemp -d)
trap 'rm -r "$made"' EXIT
python - "$made/sites" <<'END'
import pathlib, sys

from fedgat_app.data.generate import generate_sites

generate_sites(sites := pathlib.Path(sys.argv[1]))
for path in sites.glob("*/site.toml"):  # these banks let their sketches cross
    path.write_text(path.read_text().replace("[policy]", "[policy]\nvectors = true"))
END
cp -R "$made"/sites/* "$1"
