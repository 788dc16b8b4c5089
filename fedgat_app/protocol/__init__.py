"""Everything that can cross between a site and the coordinator, or between two sites.

A reply has three parts, and each request in `requests.py` declares what may be in them:

    sum    only ever added up, under masks       `sums.py` has each part's range
    to     sealed for other sites, and relayed   `mail.py`
    clear  read by the coordinator               `clear.py`

Whatever arrives is checked against these types (`wire.py`), and so is all that leaves a site
(`site/gate.py`). Before a run, only `invitation.py` and the roll call in `carrier.py` cross.
"""
