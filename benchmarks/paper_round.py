"""A round of preset=paper at its batch size of 32, with validation, through each engine.

python benchmarks/paper_round.py SITES
"""

import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from fedgat_app import api

for engine in ("flower", "inline"):
    with TemporaryDirectory() as work:
        settings = {"preset": "paper", "rounds": 4}
        rounds = api.train(sys.argv[1], Path(work, "run"), settings, engine=engine)["rounds"]
    # The first round also prepares the graphs, and has nothing to validate.
    print(f"{engine}: {statistics.median(r['seconds'] for r in rounds[1:]):.1f} s a round")
